"""Starts and stops a scheduler's probe."""

from __future__ import annotations

import atexit
import contextlib
import os
import socket
import sys
import threading
import time
import uuid
from dataclasses import replace
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from time import monotonic
from typing import Any

import distributed
import psutil

from dask_vitals import settings as configuration
from dask_vitals.host import cgroup, process
from dask_vitals.model import Activity, Moment, Run, VitalsError
from dask_vitals.probe.core.episodes import Episodes
from dask_vitals.probe.core.hooks import Hooks, logger
from dask_vitals.probe.core.ledger import Ledger
from dask_vitals.probe.core.watcher import TICK_SECONDS, Watcher
from dask_vitals.probe.signals import Signals
from dask_vitals.probe.spawn import Spawner, dashboard_host
from dask_vitals.recording import folder, layout
from dask_vitals.recording.writer import Writer
from dask_vitals.settings import Settings
from dask_vitals.text import printable, size

_probes: dict[str, Probe] = {}


def _describe_run(scheduler: Any, settings: Settings) -> Run:
    host, own_cgroup = socket.gethostname(), cgroup.find()
    port = scheduler.address.rpartition(":")[2]
    name = f"{host.partition('.')[0][:30]}-{port if port.isdigit() else os.getpid()}"
    host_memory = psutil.virtual_memory().total
    try:
        own_version = version("dask-vitals")
    except PackageNotFoundError:
        own_version = "unknown"
    return Run(
        id=f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:6]}",
        cluster=settings.cluster or printable(name),
        address=scheduler.address,
        started=time.time(),
        memory_limit=settings.memory_limit or min(cgroup.memory_limit(own_cgroup) or host_memory, host_memory),
        spike_threshold=settings.spike_threshold,
        stall_threshold=settings.stall_threshold,
        pid=os.getpid(),
        host=host,
        boot_id=process.boot_id(),
        pid_namespace=process.pid_namespace(),
        cgroup=own_cgroup,
        versions={
            "dask_vitals": own_version,
            "distributed": distributed.__version__,
            "python": sys.version.split()[0],
        },
    )


class Probe:
    def __init__(self, scheduler: Any, settings: Settings) -> None:
        self.settings = settings
        self.ignored_settings: list[str] = []
        self.run = _describe_run(scheduler, settings)
        self.hooks = Hooks()
        self.writer = Writer(settings.directory, self.run, self._on_write_error)
        self._scheduler = scheduler
        self._process = process.OwnProcess()
        self._stopping = threading.Event()
        self._warned_of = 0.0
        self._thread = threading.Thread(target=self._watch, name="dask-vitals", daemon=True)
        try:
            self._assemble()
        except BaseException:
            self.abandon()
            raise

    def _assemble(self) -> None:
        scheduler, hooks, writer = self._scheduler, self.hooks, self.writer
        self.ledger = Ledger(self._process.rss, self._write_moment)
        episodes = Episodes(writer)
        announce = partial(writer.write, layout.COLLECTION)
        self.signals = Signals(scheduler, self.run, self.settings, hooks, self.ledger, episodes, announce)
        self._watcher = Watcher(
            scheduler,
            self.run,
            writer,
            self._process,
            hooks,
            self.ledger,
            self.signals,
            episodes,
            self._write_moment,
        )
        self._spawn = None
        if self.settings.spawn_exporter:
            spawner = Spawner(self.settings, dashboard_host(scheduler))
            self._spawn = hooks.add("spawn", "through an exporter of its own").safe(spawner.tick)
        self._watcher.tick()
        self._thread.start()

    def _on_write_error(self, error: Exception) -> None:
        logger.warning(
            "dask-vitals: cannot write %s (%s), so some records will be missing. Free some space, or set "
            "vitals.directory to another folder. The scheduler is not affected.",
            *(self.writer.path, error),
        )

    def _write_moment(self, rss: int) -> None:
        activities = self.ledger.activities() if self.ledger.open else ()
        lag = self.signals.heartbeat.lag()
        self.writer.write(layout.MOMENT, Moment(time.time(), rss, lag, time.process_time(), activities))
        if activities and activities[0].rss_before:
            self._warn_if_oversized(activities[0])

    def _warn_if_oversized(self, activity: Activity) -> None:
        """One line in the log, since that may be all that survives."""
        limit, nbytes = self.run.memory_limit, activity.payload_bytes
        large = nbytes >= min(self.run.spike_threshold, limit / 10)
        if not large or activity.rss_before + 2 * nbytes <= limit or abs(self._warned_of - activity.started) < 0.005:
            return
        self._warned_of = activity.started
        logger.warning(
            "dask-vitals: a %s transfer of at least %s for %s has begun, with %s of %s in use. It may not fit.",
            *(activity.source, size(nbytes), printable(activity.client or "an unknown client", 120)),
            *(size(activity.rss_before), size(limit)),
        )

    def _watch(self) -> None:
        with contextlib.suppress(OSError):
            folder.expire(self.settings.directory, self.settings.keep_runs, self.settings.keep_age)
        hook = self.hooks.add("watcher", "reliably")
        while not self._stopping.is_set() and not self._scheduler_is_gone():
            # It carries on after an error, since silence would read as a freeze.
            with hook.guarded():
                if self._spawn:
                    self._spawn(monotonic())
                self._watcher.tick()
            self._stopping.wait(TICK_SECONDS)
        self._watcher.finish()
        self.abandon()
        if _probes.get(self._scheduler.id) is self:
            del _probes[self._scheduler.id]

    def _scheduler_is_gone(self) -> bool:
        # An attached probe is no preload, so nobody calls its teardown.
        return self._scheduler.status.name in ("closing", "closed") or self.signals.heartbeat.loop_is_gone()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(timeout=2)

    def abandon(self) -> None:
        self.hooks.remove()
        self.writer.close()
        self._process.close()


def probe_of(scheduler: Any) -> Probe | None:
    return _probes.get(scheduler.id)


def start(scheduler: Any, cluster: str | None = None) -> Probe:
    """Call on the scheduler's event loop. Starting twice is harmless."""
    if probe := probe_of(scheduler):
        return probe
    settings, problems = configuration.load()
    if cluster:
        settings = replace(settings, cluster=printable(str(cluster)))
    for problem in problems:
        logger.warning("dask-vitals: %s It is ignored.", problem)
    try:
        probe = _probes[scheduler.id] = Probe(scheduler, settings)
    except OSError as error:
        raise VitalsError(
            f"Cannot write a recording in {settings.directory}: {error.strerror}. "
            "Set vitals.directory (DASK_VITALS__DIRECTORY) to a writable folder with 16 MiB free."
        ) from None
    probe.ignored_settings = problems
    logger.info("dask-vitals: recording cluster %s to %s", probe.run.cluster, probe.writer.path)
    return probe


def stop(scheduler: Any) -> bool:
    """Undo every hook and close the recording. Return whether there was a probe."""
    probe = _probes.pop(scheduler.id, None)
    if probe:
        probe.stop()
    return probe is not None


@atexit.register
def _stop_all() -> None:
    while _probes:
        _probes.popitem()[1].stop()


def _forget_in_child() -> None:
    """A forked child must neither write its parent's recording nor keep the lock that says it lives."""
    while _probes:
        _probes.popitem()[1].abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
