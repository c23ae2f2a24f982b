"""Notices an event loop that hardly ever rests, and samples what it does then. It runs on the watcher thread.

The probe measures how long the event loop waits for events, because CPU time says little on a busy machine. Under
uvloop it has only CPU time. While the loop is more than 55% busy, the probe samples its stack and counts requests,
web pages and finished tasks. A long stall, a large graph or a large transfer is an incident of its own. That time is
left out of the overload, which then goes on.
"""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field, replace
from typing import Any

from dask_vitals.common.text import printable
from dask_vitals.model import FOREIGN_CODE, SERIALISATION, Overload, Phase, Place, Run
from dask_vitals.scheduler.core.bus import Bus, PageRequested
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.ledger import wall_time
from dask_vitals.scheduler.core.loop_timer import LoopTimer
from dask_vitals.scheduler.core.signal import Signal, Tick
from dask_vitals.scheduler.core.stacks import Places, foreign_function, stacks
from dask_vitals.scheduler.tables.progress import Progress
from dask_vitals.scheduler.taps.handlers import Handlers
from dask_vitals.scheduler.taps.waiting import Waiting

_BUSY_SHARE = 0.55
_WINDOW_SECONDS = 4.0
_REPORT_SECONDS = 2.0
_LONG_WORK_SECONDS = 2.0
_LONGEST_DIP_SECONDS = 10.0
_MOST_NAMES = 50


@dataclass(frozen=True)
class _Counts:
    finished: int
    finishing: float
    requests: Counter[str]
    request_seconds: float


@dataclass
class _Period:
    """Its seconds leave out those that belong to an incident of another kind."""

    started: float
    first: _Counts
    seconds: float = 0.0
    busy: float = 0.0
    calm: float = 0.0  # Since the loop was last seen busy.
    samples: Counter[str] = field(default_factory=Counter)
    foreign: Counter[str] = field(default_factory=Counter)
    pages: Counter[str] = field(default_factory=Counter)
    record: Overload | None = None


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
        bus: Bus,
    ) -> None:
        super().__init__()
        self._scheduler, self._run, self._episodes = scheduler, run, episodes
        self._loop_timer, self._waiting, self._handlers, self._progress = loop_timer, waiting, handlers, progress
        self._recent: deque[tuple[float, float, float]] = deque()  # Each tick's end, length and busy time.
        self._busy_before = 0.0
        self._period: _Period | None = None
        bus.listen(PageRequested, self._count_page)

    def install(self) -> None:
        self._places = Places(self._scheduler)

    def _count_page(self, request: PageRequested) -> None:
        if period := self._period:
            _count(period.pages, printable(request.path, 40))

    def on_tick(self, tick: Tick) -> None:
        total = self._waiting.busy_seconds() if self._waiting.is_measured else self._loop_timer.cpu_seconds
        seconds, busy, self._busy_before = tick.now - tick.since, total - self._busy_before, total
        if (since := self._excused_since(tick)) is not None:
            self._take_back(since)
            return
        recent = self._recent
        recent.append((tick.now, seconds, busy))
        while (elapsed := sum(length for _, length, _ in recent)) - recent[0][1] >= _WINDOW_SECONDS:
            recent.popleft()
        is_busy = elapsed >= 1 and sum(part for _, _, part in recent) >= _BUSY_SHARE * elapsed
        if self._period is None:
            self._period = _Period(wall_time(tick.now), self._counts()) if is_busy else None
        elif is_busy:
            self._extend(self._period, seconds, busy)
        else:
            self._period.calm += seconds
            if self._period.calm > min(_LONGEST_DIP_SECONDS, self._period.seconds / 4):
                self._end(self._period)

    def _excused_since(self, tick: Tick) -> float | None:
        """One long block, or one large graph or transfer, is an incident of another kind."""
        blocked = max(self._loop_timer.lag(), tick.now - tick.since)
        starts = [tick.now - blocked] if blocked >= self._run.stall_threshold else []
        for work in tick.works:
            is_large = work.notable or work.phase == Phase.GRAPH_BUILD
            if is_large and work.ended is None and tick.now - work.started > _LONG_WORK_SECONDS:
                starts.append(work.started)
        return min(starts, default=None)

    def _take_back(self, since: float) -> None:
        while self._recent and self._recent[-1][0] >= since:
            _, seconds, busy = self._recent.pop()
            if period := self._period:
                period.seconds, period.busy = max(0.0, period.seconds - seconds), max(0.0, period.busy - busy)

    def _extend(self, period: _Period, seconds: float, busy: float) -> None:
        period.seconds, period.busy, period.calm = period.seconds + seconds, period.busy + busy, 0.0
        self._sample(period)
        due = period.record.duration + _REPORT_SECONDS if period.record else self._run.stuck_threshold
        if period.seconds >= due:
            self._report(period, self._counts())

    def _counts(self) -> _Counts:
        finished, polls = self._handlers.timers["task-finished"], self._handlers.polls
        requests = Counter({op: timer.calls for op, timer in polls.items()})
        return _Counts(finished.calls, finished.seconds, requests, sum(timer.seconds for timer in polls.values()))

    def _sample(self, period: _Period) -> None:
        stack = stacks().get(self._loop_timer.thread, [])
        place, subject = self._places.of(stack)
        if subject is not None and (subject == SERIALISATION or subject in self._handlers.polls):
            place = subject  # Timers miss what a coroutine does, and samples do not.
        if place != Place.DASHBOARD and (function := foreign_function(stack)):
            place = FOREIGN_CODE
            _count(period.foreign, function)
        period.samples[place] += 1

    def _report(self, period: _Period, last: _Counts) -> None:
        first, before = period.first, period.record
        period.record = Overload(
            id=before.id if before else self._episodes.new_id(),
            started=period.started,
            duration=round(period.seconds, 3),
            ongoing=True,
            busy_seconds=round(period.busy, 3),
            samples=dict(period.samples),
            finished_tasks=last.finished - first.finished,
            finishing_seconds=round(last.finishing - first.finishing, 3),
            requests=dict((last.requests - first.requests).most_common(4)),
            request_seconds=round(last.request_seconds - first.request_seconds, 3),
            pages=dict(Counter(dict.copy(period.pages)).most_common(3)),  # The loop's thread adds to it.
            prefix=self._progress.largest,
            busiest=max(round(period.busy / period.seconds, 3), before.busiest if before else 0.0),
            foreign_function=period.foreign.most_common(1)[0][0] if period.foreign else None,
        )
        self._episodes.put(period.record)

    def _end(self, period: _Period) -> None:
        self._period = None
        if period.record is not None:
            self._episodes.put(replace(period.record, ongoing=False))


def _count(counter: Counter[str], name: str) -> None:
    if name in counter or len(counter) < _MOST_NAMES:
        counter[name] += 1
