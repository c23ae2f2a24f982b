"""Notices a memory floor that keeps rising, on time scales from a minute to a day.

The probe notes the scheduler's lowest memory in consecutive periods, whose lengths run from 10 s to 4 hours. It is a
leak if that floor rises in each of six periods in a row, and by the spike threshold in all. A holder is named if its
estimated size grew by half as much. A leak with no known holder is reported only after 8 minutes, if new tasks do not
explain it, and if the scheduler has its process to itself.
"""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from itertools import pairwise

from dask_vitals.model import Floor, MemoryLeak
from dask_vitals.scheduler.core.episodes import Episodes

_STRETCH_SECONDS = (10.0, 30.0, 120.0, 600.0, 3600.0, 4 * 3600.0)
_STRETCHES = 6


class Scale:
    def __init__(self, seconds: float, now: float) -> None:
        self.floors: deque[Floor] = deque(maxlen=_STRETCHES)
        self._seconds = seconds
        self._ends = now + seconds
        self._lowest: Floor | None = None

    def add(self, now: float, floor: Floor) -> bool:
        """Return whether a stretch has just ended."""
        if self._lowest is None or floor.rss < self._lowest.rss:
            self._lowest = floor
        if now < self._ends:
            return False
        self.floors.append(self._lowest)
        self._lowest, self._ends = None, now + self._seconds
        return True

    def is_climbing(self, threshold: int) -> bool:
        """Every stretch must add its part: one big step, which the allocator then keeps, is no leak."""
        if len(self.floors) < _STRETCHES:
            return False
        total = self.floors[-1].rss - self.floors[0].rss
        steps = (later.rss - earlier.rss for earlier, later in pairwise(self.floors))
        return total >= threshold and all(step >= total / 20 for step in steps)


class Floors:
    def __init__(self, episodes: Episodes, threshold: int, now: float) -> None:
        self._episodes = episodes
        self._threshold = threshold
        self._scales = [Scale(seconds, now) for seconds in _STRETCH_SECONDS]
        self._leak: MemoryLeak | None = None
        self._explained_until = 0.0

    def add(self, now: float, floor: Floor, shared_process: bool) -> None:
        if not any([scale.add(now, floor) for scale in self._scales]):  # noqa: C419 (every scale must see it)
            return
        climbing = [
            scale.floors
            for scale in self._scales
            if scale.is_climbing(self._threshold) and scale.floors[0].time >= self._explained_until
        ]
        if not climbing:
            self.finish()
            return
        first = self._leak.first if self._leak else climbing[0][0]
        last = max((floors[-1] for floors in climbing), key=lambda floor: floor.time)
        if self._leak and last.time <= self._leak.last.time:
            return
        number = self._leak.id if self._leak else self._episodes.new_id()
        self._leak = MemoryLeak(number, first.time, last.time - first.time, True, first, last, shared_process)
        self._episodes.put(self._leak)

    def finish(self) -> None:
        if self._leak:
            self._episodes.put(replace(self._leak, ongoing=False))
            # A slower scale will see the same leak later, and must not report it again.
            self._explained_until, self._leak = self._leak.last.time, None
