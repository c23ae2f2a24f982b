"""A running estimate of how many objects the scheduler has."""

from __future__ import annotations

import sys
from time import thread_time

_BLOCKS_PER_TASK = 22


class ObjectCount:
    """Python's count of allocated blocks: 1.3 to 2 times the objects that the collector tracks.

    Counting visits every memory pool without a pause, so once that is slow the count follows the tasks.
    """

    _LONGEST_COUNT = 0.0007

    def __init__(self) -> None:
        self._blocks = 0
        self._rss = 0
        self._seconds_per_byte = 0.0
        self._tasks = 0

    def estimate(self, rss: int, tasks: int) -> int:
        if rss * self._seconds_per_byte <= self._LONGEST_COUNT:
            started = thread_time()
            self._blocks, self._tasks = sys.getallocatedblocks(), tasks
            self._seconds_per_byte = (thread_time() - started) / rss
        return max(0, self._blocks + (tasks - self._tasks) * _BLOCKS_PER_TASK)
