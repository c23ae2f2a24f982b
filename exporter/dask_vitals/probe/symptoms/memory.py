"""Follows the scheduler's memory on the watcher thread: rises, phases, floors and the timeline."""

from __future__ import annotations

import time
from collections.abc import Callable
from time import monotonic
from typing import Any

from dask_vitals.model import Cause, Floor, MiB, Phase, Status, TimelinePoint
from dask_vitals.probe.core.episodes import Episodes
from dask_vitals.probe.core.ledger import Key, Ledger
from dask_vitals.probe.core.loop_timer import BLOCKED_SECONDS, LoopTimer
from dask_vitals.probe.core.signal import Signal, Tick
from dask_vitals.probe.jobs import Jobs
from dask_vitals.probe.symptoms.floors import Floors
from dask_vitals.probe.symptoms.growth import Growth, GrowthShare
from dask_vitals.probe.symptoms.phases import Phases
from dask_vitals.probe.symptoms.spikes import SpikeDetector
from dask_vitals.probe.tables.holders import Holders
from dask_vitals.probe.tables.tasks import Tasks
from dask_vitals.probe.tables.workers import Workers

_QUIET_PULSE_SECONDS = 2.0
_FLOOR_SECONDS = 1.0


class Memory(Signal):
    name, provides = "memory", "memory spikes and phases"

    def __init__(
        self, scheduler: Any, ledger: Ledger, episodes: Episodes, tasks: Tasks, holders: Holders, threshold: int
    ) -> None:
        super().__init__()
        self.phase: str = Phase.IDLE
        self._ledger, self._tasks = ledger, tasks
        self._growth, self._phases = Growth(), Phases(ledger)
        self._rises = SpikeDetector(
            episodes,
            threshold,
            ledger.rss(),
            monotonic(),
            lambda: (int(holders.held[Cause.MESSAGE_LOG]), len(scheduler.tasks)),
        )

    def on_tick(self, tick: Tick) -> None:
        step = tick.memory
        claims, imported = self._growth.share(tick.works, step.high - step.before, tick.now)
        self._note_baselines(claims, step.before)
        self._rises.tick(tick.now, tick.since, step, claims, imported, self._ledger.shared_process)
        before, self.phase = self.phase, self._phases.tick(tick.now, tick.since, step, claims, self._tasks.computing)
        tick.eventful |= self.phase != before

    def _note_baselines(self, claims: dict[Key, GrowthShare], rss_before: int) -> None:
        """For a small message that turns out to be a large graph."""
        ledger = self._ledger
        grown = [c.lasting.work for c in claims.values() if c.open_ended and c.lasting and c.growth > MiB]
        if grown or ledger.baselines:
            known = {work: rss for work, rss in ledger.baselines.items() if work.ended is None}
            ledger.baselines = dict.fromkeys(grown, rss_before) | known

    def report(self, status: Status) -> None:
        self._phases.report(status, monotonic())


class Leaks(Signal):
    name, provides = "leaks", "memory leaks"

    def __init__(self, scheduler: Any, ledger: Ledger, episodes: Episodes, holders: Holders, threshold: int) -> None:
        super().__init__()
        self._scheduler, self._ledger, self._holders = scheduler, ledger, holders
        self._floors = Floors(episodes, threshold, monotonic())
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
        jobs: Jobs,
        post: Callable[[TimelinePoint], None],
    ) -> None:
        super().__init__()
        self._workers, self._jobs = workers, jobs
        self._scheduler, self._memory, self._loop_timer, self._post = scheduler, memory, loop_timer, post
        self._last = TimelinePoint(0.0, 0, Phase.IDLE, 0, 0.0)

    def on_tick(self, tick: Tick) -> None:
        now, rss, tasks, lag = time.time(), tick.memory.high, len(self._scheduler.tasks), self._loop_timer.lag()
        last, phase = self._last, self._memory.phase
        moved = abs(rss - last.rss) > 2 * MiB or phase != last.phase or abs(tasks - last.tasks) > last.tasks / 20 + 10
        held, busy = self._workers.rss, round(self._jobs.busy_share, 2)
        moved |= abs(busy - last.busy) >= 0.2 or abs(held - last.worker_rss) > last.worker_rss / 10
        if moved or lag > BLOCKED_SECONDS or abs(now - last.time) >= _QUIET_PULSE_SECONDS:
            self._last = TimelinePoint(round(now, 2), rss, phase, tasks, round(lag, 2), held, busy)
            self._post(self._last)
