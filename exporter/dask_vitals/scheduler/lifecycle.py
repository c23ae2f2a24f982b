"""Starts and stops a scheduler's probe."""

from __future__ import annotations

import atexit
import os
import socket
import sys
import threading
import time
import uuid
from dataclasses import replace
from time import monotonic
from typing import Any

import psutil

from dask_vitals.common import settings as configuration
from dask_vitals.common.host import cgroup, owner, process
from dask_vitals.common.recording import layout
from dask_vitals.common.settings import Settings
from dask_vitals.common.text import printable, size
from dask_vitals.model import OF_ONE_RUN, Activity, LiveState, Problem, Run, VitalsError
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.bus import Bus, WorkGrew
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.hooks import Hooks, logger
from dask_vitals.scheduler.core.ledger import Ledger
from dask_vitals.scheduler.core.pace import Pace
from dask_vitals.scheduler.core.watcher import Watcher
from dask_vitals.scheduler.core.writer_thread import WriterThread
from dask_vitals.scheduler.signals import Signals
from dask_vitals.scheduler.spawn import HousekeepingThread, exporter_settings
from dask_vitals.scheduler.symptoms.stalls import Stalls
from dask_vitals.version import __version__

_FAREWELL_SECONDS = 2.0
_probes: dict[str, Probe] = {}


def describe_run(address: str, settings: Settings, exporter: str) -> Run:
    host, own_cgroup = socket.gethostname(), cgroup.find()
    port = address.rpartition(":")[2]
    place = f"{host.partition('.')[0][:30]}-{port if port.isdigit() else os.getpid()}"
    labels = {name: value for name, value in (owner.find() | settings.labels).items() if value}
    limits = cgroup.memory_limit(own_cgroup), process.resident_limit(), psutil.virtual_memory().total
    return Run(
        id=f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:6]}",
        cluster=settings.cluster or owner.default_name(labels, place),
        is_unnamed=not settings.cluster and (port != "8786" or not labels.keys().isdisjoint(OF_ONE_RUN)),
        labels=labels,
        exposure=settings.exposure,
        exporter=exporter,
        address=address,
        started=time.time(),
        memory_limit=settings.memory_limit or min(filter(None, limits)),
        # What is to be sent must be recorded.
        spike_threshold=min(settings.spike_threshold, settings.send_threshold or settings.spike_threshold),
        send_threshold=settings.send_threshold or 0,
        stuck_threshold=settings.stuck_threshold,
        digest=settings.digest,
        repeat_window=settings.repeat_window,
        stall_threshold=settings.stall_threshold,
        pid=os.getpid(),
        loop_thread=threading.get_native_id(),
        host=host,
        boot_id=process.boot_id(),
        pid_namespace=process.pid_namespace(),
        cgroup=own_cgroup,
        versions={
            "dask_vitals": __version__,
            "distributed": internals.VERSION,
            "python": sys.version.split()[0],
        },
    )


class Probe:
    """Three threads: one measures, one writes, and one does whatever else may block."""

    def __init__(self, scheduler: Any, settings: Settings) -> None:
        self.settings = settings
        self.ignored_settings: list[Problem] = []
        self.exporter_settings = served = exporter_settings(scheduler, settings)
        self.run = run = describe_run(scheduler.address, settings, served.exporter_id)
        self.hooks, self.pace, self._bus = Hooks(), Pace(), Bus()
        self._scheduler = scheduler
        self.episodes = Episodes(self._bus)
        self._stopping = threading.Event()
        self._warned_of = 0.0
        self.writer_thread = WriterThread(settings.directory, run, self.episodes, self.hooks.add("writer", "reliably"))
        self._housekeeping = HousekeepingThread(served, run, self.writer_thread, self.hooks, self._stopping)
        self._thread = threading.Thread(target=self._watch, name="dask-vitals", daemon=True)
        self._process = process.OwnProcess()
        try:
            self._assemble()
        except BaseException:
            self._unhook()
            raise

    def _assemble(self) -> None:
        run, writer_thread, own = self.run, self.writer_thread, self._process
        self.ledger = ledger = Ledger(own.rss, self._write_live_state)
        self.signals = signals = Signals(
            self._scheduler, run, self.settings, ledger, self.episodes, writer_thread, own, self.pace, self._bus
        )
        self._bus.listen(WorkGrew, lambda grown: ledger.note_growth(grown.works, grown.rss_before))
        self._watcher = Watcher(
            run, writer_thread, own, ledger, signals.on_tick, signals.report, self._live_state, self.pace
        )
        self._watcher_hook = self.hooks.add("watcher", "reliably")
        signals.install(self.hooks)
        self._watcher.tick()
        writer_thread.start()
        writer_thread.wait()
        if writer_thread.failure:
            raise VitalsError(writer_thread.failure)
        self._thread.start()
        self._housekeeping.start()

    @property
    def is_running(self) -> bool:
        return any(thread.is_alive() for thread in (self._thread, self.writer_thread)) or (
            self._housekeeping.is_alive() and not self._housekeeping.exit_wait
        )

    def _live_state(self, rss: int) -> LiveState:
        activities = self.ledger.activities() if self.ledger.open else ()
        if activities and activities[0].rss_before:
            self._warn_if_oversized(activities[0])
        lag, next_stall = self.signals.loop_timer.lag(), self.signals.get(Stalls).number
        return LiveState(time.time(), rss, lag, time.process_time(), activities, next_stall)

    def _write_live_state(self, rss: int) -> None:
        self.writer_thread.write_now(layout.LIVE_STATE, self._live_state(rss))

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
        tick = self._watcher_hook.always(lambda: self._watcher.tick())  # Silence would read as a freeze.
        while not self._stopping.wait(self.pace.tick_seconds) and not self._scheduler_is_gone():
            if self.writer_thread.failure:  # The disk was slow to say so.
                logger.warning("dask-vitals is off, and Dask carries on. %s", self.writer_thread.failure)
                break
            self.hooks.retry(monotonic())
            tick()
        self.signals.on_close()
        self._watcher.finish()
        self.episodes.end_all()
        self._unhook()
        if _probes.get(self._scheduler.id) is self:
            del _probes[self._scheduler.id]

    def _scheduler_is_gone(self) -> bool:
        # An attached probe is no preload, so nobody calls its teardown.
        return self._scheduler.status.name in ("closing", "closed") or self.signals.loop_timer.loop_is_gone()

    def stop(self) -> None:
        self.signals.on_close()
        self._stopping.set()
        self._thread.join(_FAREWELL_SECONDS)

    def _unhook(self) -> None:
        self._stopping.set()
        self.hooks.remove()
        self._process.close()
        self.writer_thread.close()

    def abandon(self) -> None:
        """In a forked child, which has none of the threads."""
        self.hooks.remove()
        self._process.close()
        if self.writer_thread.writer is not None:
            self.writer_thread.writer.close()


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
    probe = _probes[scheduler.id] = Probe(scheduler, settings)
    probe.ignored_settings = problems
    logger.info("dask-vitals: recording cluster %s to %s", probe.run.cluster, probe.writer_thread.path)
    return probe


def stop(scheduler: Any) -> bool:
    """Undo every hook and close the recording. Return whether there was a probe."""
    probe = _probes.pop(scheduler.id, None)
    if probe:
        probe.stop()
    return probe is not None


def unload_if_sent() -> None:
    """Code that a client sent leaves again with its last probe."""
    if not _probes and (unload := getattr(sys.modules.get("dask_vitals"), "_unload", None)):
        atexit.unregister(_stop_all)
        unload()


@atexit.register
def _stop_all() -> None:
    while _probes:
        _probes.popitem()[1].stop()
    deadline = monotonic() + _FAREWELL_SECONDS
    for thread in threading.enumerate():
        if isinstance(thread, WriterThread):  # Without its last word, the run would read as a death.
            thread.join(max(0.0, deadline - monotonic()))
        elif isinstance(thread, HousekeepingThread) and thread.exit_wait:
            thread.join(max(0.0, deadline + thread.exit_wait - monotonic()))


def _forget_in_child() -> None:
    """A forked child must neither write its parent's recording nor keep the lock that says it lives."""
    while _probes:
        _probes.popitem()[1].abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
