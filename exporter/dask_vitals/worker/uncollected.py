"""Does one piece of work with the collector off, and leaves the collector as the user had it."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Container, Iterator
from itertools import accumulate, chain, islice, repeat, takewhile
from types import FrameType
from typing import Any, TypeVar, cast

Result = TypeVar("Result")
_NEVER: Any = object()
# Reading a stack holds the GIL, so its cost must not grow with a deep recursion.
_MOST_WALKED, _READ_AT_EACH_END = 1000, 64


def calls(function: Callable[[], Result]) -> Iterator[Result]:
    return iter(function, _NEVER)


def next_uncollected(work: Iterator[Result]) -> Result:
    """``work`` must be made of C functions.

    Looking, switching off, working and restoring are one chain of C calls. No other thread can run inside it,
    so a ``gc.disable()`` or ``gc.enable()`` of the user's is never undone.
    """
    restorers = {True: calls(gc.enable), False: calls(gc.disable)}
    steps: list[Any] = [calls(gc.disable), work]
    look = map(steps.append, map(restorers.get, islice(calls(gc.isenabled), 1)))
    try:
        results: list[Any] = list(chain(look, map(next, steps)))
    except BaseException:
        for restorer in steps[2:]:
            next(restorer)
        raise
    return cast(Result, results[2])


def read_stacks(read: Callable[[FrameType], Result], threads: Container[int] | None = None) -> dict[int, list[Result]]:
    """Each thread's frames, outermost first. The middle of a deep stack is left out.

    On Python 3.11, making a frame's object can start a collection, whose callbacks let its thread run on. That
    deadlocks ``_current_frames``, and leaves ``f_back`` with a frame that has been freed, which crashes the process.
    """
    risky = sys.version_info[:2] == (3, 11)
    innermost = next_uncollected(calls(sys._current_frames)) if risky else sys._current_frames()
    try:
        found = {}
        for thread in [thread for thread in innermost if threads is None or thread in threads]:
            outwards: Any = chain([innermost.pop(thread)], repeat("f_back"))
            walk = map(list, [islice(takewhile(bool, accumulate(outwards, getattr)), _MOST_WALKED)])
            stack: list[Any] = next_uncollected(walk) if risky else next(walk)
            del stack[_READ_AT_EACH_END:-_READ_AT_EACH_END]
            found[thread] = [*map(read, reversed(stack))]
        return found
    finally:
        outwards = walk = stack = None  # type: ignore[assignment]
        innermost.clear()  # These hold this very frame, which would make a cycle.
