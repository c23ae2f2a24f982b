"""What clients and commands call on a scheduler, by name. Arguments and results are plain data."""

from __future__ import annotations

from typing import Any

import psutil

from dask_vitals.model import VitalsError
from dask_vitals.probe import lifecycle
from dask_vitals.probe.spawn import dashboard_host
from dask_vitals.probe.tables import census
from dask_vitals.recording import folder

_CENSUS_SECONDS_PER_TASK = 4e-6
_CENSUS_SECONDS_PER_BYTE = 1.5e-9


def describe(dask_scheduler: Any) -> dict[str, Any] | None:
    probe = lifecycle.probe_of(dask_scheduler)
    if probe is None:
        return None
    return {
        "cluster": probe.run.cluster,
        "recording": str(probe.writer.path),
        "hooks_off": {hook.name: hook.provides for hook in probe.hooks.all if not hook.active},
        "ignored_settings": probe.ignored_settings,
        "served": folder.is_served(probe.settings.directory),
        "exporter_host": probe.settings.host or dashboard_host(dask_scheduler),
        "exporter_port": probe.settings.port,
        "exporter_tls": probe.settings.tls_cert is not None,
    }


def attach(dask_scheduler: Any, cluster: str | None = None) -> dict[str, Any] | str | None:
    """The probe's description, or why it cannot start."""
    try:
        lifecycle.start(dask_scheduler, cluster)
    except VitalsError as error:
        return str(error)
    return describe(dask_scheduler)


def detach(dask_scheduler: Any) -> bool:
    return lifecycle.stop(dask_scheduler)


def census_pause(dask_scheduler: Any) -> float:
    """An upper estimate, which takes all memory for small objects."""
    rss = psutil.Process().memory_info().rss
    return max(rss * _CENSUS_SECONDS_PER_BYTE, len(dask_scheduler.tasks) * _CENSUS_SECONDS_PER_TASK)


def take_census(dask_scheduler: Any, top: int) -> dict[str, Any]:
    return census.take(top) | {"tasks": len(dask_scheduler.tasks)}
