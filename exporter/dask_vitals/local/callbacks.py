"""Gives each computation callbacks of its own. Dask's global ones reach only one at a time."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import dask.local

from dask_vitals.scheduler.core.hooks import Hook

Callbacks = tuple[Any, Any, Any, Any, Any]  # start, start_state, pretask, posttask, finish


class _WithOurs:
    """Not a generator, which would add a frame to the user's traceback."""

    def __init__(self, theirs: Any, ours: Callbacks) -> None:
        self._theirs, self._ours = theirs, ours

    def __enter__(self) -> tuple[Callbacks, ...]:
        return self._ours, *self._theirs.__enter__()

    def __exit__(self, *error: object) -> Any:
        return self._theirs.__exit__(*error)


def _scheduler_of(get_async: FrameType) -> tuple[str, int]:
    scope = get_async.f_locals
    if get_async.f_back is not None and get_async.f_back.f_code.co_name == "get_sync":
        return "synchronous", 1
    return "threads" if scope["dumps"] is dask.local.identity else "processes", scope["num_workers"]


def install(hook: Hook, callbacks_for: Callable[[str, int], Callbacks | None]) -> None:
    """``callbacks_for`` gets the scheduler's name and its number of threads."""
    original = dask.local.local_callbacks
    ours_for = hook.safe(lambda frame: callbacks_for(*_scheduler_of(frame)))

    def local_callbacks(*args: Any, **kwargs: Any) -> Any:
        ours, theirs = ours_for(sys._getframe(1)), original(*args, **kwargs)
        return _WithOurs(theirs, ours) if ours else theirs

    hook.put(vars(dask.local), "local_callbacks", local_callbacks)
