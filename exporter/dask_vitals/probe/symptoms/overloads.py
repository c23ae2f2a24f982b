"""Notices an event loop that hardly ever rests, and samples what it does then. It runs on the watcher thread."""

from __future__ import annotations

import threading
from collections import Counter, deque
from dataclasses import dataclass, replace
from typing import Any

from dask_vitals.model import FOREIGN_CODE, SERIALISATION, Overload, Place, Run
from dask_vitals.probe.core.episodes import Episodes
from dask_vitals.probe.core.ledger import wall_time
from dask_vitals.probe.core.loop_timer import LoopTimer
from dask_vitals.probe.core.signal import Signal, Tick
from dask_vitals.probe.core.stacks import Places, foreign_function, stacks
from dask_vitals.probe.tables.progress import Progress
from dask_vitals.probe.taps.handlers import Handlers
from dask_vitals.probe.taps.waiting import Waiting

_BUSY_SHARE = 0.55
_WINDOW_SECONDS = 4.0
_REPORT_SECONDS = 2.0
_LONG_WORK_SECONDS = 2.0


@dataclass(frozen=True)
class _Counts:
    time: float
    busy: float
    finished: int
    finishing: float
    requests: Counter[str]
    request_seconds: float
    pages: Counter[str]


class Overloads(Signal):
    name, provides = "overload", "an event loop that is always busy"

    def __init__(
        self,
        scheduler: Any,
        run: Run,
        episodes: Episodes,
        loop_timer: LoopTimer,
        waiting: Waiting,
        handlers: Handlers,
        progress: Progress,
    ) -> None:
        super().__init__()
        self._scheduler, self._run, self._episodes = scheduler, run, episodes
        self._loop_timer, self._waiting, self._handlers, self._progress = loop_timer, waiting, handlers, progress
        self._loop_thread = threading.get_ident()
        self._recent: deque[tuple[float, float]] = deque()
        self._first: _Counts | None = None
        self._samples: Counter[str] = Counter()
        self._foreign: Counter[str] = Counter()
        self._record: Overload | None = None

    def install(self) -> None:
        self._places = Places(self._scheduler)

    def _busy_seconds(self) -> float:
        return self._waiting.busy_seconds() if self._waiting.is_measured else self._loop_timer.cpu_seconds

    def on_tick(self, tick: Tick) -> None:
        recent, busy = self._recent, self._busy_seconds()
        # One long block, or one large graph or upload, is an incident of another kind.
        blocked = max(self._loop_timer.lag(), tick.now - tick.since) >= self._run.stall_threshold
        lasting = (work for work in tick.works if work.ended is None and tick.now - work.started > _LONG_WORK_SECONDS)
        if blocked or any(work.phase or work.notable for work in lasting):
            recent.clear()
        recent.append((tick.now, busy))
        while len(recent) > 2 and tick.now - recent[1][0] >= _WINDOW_SECONDS:
            recent.popleft()
        elapsed = tick.now - recent[0][0]
        if elapsed < 1 or busy - recent[0][1] < _BUSY_SHARE * elapsed:
            self._end()
            return
        self._first = self._first or self._counts(tick.now)
        self._sample()
        lasted = tick.now - self._first.time
        if lasted >= (self._record.duration + _REPORT_SECONDS if self._record else self._run.stuck_threshold):
            self._report(self._first, self._counts(tick.now))

    def _counts(self, now: float) -> _Counts:
        finished, polls = self._handlers.timers["task-finished"], self._handlers.polls
        requests = Counter({op: timer.calls for op, timer in polls.items()})
        seconds = sum(timer.seconds for timer in polls.values())
        pages = Counter(dict.copy(self._waiting.pages))
        return _Counts(now, self._busy_seconds(), finished.calls, finished.seconds, requests, seconds, pages)

    def _sample(self) -> None:
        stack = stacks().get(self._loop_thread, [])
        place, subject = self._places.of(stack)
        if subject is not None and (subject == SERIALISATION or subject in self._handlers.polls):
            place = subject  # Timers miss what a coroutine does, and samples do not.
        if place != Place.DASHBOARD and (function := foreign_function(stack)):
            place = FOREIGN_CODE
            if len(self._foreign) < 20 or function in self._foreign:
                self._foreign[function] += 1
        self._samples[place] += 1

    def _report(self, first: _Counts, last: _Counts) -> None:
        share = round((last.busy - first.busy) / (last.time - first.time), 3)
        self._record = Overload(
            id=self._record.id if self._record else self._episodes.new_id(),
            started=self._record.started if self._record else wall_time(first.time),
            duration=round(last.time - first.time, 3),
            ongoing=True,
            busy_seconds=round(last.busy - first.busy, 3),
            samples=dict(self._samples),
            finished_tasks=last.finished - first.finished,
            finishing_seconds=round(last.finishing - first.finishing, 3),
            requests=dict((last.requests - first.requests).most_common(4)),
            request_seconds=round(last.request_seconds - first.request_seconds, 3),
            pages=dict((last.pages - first.pages).most_common(3)),
            prefix=self._progress.largest,
            busiest=max(share, self._record.busiest if self._record else 0.0),
            foreign_function=self._foreign.most_common(1)[0][0] if self._foreign else None,
        )
        self._episodes.put(self._record)

    def _end(self) -> None:
        if self._first is None:
            return
        if self._record is not None:
            self._episodes.put(replace(self._record, ongoing=False))
        self._first = self._record = None
        self._samples.clear()
        self._foreign.clear()
