"""Reads from a task's stack which line it is on, which step of a fused task that is, and whether it takes a lock."""

from __future__ import annotations

import dis
import re
from collections.abc import Container
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

from . import frames, internals, sizes
from .uncollected import next_uncollected, read_stacks

_TOKEN = re.compile(r"[0-9a-f]{16}|[0-9a-f]{8}-[0-9a-f]{4}-")
_AXES = re.compile(r"(?<=[0-9a-f]{32})_.*")  # What Dask appends when it fuses the steps of an array.
_LOCKING_FRAMES = 8
_LOCK_FILES = ("lock.py", "locks.py", "semaphore.py", "threading.py", "utils.py")


class Position(NamedTuple):
    own: tuple[frames.Frame, ...]
    call: str | None
    step: tuple[Any, ...] | None  # Its name and its index. None if Dask did not name it after its inputs.
    at_a_lock: bool
    is_waiting: bool  # For an event or a condition.
    inputs: int  # The bytes that its step was called with.


def of_threads(threads: Container[int]) -> dict[int, Position]:
    found = {}
    for thread, stack in read_stacks(_read, threads).items():
        stack.reverse()
        place, keys = frames.summarise(entry[0] for entry in stack), [entry[1] for entry in stack if entry[1]]
        in_a_lock = any(
            function in ("acquire", "__enter__") and file.endswith(_LOCK_FILES)
            for (file, _, function), *_ in stack[:_LOCKING_FRAMES]
        )
        waits = stack[0][0][2] == "wait" and stack[0][0][0].endswith("threading.py")
        inputs = next((entry[4] for entry in stack if entry[2] is internals.RUNS_A_STEP), 0)
        at_a_lock = in_a_lock or _locks(*stack[0][2:4])
        found[thread] = Position(tuple(place["own"]), place["call"], step_of(keys), at_a_lock, waits, inputs)
    return found


def _read(frame: FrameType) -> tuple[frames.Frame, Any, CodeType, int, int]:
    key, inputs = None, 0
    if frame.f_code is internals.RUNS_A_STEP:
        # As with ``f_back``, a collection in the midst of this could free the frame.
        scope = next_uncollected(map(getattr, [frame], ["f_locals"]))
        key = getattr(scope.get("self"), "key", None)
        arguments = scope.get(internals.STEP_ARGUMENTS) or (None,)
        if type(arguments[0]) is not dict:  # That would be the steps of a fused task, between two of them.
            inputs = sizes.of_arguments(arguments)
    return frames.read(frame), key, frame.f_code, frame.f_lasti, inputs


def step_of(keys: list[Any]) -> tuple[Any, ...] | None:
    """The innermost comes first. A step of an array's task has no index of its own, and takes that of the task."""
    for number, key in enumerate(keys):
        name = key[0] if type(key) is tuple else key
        if type(name) is str and _TOKEN.search(name):
            return _AXES.sub("", name), *next((outer[1:] for outer in keys[number:] if type(outer) is tuple), ())
    return None


@lru_cache(256)
def _locks(code: CodeType, at: int) -> bool:
    """A lock that is written in C has no frame, so go by whether the thread enters a ``with`` or an ``acquire``."""
    last = [step for step in dis.get_instructions(code) if step.offset <= at][-5:]
    if last and last[-1].opname in ("SETUP_WITH", "BEFORE_WITH"):
        return True
    loaded = {word for step in last if step.opname.startswith("LOAD") for word in step.argrepr.split()}
    return not loaded.isdisjoint(("acquire", "__enter__"))
