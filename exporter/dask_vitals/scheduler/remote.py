"""What clients and commands call on a scheduler, by name. Arguments and results are plain data."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from time import monotonic
from typing import Any

import psutil

from dask_vitals.common.recording import codec, exporters
from dask_vitals.common.recording.reader import Reader
from dask_vitals.model import Status, VitalsError
from dask_vitals.scheduler import lifecycle
from dask_vitals.scheduler.core.threads import off_the_loop
from dask_vitals.scheduler.remedies.guard import Guard
from dask_vitals.scheduler.spawn import sent_archive
from dask_vitals.scheduler.symptoms.stuck import StuckDetector
from dask_vitals.scheduler.tables import census
from dask_vitals.scheduler.taps.worker_probes import WorkerProbes

_CENSUS_SECONDS_PER_TASK = 4e-6
_CENSUS_SECONDS_PER_BYTE = 1.5e-9
_DISK_SECONDS = 5.0
_DISK_HANGS = {"disk_hangs": True}
_HANDOUT_SECONDS = 0.5  # So that the first tasks after watch() are measured too.


async def _soon(condition: Callable[[], object], seconds: float = _DISK_SECONDS) -> None:
    """Give the disk some time, without holding the loop."""
    deadline = monotonic() + seconds
    while not condition() and monotonic() < deadline:
        await asyncio.sleep(0.005)


def _description(probe: lifecycle.Probe) -> dict[str, Any]:
    writer = probe.writer_thread.writer
    pending, known = probe.signals.get(StuckDetector).pending, probe.episodes.callers
    callers = {
        client: known[client] for pending_work in pending.values() if (client := pending_work.client or "") in known
    }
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
        "disk_hangs": False,
        "hooks_off": {hook.name: hook.provides for hook in probe.hooks.all if not hook.active},
        "setting_fixes": {problem.wrong: problem.fix for problem in probe.ignored_settings},
        "served": False,
        "delivery_problem": "",
        "exporter_token": "",
        "pushes": probe.settings.push_url is not None,
        "exporter_host": probe.exporter_settings.host,
        "exporter_port": probe.settings.port,
        "exporter_tls": probe.settings.tls_cert is not None,
    }


def _about_its_exporter(probe: lifecycle.Probe) -> dict[str, Any]:
    """It reads the disk. Whoever can call this can run any code here, so the token gives them nothing more."""
    settings = probe.exporter_settings
    serving = exporters.serving(settings.directory, probe.run)
    if serving is None:
        return {}
    is_generated = serving.id and settings.token_file == settings.directory / exporters.TOKEN
    return {
        "served": True,
        "delivery_problem": serving.problem,
        "exporter_host": serving.exposure.host,
        "exporter_port": serving.port,
        "exporter_tls": serving.exposure.tls,
        "exporter_token": exporters.token(settings.directory) if is_generated else "",
    }


async def describe(dask_scheduler: Any) -> dict[str, Any] | None:
    probe = lifecycle.probe_of(dask_scheduler)
    if probe is None:
        return None
    try:
        exporter = await asyncio.wait_for(off_the_loop(lambda: _about_its_exporter(probe)), _DISK_SECONDS)
    except (asyncio.TimeoutError, OSError):
        return _description(probe) | _DISK_HANGS
    return _description(probe) | exporter


async def has_closed(dask_scheduler: Any, recording: str) -> bool | None:
    """Whether an earlier run in this scheduler's folder shut down. None if that cannot be seen from here."""
    if (probe := lifecycle.probe_of(dask_scheduler)) is None:
        return None

    def look() -> bool | None:
        with closing(Reader(probe.settings.directory / Path(recording).name)) as reader:
            return None if reader.run.mirrored or reader.is_locked() else reader.read().closed

    try:
        return await asyncio.wait_for(off_the_loop(look), _DISK_SECONDS)
    except (asyncio.TimeoutError, VitalsError):
        return None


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
        return probe.writer_thread.failure or _description(probe) | _DISK_HANGS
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
