"""A timer on the event loop. How late it runs is the loop's lag."""

from __future__ import annotations

import asyncio
import contextvars
import threading
import time
from bisect import bisect_left
from dataclasses import dataclass
from time import monotonic

from dask_vitals.model import STALL_BUCKETS, Histogram, Status
from dask_vitals.scheduler.core.bus import Bus, LoopBlocked
from dask_vitals.scheduler.core.pace import BEAT_SECONDS, Pace
from dask_vitals.scheduler.core.signal import Signal

BLOCKED_SECONDS = 0.1  # A shorter delay is an ordinary busy loop.


@dataclass(slots=True)
class Beat:
    now: float


class LoopTimer(Signal):
    name, provides = "loop_timer", "the event loop's lag"

    def __init__(self, bus: Bus, pace: Pace) -> None:
        super().__init__()
        self._bus, self._pace = bus, pace
        self.thread = threading.get_ident()
        self.due = monotonic() + BEAT_SECONDS
        self.cpu_seconds = 0.0
        self._loop = asyncio.get_running_loop()
        self._counts = [0] * (len(STALL_BUCKETS) + 1)
        self._blocked = 0.0
        self._cpu_before = time.thread_time()
        self._stopped = False

    def install(self) -> None:
        self.hook.on_removal(self.stop)
        self._loop.call_later(BEAT_SECONDS, self._beat, context=contextvars.Context())

    def _beat(self) -> None:
        if self._stopped:
            return
        now, pause = monotonic(), self._pace.beat_seconds
        due, self.due = self.due, now + pause
        cpu_before, self.cpu_seconds = self.cpu_seconds, time.thread_time() - self._cpu_before
        if now - due >= BLOCKED_SECONDS:
            self._bus.emit(LoopBlocked(due, now, self.cpu_seconds - cpu_before))
            self._blocked += now - due
            self._pace.rouse()
            self._counts[bisect_left(STALL_BUCKETS, now - due)] += 1
        self._loop.call_later(pause, self._beat)
        self._bus.emit(Beat(now))

    def running_time(self) -> float:
        """A clock for the loop's thread that stands still while the loop is blocked, when nothing else can move."""
        lag = self.lag()
        return monotonic() - self._blocked - (lag if lag >= BLOCKED_SECONDS else 0.0)

    def lag(self) -> float:
        return max(0.0, monotonic() - self.due)

    def loop_is_gone(self) -> bool:
        return not self._loop.is_running()

    def stop(self) -> None:
        self._stopped = True  # A flag, since this may be called from another thread.

    def report(self, status: Status) -> None:
        blocked, lag = self._blocked, self.lag()
        status.values["event_loop_blocked_seconds_total"] = blocked + (lag if lag >= BLOCKED_SECONDS else 0)
        status.values["event_loop_cpu_seconds_total"] = self.cpu_seconds
        status.histograms["event_loop_stall_seconds"] = {"": Histogram(tuple(self._counts), blocked)}
