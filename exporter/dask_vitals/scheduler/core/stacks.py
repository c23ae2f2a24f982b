"""Looks at another thread's Python stack, and names what the event loop is doing."""

from __future__ import annotations

import inspect
import os
from types import CodeType
from typing import Any

from dask_vitals.common.text import printable
from dask_vitals.model import RUN_ON_SCHEDULER, SERIALISATION, Place
from dask_vitals.scheduler.core import internals
from dask_vitals.worker.owners import DASK, PYTHON, owner_of_file
from dask_vitals.worker.uncollected import read_stacks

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
            lines.append(printable(f"{os.path.basename(folder)}/{name}:{line} in {code.co_name}", 100))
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
