"""The probe's thread: samples memory, measures episodes and writes the recording."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from time import monotonic
from typing import Any

from distributed import Client, SpecCluster, Worker

from dask_vitals.host import cgroup
from dask_vitals.host.process import OwnProcess
from dask_vitals.model import MOMENT_SECONDS, Floor, MiB, Pulse, Run, Status
from dask_vitals.probe.core.episodes import Episodes
from dask_vitals.probe.core.heartbeat import BLOCKED_SECONDS
from dask_vitals.probe.core.hooks import Hooks
from dask_vitals.probe.core.ledger import Ledger, Work
from dask_vitals.probe.core.stacks import Places
from dask_vitals.probe.signals import Signals
from dask_vitals.probe.symptoms.floors import Floors
from dask_vitals.probe.symptoms.growth import Growth
from dask_vitals.probe.symptoms.phases import Phases
from dask_vitals.probe.symptoms.rises import Rises, Step
from dask_vitals.probe.symptoms.stalls import Stalls
from dask_vitals.probe.tables.objects import ObjectCount
from dask_vitals.recording import layout
from dask_vitals.recording.writer import Writer

TICK_SECONDS = 0.15  # Short enough for a spike of 200 ms. Waking up is most of what the probe costs.
_STATUS_SECONDS = 1.0
_QUIET_PULSE_SECONDS = 2.0
_OBJECTS_SECONDS = 5.0


class Watcher:
    """Create it on the event loop's thread, then call ``tick`` from another."""

    def __init__(
        self,
        scheduler: Any,
        run: Run,
        writer: Writer,
        process: OwnProcess,
        hooks: Hooks,
        ledger: Ledger,
        signals: Signals,
        episodes: Episodes,
        write_moment: Callable[[int], None],
    ) -> None:
        self._scheduler, self._writer, self._process = scheduler, writer, process
        self._hooks, self._ledger, self._signals, self._episodes = hooks, ledger, signals, episodes
        self._write_moment = write_moment
        self._now, self._rss, self._highest = monotonic(), process.rss(), process.usage()[0]
        ledger.shared_process = threading.current_thread() is not threading.main_thread()
        self._oom_counter = cgroup.oom_counter(run.cgroup)
        self._growth, self._phases, self._objects = Growth(), Phases(ledger), ObjectCount()
        self._rises = Rises(episodes, run.spike_threshold, self._rss, self._now)
        self._floors = Floors(episodes, run.spike_threshold, self._now)
        self._stalls = Stalls(
            episodes,
            signals.heartbeat,
            Places(scheduler),
            signals.handlers.timers,
            signals.garbage.seconds,
            run.stall_threshold,
        )
        self._track_memory = hooks.add("memory", "memory spikes and phases").safe(self._memory_tick)
        self._track_stalls = hooks.add("stalls", "the causes of stalls").safe(self._stalls.tick)
        self._report_process = hooks.add("process", "leaks, objects and descriptors").safe(self._process_report)
        self._pulse = Pulse(0.0, 0, "idle", 0, 0.0)
        self._phase = "idle"
        self._object_count = 0
        self._moment_due = self._status_due = self._objects_due = 0.0
        self._status_rss = 0

    def tick(self) -> None:
        since, self._now = self._now, monotonic()
        step, faults = self._sample_memory()
        works, phase_before = self._ledger.take(), self._phase
        self._track_stalls(self._now, works, faults)
        self._track_memory(since, step, works)
        self._episodes.flush()

        lag = self._signals.heartbeat.lag()
        moved = abs(step.high - self._pulse.rss) > 2 * MiB or self._phase != phase_before
        if moved or self._now >= self._moment_due:
            self._moment_due = self._now + MOMENT_SECONDS - TICK_SECONDS / 2
            self._write_moment(step.rss)
        self._write_pulse(step.high, lag, moved)
        if self._now >= self._status_due or self._phase != phase_before or step.high > self._status_rss + 32 * MiB:
            self._write_status()

    def _sample_memory(self) -> tuple[Step, int]:
        before, edges = self._rss, self._ledger.edge_rss
        self._rss = self._process.rss()
        high = max(before, self._rss)
        while edges:
            high = max(high, edges.popleft())
        # A new lifetime high is exact, however briefly it lasted.
        highest, faults = self._process.usage()
        if highest > self._highest + 4 * MiB:
            high = max(high, highest)
        self._highest = highest
        return Step(before, high, self._rss), faults

    def _memory_tick(self, since: float, step: Step, works: list[Work]) -> None:
        claims, imported = self._growth.share(works, step.high - step.before, self._now)
        for claim in claims.values():
            if claim.notable:
                claim.largest.site = self._ledger.site_of(claim.largest)
            if claim.open_ended and claim.lasting and claim.growth > MiB and not claim.lasting.rss_before:
                claim.lasting.rss_before = step.before  # A small message that turns out to be a large graph.
        self._rises.tick(self._now, since, step, claims, imported)
        self._phase = self._phases.tick(self._now, since, step, claims, self._signals.tasks.computing)

    def _write_pulse(self, rss: int, lag: float, moved: bool) -> None:
        now, tasks, last = time.time(), len(self._scheduler.tasks), self._pulse
        eventful = moved or abs(tasks - last.tasks) > last.tasks / 20 + 10 or lag > BLOCKED_SECONDS
        if eventful or abs(now - last.time) >= _QUIET_PULSE_SECONDS:
            self._pulse = Pulse(round(now, 2), rss, self._phase, tasks, round(lag, 2))
            self._writer.write(layout.PULSES, self._pulse)

    def _write_status(self, closed: bool = False) -> None:
        self._status_due, self._status_rss = self._now + _STATUS_SECONDS, self._rss
        self._writer.mend()
        self._ledger.shared_process |= bool(Client._instances or Worker._instances or SpecCluster._instances)
        self._rises.shared_process = self._stalls.shared_process = self._ledger.shared_process
        status = Status(time.time(), closed, self._ledger.shared_process, cgroup.oom_kills(self._oom_counter))
        self._signals.report(status)
        self._phases.report(status, monotonic())
        self._stalls.report(status)
        self._report_process(status)
        if timed := status.tables.get("handler_seconds_total"):
            steps = status.tables["graph_step_seconds_total"]
            timed["update-graph"] = steps["deserialize"] + steps["task_states"]
            timed["dashboard"] = self._stalls.blocked["dashboard"]
        status.values["recording_errors_total"] = self._writer.errors
        status.tables["probe_hook_active"] = self._hooks.states()
        self._writer.write(layout.STATUS, status)

    def _process_report(self, status: Status) -> None:
        tasks = len(self._scheduler.tasks)
        self._floors.add(
            self._now,
            Floor(status.time, self._rss, tasks, self._signals.holders.held),
            self._ledger.shared_process,
        )
        if self._now >= self._objects_due:
            self._objects_due = self._now + _OBJECTS_SECONDS
            self._object_count = self._objects.estimate(self._rss, tasks)
        status.values["objects"] = self._object_count
        status.values["objects_per_task"] = self._object_count / tasks if tasks >= 1000 else 0
        if os.path.exists(self._writer.path):
            status.values["recording_bytes"] = os.path.getsize(self._writer.path)
        try:
            descriptors = self._process.descriptors()
        except OSError:  # Counting needs a descriptor itself, and there may be none left.
            descriptors = None
        if descriptors:
            status.values["open_fds"], status.values["max_fds"] = descriptors

    def finish(self) -> None:
        try:
            self.tick()
            self._episodes.end_all()
            self._write_status(closed=True)
        except Exception:
            self._writer.write(layout.STATUS, Status(time.time(), closed=True))
