"""Follows the scheduler's memory on the watcher thread: rises, phases, floors and the timeline."""

from __future__ import annotations

import time
from itertools import zip_longest
from time import monotonic
from typing import Any

from dask_vitals.model import Cause, Floor, MiB, Phase, Run, Status, TimelinePoint
from dask_vitals.scheduler.core.bus import Bus, WorkGrew
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.ledger import Ledger
from dask_vitals.scheduler.core.loop_timer import BLOCKED_SECONDS, LoopTimer
from dask_vitals.scheduler.core.signal import Signal, Tick
from dask_vitals.scheduler.core.writer_thread import WriterThread
from dask_vitals.scheduler.jobs import Jobs
from dask_vitals.scheduler.symptoms.floors import Floors
from dask_vitals.scheduler.symptoms.growth import Growth
from dask_vitals.scheduler.symptoms.phases import Phases
from dask_vitals.scheduler.symptoms.spikes import SpikeDetector
from dask_vitals.scheduler.tables.holders import Holders
from dask_vitals.scheduler.tables.tasks import Tasks
from dask_vitals.scheduler.tables.worker_peaks import WorkerPeaks
from dask_vitals.scheduler.tables.workers import Workers

_QUIET_POINT_SECONDS = 2.0
_FLOOR_SECONDS = 1.0
_MOVED_PERCENT = 5


class Memory(Signal):
    name, provides = "memory", "memory spikes and phases"

    def __init__(
        self, scheduler: Any, ledger: Ledger, episodes: Episodes, tasks: Tasks, holders: Holders, run: Run, bus: Bus
    ) -> None:
        super().__init__()
        self.phase: str = Phase.IDLE
        self._ledger, self._tasks, self._bus = ledger, tasks, bus
        self._growth, self._phases = Growth(), Phases(ledger)
        self._spikes = SpikeDetector(
            episodes,
            run.spike_threshold,
            ledger.rss(),
            monotonic(),
            lambda: (int(holders.held[Cause.MESSAGE_LOG]), len(scheduler.tasks)),
        )

    def on_tick(self, tick: Tick) -> None:
        step = tick.memory
        claims, imported = self._growth.share(tick.works, step.high - step.before, tick.now)
        grown = [c.lasting.work for c in claims.values() if c.open_ended and c.lasting and c.growth > MiB]
        if grown or self._ledger.baselines:
            self._bus.emit(WorkGrew(grown, step.before))
        self._spikes.tick(tick.now, tick.since, step, claims, imported, self._ledger.shared_process)
        before, self.phase = self.phase, self._phases.tick(tick.now, tick.since, step, claims, self._tasks.computing)
        tick.eventful |= self.phase != before

    def report(self, status: Status) -> None:
        self._phases.report(status, monotonic())


class Leaks(Signal):
    name, provides = "leaks", "memory leaks"

    def __init__(self, scheduler: Any, ledger: Ledger, episodes: Episodes, holders: Holders, run: Run) -> None:
        super().__init__()
        self._scheduler, self._ledger, self._holders = scheduler, ledger, holders
        self._floors = Floors(episodes, run.spike_threshold, monotonic())
        self._due = 0.0

    def on_tick(self, tick: Tick) -> None:
        if tick.now >= self._due:
            self._due = tick.now + _FLOOR_SECONDS
            floor = Floor(time.time(), tick.memory.rss, len(self._scheduler.tasks), self._holders.held)
            self._floors.add(tick.now, floor, self._ledger.shared_process)


class Timeline(Signal):
    name, provides = "timeline", "the report's chart"

    def __init__(
        self,
        scheduler: Any,
        memory: Memory,
        loop_timer: LoopTimer,
        workers: Workers,
        peaks: WorkerPeaks,
        jobs: Jobs,
        writer_thread: WriterThread,
    ) -> None:
        super().__init__()
        self._workers, self._peaks, self._jobs, self._post = workers, peaks, jobs, writer_thread.post_point
        self._scheduler, self._memory, self._loop_timer = scheduler, memory, loop_timer
        self._last = TimelinePoint(0.0, 0, Phase.IDLE, 0, 0.0)

    def on_tick(self, tick: Tick) -> None:
        now, rss, tasks, lag = time.time(), tick.memory.high, len(self._scheduler.tasks), self._loop_timer.lag()
        last, phase = self._last, self._memory.phase
        moved = abs(rss - last.rss) > 2 * MiB or phase != last.phase or abs(tasks - last.tasks) > last.tasks / 20 + 10
        full, busy = self._percent_full(), round(self._jobs.busy_share, 2)
        held = 0 if full else self._workers.rss  # A point has no room for both.
        moved |= any(abs(new - old) >= _MOVED_PERCENT for new, old in zip_longest(full, last.full, fillvalue=0))
        moved |= abs(busy - last.busy) >= 0.2 or abs(held - last.worker_rss) > last.worker_rss / 10
        if moved or lag > BLOCKED_SECONDS or abs(now - last.time) >= _QUIET_POINT_SECONDS:
            self._last = TimelinePoint(round(now, 2), rss, phase, tasks, round(lag, 2), held, busy, full)
            self._post(self._last)

    def _percent_full(self) -> tuple[int, ...]:
        if not (shares := self._workers.fullness):
            return ()
        return round(100 * max(shares[0], self._peaks.latest_share())), round(100 * shares[1])
