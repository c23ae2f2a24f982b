"""Looks at another thread's Python stack, and names what the event loop is doing."""

from __future__ import annotations

import inspect
import os
from itertools import dropwhile
from time import monotonic
from types import CodeType, FrameType
from typing import Any

from dask_vitals.common.host import process
from dask_vitals.common.text import printable
from dask_vitals.model import RUN_ON_SCHEDULER, SERIALISATION, MiB, Place
from dask_vitals.scheduler.core import internals
from dask_vitals.worker.owners import DASK, PYTHON, owner_of_file
from dask_vitals.worker.uncollected import next_uncollected, read_stacks

Stack = list[tuple[CodeType, int]]  # Outermost first, with line numbers.

_DASHBOARD_PATHS = tuple(
    path.replace("/", os.sep)
    for path in ("/bokeh/", "/distributed/dashboard/", "/distributed/http/", "/tornado/web.py")
)
_PROBE_FOLDER = os.path.dirname(os.path.dirname(__file__))
_PROTOCOL_PATH = os.path.join("distributed", "protocol", "")
_DISTRIBUTED = os.path.dirname(internals.FILE)
_CALLERS_OF_OTHERS_CODE = ("_transition", "publish", "update_graph", internals.CREATE_TASK_STATES)
# These handlers last as long as their connection, so they say nothing.
_CONNECTIONS = ("register-client", "register-worker", "connection_stream")


def stacks() -> dict[int, Stack]:
    """Every thread's stack. Only code objects are kept: a frame would keep its locals alive."""
    return read_stacks(lambda frame: (frame.f_code, frame.f_lineno or 0))


def describe(stack: Stack, most: int = 12) -> tuple[str, ...]:
    lines = []
    for code, line in stack:
        folder, name = os.path.split(code.co_filename)
        if not folder.startswith(_PROBE_FOLDER):
            lines.append(printable(f"{os.path.join(os.path.basename(folder), name)}:{line} in {code.co_name}", 100))
    return tuple(lines[-most:])


def foreign_function(stack: Stack) -> str | None:
    """The outermost function that is not Python's or Dask's, such as a plugin's."""
    inside = False
    for code, _ in stack:
        name = code.co_filename
        if inside and owner_of_file(name) not in (DASK, PYTHON):
            return printable(code.co_name)
        inside |= name.startswith(_DISTRIBUTED) and code.co_name in _CALLERS_OF_OTHERS_CODE
    return None


class Places:
    def __init__(self, scheduler: Any) -> None:
        self._ops: dict[CodeType, str] = {}
        for op, handler in (*scheduler.handlers.items(), *scheduler.stream_handlers.items()):
            code = getattr(inspect.unwrap(handler), "__code__", None)
            if code is not None and op not in _CONNECTIONS:
                self._ops[code] = op
        # The handler only returns this coroutine, so it is never on the stack itself.
        self._ops[internals.run_function_code()] = RUN_ON_SCHEDULER

    def of(self, stack: Stack) -> tuple[str, str | None]:
        """The place and its subject: which handler, for instance."""
        if any(code.co_filename.startswith("<frozen importlib") for code, _ in stack):
            return Place.IMPORTS, None
        for code, _ in stack:
            if op := self._ops.get(code):
                return (Place.GRAPH_BUILD, None) if op == "update-graph" else (Place.HANDLER, op)
            if any(path in code.co_filename for path in _DASHBOARD_PATHS):
                return Place.DASHBOARD, None
        if any(_PROTOCOL_PATH in code.co_filename for code, _ in stack):
            return Place.HANDLER, SERIALISATION
        return Place.UNKNOWN, None


class ThreadProgress:
    """Tells whether a thread gets on with its work, from one look to the next."""

    def __init__(self, thread: int) -> None:
        self.thread, self.mark, self.cpu = thread, 0, 0.0
        self.stack: Stack = []
        self._clock = process.thread_clock(thread)
        self._looked, self._used = monotonic(), process.thread_seconds(self._clock)
        self._state: object = None
        self._rss = 0

    def look(self, rss: int) -> None:
        """Dask's own code gets on while it computes. Anyone else's may poll or spin, so its variables must change."""
        frames = read_stacks(_with_variables, {self.thread}).get(self.thread, [])
        self.stack = [(code, line) for code, line, _ in frames]
        now, used = monotonic(), process.thread_seconds(self._clock)
        # The frames that called Dask stand still anyway.
        inside = dropwhile(lambda frame: owner_of_file(frame[0].co_filename) != DASK, frames)
        foreign = [(code, variables) for code, _, variables in inside if variables is not None]
        state = foreign or (used if used is not None else now)
        if used is not None and self._used is not None:
            self.cpu = round((used - self._used) / max(now - self._looked, 1e-3), 2)
        if state != self._state or (used != self._used and rss > self._rss + MiB):
            self.mark, self._rss = self.mark + 1, rss
        self._state, self._looked, self._used = state, now, used

    def function(self) -> tuple[str | None, str | None]:
        """The innermost that is not Dask's or Python's, and its line."""
        inside = dropwhile(lambda frame: owner_of_file(frame[0].co_filename) != DASK, self.stack)
        for code, line in reversed(list(inside)):
            if owner_of_file(code.co_filename) not in (DASK, PYTHON):
                file = os.path.basename(code.co_filename)
                return printable(code.co_name), None if file.startswith("<") else printable(f"{file}:{line}")
        return None, None


def _with_variables(frame: FrameType) -> tuple[CodeType, int, object]:
    """Only what tells its variables from those at another look."""
    code, variables = frame.f_code, None
    if code.co_flags & inspect.CO_OPTIMIZED and owner_of_file(code.co_filename) not in (DASK, PYTHON):
        values = list(next_uncollected(map(getattr, [frame], ["f_locals"])).values())
        variables = tuple(
            value if type(value) in (int, float) else hash(value) if type(value) is str else id(value)
            for value in values
        )
    return code, frame.f_lineno or 0, variables
