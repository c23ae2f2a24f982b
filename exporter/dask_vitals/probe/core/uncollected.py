"""Does one piece of work with the collector off, and leaves the collector as the user had it."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, TypeVar, cast

Result = TypeVar("Result")
_NEVER: Any = object()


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
