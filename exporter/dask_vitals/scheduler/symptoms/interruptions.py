"""Notes unfinished work as the scheduler's walltime comes near, and when it is stopped."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from dask_vitals.model import UNFINISHED_STATES, Interruption, Run, is_at_walltime
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.signal import Signal, Tick
from dask_vitals.scheduler.tables.batch import BatchJobs
from dask_vitals.scheduler.tables.tasks import Tasks
from dask_vitals.scheduler.taps.handlers import Handlers

_LEAST_NOTICE_SECONDS, _MOST_NOTICE_SECONDS = 45.0, 900.0
_PACE_SECONDS = 300  # The longest stretch over which the pace is measured.
_SAME_SIGNAL_SECONDS = 3.0  # Clients in the same job end with it, and their work is dropped just before.


@dataclass(frozen=True)
class ProgressSample:
    time: float
    unfinished: int
    finished: int


def pace(looks: deque[ProgressSample]) -> float:
    seconds = looks[-1].time - looks[0].time
    return (looks[-1].finished - looks[0].finished) / seconds if seconds > 0 else 0.0


def will_be_cut_short(looks: deque[ProgressSample], started: float, walltime: float) -> bool:
    """``looks`` are those since work was last absent."""
    notice = max(_LEAST_NOTICE_SECONDS, min(_MOST_NOTICE_SECONDS, (walltime - started) / 10))
    left, watched = walltime - looks[-1].time, looks[-1].time - looks[0].time
    return 0 < left < notice and watched >= min(notice / 5, 60.0) and looks[-1].unfinished > pace(looks) * left


class Interruptions(Signal):
    name, provides = "interruptions", "work that is cut short"

    def __init__(
        self, scheduler: Any, run: Run, episodes: Episodes, tasks: Tasks, handlers: Handlers, batch: BatchJobs
    ) -> None:
        super().__init__()
        self._scheduler, self._run, self._episodes = scheduler, run, episodes
        self._tasks, self._finishes, self._batch = tasks, handlers.timers["task-finished"], batch
        self._looks: deque[ProgressSample] = deque(maxlen=_PACE_SECONDS)
        self._latest = ProgressSample(0.0, 0, 0)  # That had work.
        self._warned_of = self._due = 0.0

    def _unfinished(self) -> int:
        return int(sum([self._tasks.states[state] for state in UNFINISHED_STATES]))

    def on_tick(self, tick: Tick) -> None:
        if tick.now < self._due or not (walltime := self._batch.walltime):
            return
        self._due = tick.now + 1
        if not (unfinished := self._unfinished()):
            self._looks.clear()
            return
        self._latest = ProgressSample(time.time(), unfinished, self._finishes.calls)
        self._looks.append(self._latest)
        if abs(walltime - self._warned_of) > 30 and will_be_cut_short(self._looks, self._run.started, walltime):
            self._warned_of = walltime
            self._put(unfinished, stopped=False, per_second=pace(self._looks))

    def on_close(self) -> None:
        scheduler, now = self._scheduler, time.time()
        if scheduler.status.name not in ("closing", "closed"):
            return
        # The counts by state may be a second old, so they only say how much there is.
        workers = list(dict.values(scheduler.workers))
        has_work = scheduler.queued or scheduler.unrunnable or any(worker.processing for worker in workers)
        unfinished = max(1, self._unfinished()) if has_work else 0
        if is_at_walltime(now, self._batch.walltime) and now - self._latest.time < _SAME_SIGNAL_SECONDS:
            unfinished = max(unfinished, self._latest.unfinished)
        if unfinished:
            self._put(unfinished, stopped=True)

    def _put(self, unfinished: int, stopped: bool, per_second: float = 0.0) -> None:
        facts = unfinished, stopped, self._batch.walltime, per_second
        self._episodes.put(Interruption(self._episodes.new_id(), time.time(), 0.0, False, *facts))
