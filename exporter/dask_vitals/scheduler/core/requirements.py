"""What a task asks for that no worker offers."""

from __future__ import annotations

from typing import Any

from dask_vitals.common.text import shorten
from dask_vitals.model import Requirement


def unmet(scheduler: Any, task: Any) -> Requirement | None:
    """None if some worker fits. Then it is paused or leaving, which is another matter."""
    fitting = list[set[str]]()
    resources = task.resource_restrictions or {}
    for name, needed in resources.items():
        offers = scheduler.resources.get(name, {})
        fitting.append({address for address, offered in offers.items() if offered >= needed})
        if not fitting[-1]:
            return Requirement(
                "resource", shorten(str(name), 80), float(needed), float(max(offers.values(), default=0))
            )
    if task.worker_restrictions or task.host_restrictions:
        named = {address for address in task.worker_restrictions or () if address in scheduler.workers}
        for host in task.host_restrictions or ():
            named |= scheduler.host_info.get(scheduler.coerce_hostname(host), {}).get("addresses", set())
        if not named:
            sort = "worker" if task.worker_restrictions else "host"
            return Requirement(sort, shorten(min(map(str, task.worker_restrictions or task.host_restrictions)), 80))
        fitting.append(named)
    if fitting and not set.intersection(*fitting):
        return Requirement("combination", shorten(", ".join(map(str, resources)), 80))
    return None
