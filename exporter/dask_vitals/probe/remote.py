"""What clients and commands call on a scheduler, by name. Arguments and results are plain data."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any

import psutil

from dask_vitals.model import Status, VitalsError
from dask_vitals.probe import lifecycle
from dask_vitals.probe.core.threads import off_the_loop
from dask_vitals.probe.remedies.guard import Guard
from dask_vitals.probe.spawn import dashboard_host, sent_archive
from dask_vitals.probe.symptoms.stuck import StuckDetector
from dask_vitals.probe.tables import census
from dask_vitals.probe.taps.worker_probes import WorkerProbes
from dask_vitals.recording import codec, folder

_CENSUS_SECONDS_PER_TASK = 4e-6
_CENSUS_SECONDS_PER_BYTE = 1.5e-9
_DISK_SECONDS = 5.0
_HANDOUT_SECONDS = 0.5  # So that the first tasks after watch() are measured too.


async def _soon(condition: Callable[[], object], seconds: float = _DISK_SECONDS) -> None:
    """Give the disk some time, without holding the loop."""
    deadline = monotonic() + seconds
    while not condition() and monotonic() < deadline:
        await asyncio.sleep(0.005)


def _description(scheduler: Any, probe: lifecycle.Probe, served: bool | None) -> dict[str, Any]:
    writer = probe.writer_thread.writer
    pending, known = probe.signals.get(StuckDetector).pending, probe.episodes.callers
    callers = {client: known[client] for holdup in pending.values() if (client := holdup.client or "") in known}
    return {
        "cluster": probe.run.cluster,
        "run": probe.run.id,
        "about_run": codec.encode(probe.run),
        "was_sent": sent_archive() is not None,
        "spawns_exporter": probe.settings.spawn_exporter,
        "recording": str(probe.writer_thread.path),
        "write_errors": writer.errors if writer else 0,
        "pending": codec.encode(Status(0.0, pending=pending, callers=callers)),
        "stuck_threshold": probe.run.stuck_threshold,
        "allowance": next((s.allowance() for s in probe.signals.all if isinstance(s, Guard) and s.hook.active), None),
        "disk_hangs": served is None,
        "hooks_off": {hook.name: hook.provides for hook in probe.hooks.all if not hook.active},
        "ignored_settings": [str(problem) for problem in probe.ignored_settings],
        "setting_fixes": {problem.wrong: problem.fix for problem in probe.ignored_settings},
        "served": bool(served),
        "pushes": probe.settings.push_url is not None,
        "exporter_host": probe.settings.host or dashboard_host(scheduler),
        "exporter_port": probe.settings.port,
        "exporter_tls": probe.settings.tls_cert is not None,
    }


async def describe(dask_scheduler: Any) -> dict[str, Any] | None:
    probe = lifecycle.probe_of(dask_scheduler)
    if probe is None:
        return None
    directory, lock = probe.settings.directory, folder.lock_for(probe.settings.outlets)
    looking = off_the_loop(lambda: (folder.is_served(directory, lock), folder.read_problem(directory, lock)))
    try:
        served, problem = await asyncio.wait_for(looking, _DISK_SECONDS)
    except asyncio.TimeoutError:
        return _description(dask_scheduler, probe, None)
    return _description(dask_scheduler, probe, served) | {"delivery_problem": problem if served else ""}


async def attach(dask_scheduler: Any, cluster: str | None = None) -> dict[str, Any] | str | None:
    """The probe's description, or why it cannot start."""
    try:
        probe = lifecycle.start(dask_scheduler, cluster)
    except VitalsError as error:
        lifecycle.unload_if_sent()
        return str(error)
    await _soon(lambda: probe.writer_thread.writer or probe.writer_thread.failure)
    await _soon(probe.signals.get(WorkerProbes).is_handed_out, _HANDOUT_SECONDS)
    if probe.writer_thread.writer is None:
        return probe.writer_thread.failure or _description(dask_scheduler, probe, None)
    return await describe(dask_scheduler)


async def detach(dask_scheduler: Any) -> bool:
    if probe := lifecycle.probe_of(dask_scheduler):
        lifecycle.stop(dask_scheduler)
        removal = probe.signals.get(WorkerProbes).removal
        await _soon(lambda: not probe.is_running and (removal is None or removal.done()))
    lifecycle.unload_if_sent()
    return probe is not None


async def jobs(dask_scheduler: Any) -> dict[str, Any] | None:
    """The latest jobs. One that has just ended is given time for its workers' last heartbeats."""
    if (probe := lifecycle.probe_of(dask_scheduler)) is None:
        return None
    signal, asked = probe.signals.jobs, monotonic()
    await _soon(lambda: signal.is_current(asked))
    return {
        "run": probe.run.id,
        "cluster": probe.run.cluster,
        "jobs": [codec.encode(job) for job in signal.records()],
        "about_run": codec.encode(probe.run),
        "episodes": [codec.encode(episode) for episode in signal.episodes.copy().values()],
    }


def census_pause(dask_scheduler: Any) -> float:
    """An upper estimate, which takes all memory for small objects."""
    rss = psutil.Process().memory_info().rss
    return max(rss * _CENSUS_SECONDS_PER_BYTE, len(dask_scheduler.tasks) * _CENSUS_SECONDS_PER_TASK)


def take_census(dask_scheduler: Any, top: int) -> dict[str, Any]:
    return census.take(top) | {"tasks": len(dask_scheduler.tasks)}
