"""Tasks that no worker can take."""

from __future__ import annotations

from itertools import islice
from typing import Any

from dask_vitals.common.text import shorten
from dask_vitals.model import PendingWork, Requirement, Shape
from dask_vitals.scheduler.core.slicing import batches
from dask_vitals.scheduler.symptoms.pending.samples import PendingSample, PendingSamples, about, starts
from dask_vitals.scheduler.tables.workers import Workers

_SAMPLE = 100
_MOST_SORTS = 3


def _restrictions(task: Any) -> tuple[Any, ...]:
    listed = (task.worker_restrictions, task.host_restrictions)
    return *(frozenset(islice(names or (), 50)) for names in listed), frozenset(
        (task.resource_restrictions or {}).items()
    )


class Placement:
    def __init__(self, scheduler: Any, workers: Workers) -> None:
        self._scheduler, self._workers = scheduler, workers
        self._most_workers = 0

    def find(self) -> PendingSamples:
        scheduler = self._scheduler
        waiting = scheduler.unrunnable
        if not scheduler.workers and (waiting or scheduler.queued):
            task = next(iter(waiting)) if waiting else scheduler.queued.peek()
            pending_work = PendingWork(
                Shape.NO_WORKER_FITS, tasks=len(waiting) + len(scheduler.queued), **about(scheduler, task)
            )
            yield PendingSample("no workers", pending_work, starts(task))
            return
        # A cluster that is still growing may yet bring the right worker.
        self._most_workers = max(self._most_workers, len(scheduler.workers)) if waiting else 0
        chosen, sorts = list(islice(waiting, _SAMPLE)), dict[Any, list[Any]]()
        for tasks in batches(chosen, 20):
            for task in tasks:
                sorts.setdefault(_restrictions(task), []).append(task)
            yield None
        for tasks in list(sorts.values())[:_MOST_SORTS]:
            if tasks[0].state == "no-worker" and (requirement := self._unmet(tasks[0])):
                pending_work = PendingWork(
                    Shape.NO_WORKER_FITS,
                    tasks=len(waiting) if len(sorts) == 1 else len(tasks),
                    scaling_up=self._workers.more_are_coming,
                    requirement=requirement,
                    **about(scheduler, tasks[0]),
                )
                yield PendingSample(
                    f"{requirement.sort} {requirement.name}", pending_work, starts(tasks[0]), self._most_workers
                )

    def _unmet(self, task: Any) -> Requirement | None:
        """None if some worker fits. Then it is paused or leaving, which is another matter."""
        scheduler, fitting = self._scheduler, list[set[str]]()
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
