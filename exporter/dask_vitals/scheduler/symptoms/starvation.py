"""Notices queued tasks being shut out by lower-priority tasks that bypass the queue."""

from __future__ import annotations

import math
from collections import Counter
from itertools import islice
from time import monotonic
from typing import Any

from dask_vitals.model import Starvation, Status
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.ledger import brief, wall_time
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.core.slicing import Walk, batches
from dask_vitals.scheduler.tables.workers import Workers

_LEAST_SECONDS = 0.25
_QUIET_SECONDS = 5.0
_LONGEST_STEP = 1.0  # A frozen loop between two looks is not starvation.


class StarvedPeriod:
    def __init__(self, now: float) -> None:
        self.id: int | None = None
        self.started = self.last_seen = now
        self.started_wall = wall_time(now)
        self.seconds = 0.0
        self.pairs: Counter[tuple[str, str]] = Counter()
        self.blockers: set[Any] = set()  # The keys of the less urgent tasks, until there are enough.
        self.is_sustained = self.under_pressure = self.shuffling = self.pinned = False

    def add_blockers(self, tasks: list[Any], slots: int) -> None:
        """A few that were handed out just before the queue filled are soon done, however slow the machine."""
        if not self.is_sustained:
            self.blockers.update(task.key for task in tasks)
            self.is_sustained = len(self.blockers) >= _rounds_of(slots)


def _is_pinned(task: Any) -> bool:
    return bool(task.worker_restrictions or task.host_restrictions or task.resource_restrictions)


def _rounds_of(slots: int) -> int:
    return 3 * (slots + 1)


class Queue(Signal):
    name, provides = "queue", "starved queues and shuffles"
    period = 0.05

    def __init__(self, scheduler: Any, episodes: Episodes, workers: Workers) -> None:
        super().__init__()
        self._scheduler = scheduler
        self._episodes = episodes
        self._workers = workers
        self._looked = monotonic()
        self._starved_seconds = 0.0
        self._period: StarvedPeriod | None = None

    def walk(self) -> Walk:
        found, scheduler = None, self._scheduler
        for batch in batches(list(dict.values(scheduler.workers)), 10):
            if not scheduler.queued or (found := self._shut_out(batch)):
                break
            yield
        now = monotonic()
        step, self._looked = min(now - self._looked, _LONGEST_STEP), now
        period = self._period
        if found:
            waiting, blocking, slots = found
            self._starved_seconds += step
            self._period = period = period or StarvedPeriod(now - step)
            period.seconds, period.last_seen = period.seconds + step, now
            period.pairs[waiting, Counter(task.prefix.name for task in blocking).most_common(1)[0][0]] += 1
            period.add_blockers(blocking, slots)
            period.under_pressure |= self._workers.under_pressure
            period.pinned |= all(map(_is_pinned, blocking))
            period.shuffling |= bool(internals.active_shuffles(self._scheduler))
            self._report(period, ongoing=True)
        elif period and now - period.last_seen > _QUIET_SECONDS:
            self._report(period, ongoing=False)
            self._period = None

    def _shut_out(self, workers: Any) -> tuple[str, list[Any], int] | None:
        """Priority alone gives false alarms: less urgent tasks must outnumber what the queue would hand out."""
        if not self._scheduler.queued:
            return None
        waiting, saturation = self._scheduler.queued.peek(), self._scheduler.WORKER_SATURATION
        for worker in workers:
            slots = math.ceil(saturation * worker.nthreads)
            if len(worker.processing) - len(worker.long_running) > slots:
                sample = (
                    task for task in islice(worker.processing, _rounds_of(slots)) if task not in worker.long_running
                )
                blocking = [task for task in sample if task.priority > waiting.priority]
                if len(blocking) > slots:
                    return waiting.prefix.name, blocking, slots
        return None

    def _report(self, period: StarvedPeriod, ongoing: bool) -> None:
        if period.is_sustained and period.seconds >= _LEAST_SECONDS and period.pairs.total() >= 2:
            period.id = period.id or self._episodes.new_id()
            queued, running = period.pairs.most_common(1)[0][0]
            record = Starvation(
                id=period.id,
                started=period.started_wall,
                duration=round(period.last_seen - period.started, 3),
                ongoing=ongoing,
                starved_seconds=round(period.seconds, 3),
                queued_prefix=brief(queued, 80) or "",
                running_prefix=brief(running, 80) or "",
                under_pressure=period.under_pressure,
                shuffling=period.shuffling,
                pinned=period.pinned,
            )
            self._episodes.put(record)

    def report(self, status: Status) -> None:
        status.values["queue_starved_seconds_total"] = self._starved_seconds
        status.values["shuffles_active"] = internals.active_shuffles(self._scheduler)
