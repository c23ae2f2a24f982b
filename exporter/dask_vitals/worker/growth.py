"""Divides a worker's growth among its running tasks. It only calculates, from readings that it is given."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

MiB = 2**20
_PAGE, _HUGE_PAGE = 4096, 2 * MiB
_LARGE_ALLOCATION = 8 * MiB
_BEING_FILLED = 16 * MiB
_EXPECTED_SECONDS = 1.0
_GROWING_SECONDS = 0.3


def key_id(key: Any) -> str:
    """A key can hold a secret, so a report names its task by this."""
    return hashlib.blake2b(ascii(key).encode(), digest_size=8).hexdigest()


class RunningTask:
    # Class-level defaults keep creating one cheap, which happens for every task.
    held = 0.0  # What it has added to the worker so far.
    peak = 0.0
    recent = 0.0  # Its growth since the last large allocation.
    worker_peak = 0
    worker_ceiling = 0  # What its worker cannot have passed, whatever the samples missed.
    grew_at = 0.0
    ended = 0.0  # Not set for a brief one.
    is_estimated = False  # Another task grew beside it, or its peak was not seen.
    faults: int | None = None
    located = 0.0  # What it held when its growth was last put down to a line.
    seen = 0.0  # What it held when its stack was last read.
    places: tuple[tuple[float, dict[str, Any]], ...] = ()  # With the growth at each. The latest is last.
    partition: tuple[int, int] | None = None
    inputs = 0  # The bytes that the first step which it was found in was called with.
    step: str | None = None  # The name of the step that it was last found in.

    def __init__(self, key: Any, thread: int, started: float) -> None:
        self.key, self.thread, self.started = key, thread, started

    def is_growing(self, now: float) -> bool:
        return now - self.grew_at < _GROWING_SECONDS

    def found_at(self, place: dict[str, Any], touched: bool, moved: bool, step: float, now: float) -> None:
        """Just after it was found there, it may have ``touched`` new pages, and ``moved`` to another line.

        A task that is filling memory does the first alone. One that filled much while it held the GIL is found as
        that call ends, and goes on. Any other is between two allocations, so its growth waits for a better look.
        """
        grown, leapt, self.seen = self.held - self.located, self.held - self.seen > 5 * step, self.held
        is_at_it = (touched and not moved) or (leapt and (touched or moved))
        if grown > 0:
            self.was_at(place, grown if is_at_it else grown / 1000)
        if is_at_it or grown <= 0 or not self.is_growing(now):
            self.located = self.held

    def was_at(self, place: dict[str, Any], grown: float) -> None:
        before = sum(nbytes for nbytes, known in self.places if known == place)
        self.places = (*[entry for entry in self.places if entry[1] != place][-8:], (before + grown, place))

    def place(self) -> dict[str, Any] | None:
        """Where it last grew. The last sample of an allocation often finds it on the next line already."""
        least = sum(nbytes for nbytes, _ in self.places) / 8
        return next((place for nbytes, place in reversed(self.places) if nbytes >= least), None)


class Expected:
    """Memory that Dask's own figures say is about to come or go. It is no task's doing."""

    def __init__(self) -> None:
        self.nbytes, self._until = 0.0, 0.0

    def add(self, nbytes: float, now: float) -> None:
        if nbytes > 0:
            self.nbytes, self._until = self.nbytes + nbytes, now + _EXPECTED_SECONDS
        elif now > self._until:  # Dask's estimate was too high.
            self.nbytes = 0.0

    def absorb(self, nbytes: float) -> float:
        taken = min(self.nbytes, max(0.0, nbytes))
        self.nbytes -= taken
        return taken


class Untouched:
    """The rest of the latest large allocation. It shows what a task wanted before it was killed."""

    def __init__(self) -> None:
        self._size = self._rest = 0.0

    def update(self, allocated: float, grown: float, several: bool) -> bool:
        """Return whether there is a new one. With ``several`` tasks, each may have its own."""
        if is_new := min(allocated, allocated - grown) > _LARGE_ALLOCATION:
            self._size = (self._size if several and self._rest else 0) + max(allocated, allocated - grown)
            self._rest = (self._rest if several else 0) + allocated - grown
        else:
            self._rest = max(0.0, self._rest + min(0.0, allocated - grown))
        return is_new

    @property
    def nbytes(self) -> float:
        """Programs also reserve space that they never use, so it counts only once it is being filled."""
        return self._rest if self._size - self._rest >= _BEING_FILLED else 0.0


def shares(grown: float, faults: Sequence[int | None]) -> list[float]:
    """By each thread's page faults. One fault may bring a small page or a huge one."""
    counts = [count or 0 for count in faults]
    if (small := sum(counts) * _PAGE) >= grown:
        return [grown * count / sum(counts) for count in counts]
    least = (grown - small) / _HUGE_PAGE / len(counts) / 2
    takers = [count is None or count >= least for count in faults]
    takers = takers if any(takers) else [True] * len(counts)
    each = (grown - small) / sum(takers)
    return [count * _PAGE + (each if takes else 0) for count, takes in zip(counts, takers, strict=True)]


def release(tasks: Sequence[RunningTask], freed: float, ending: RunningTask | None) -> None:
    """A task frees its memory as it ends. Otherwise nothing shows which one did."""
    if ending is not None:
        taken = min(freed, ending.held)
        ending.held, freed = ending.held - taken, freed - taken
    if total := sum(task.held for task in tasks):
        for task in tasks:
            task.held *= max(0.0, 1 - freed / total)
