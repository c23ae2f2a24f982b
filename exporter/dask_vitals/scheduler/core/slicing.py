"""Walks the scheduler's large tables a slice at a time, so that no walk holds the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import TypeVar

from dask_vitals.scheduler.core.hooks import Hook

Item = TypeVar("Item")
Walk = Iterator[None]  # Yields wherever it may be interrupted.

_SLICE_SECONDS = 0.0005
_REST_SECONDS = 0.005
_LARGEST_SHARE = 0.002  # Of the loop's time, for each walk.
_MOST_STRETCH = 10  # Of its period. Waiting for the GIL can make a cheap walk look dear.


def batches(items: Sequence[Item], size: int = 50) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


@dataclass
class PeriodicWalk:
    hook: Hook
    walk: Callable[[], Walk]
    period: float
    due: float = 0.0


class Walks:
    def __init__(self) -> None:
        self._all: list[PeriodicWalk] = []
        self._running = self._stopped = False

    def add(self, hook: Hook, walk: Callable[[], Walk], period: float) -> None:
        self._all.append(PeriodicWalk(hook, walk, period))

    def stop(self) -> None:
        self._stopped = True

    def start_due(self, now: float) -> None:
        if not self._running:
            self._running = True
            self._advance(self._walk_all([s for s in self._all if s.due <= now and s.hook.active]))

    def _walk_all(self, due: list[PeriodicWalk]) -> Walk:
        for periodic in due:
            cost, resumed = 0.0, monotonic()
            try:
                for _ in periodic.walk():
                    cost += monotonic() - resumed
                    yield
                    resumed = monotonic()
                    if not periodic.hook.active:
                        break
            except Exception as error:
                periodic.hook.fail(error)
            affordable = (cost + monotonic() - resumed) / _LARGEST_SHARE
            periodic.due = monotonic() + max(periodic.period, min(affordable, periodic.period * _MOST_STRETCH))

    def _advance(self, walk: Walk) -> None:
        deadline = monotonic() + _SLICE_SECONDS
        if self._stopped:
            return
        for _ in walk:
            if monotonic() > deadline:
                asyncio.get_running_loop().call_later(_REST_SECONDS, self._advance, walk)
                return
        self._running = False
