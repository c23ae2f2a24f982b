"""Frees what ``dask.order`` leaves behind, for GC relief.

Its working tables, some 750 bytes a task, hang from a nested function that calls itself. That cycle would
stay frozen for the graph's whole life, and freeing it would be by far the longest part of the next thaw.
"""

from __future__ import annotations

import contextlib
import sys
from types import FrameType, FunctionType

from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.stacks import stacks


class Leftovers:
    def __init__(self) -> None:
        self._frame: FrameType | None = None

    def notice(self) -> None:
        """Call from a GC callback. If this thread is ordering a graph, remember that call."""
        frame: FrameType | None = sys._getframe(1)
        while self._frame is None and frame is not None:
            if frame.f_code is internals.order_code():
                self._frame = frame
            frame = frame.f_back

    def free(self) -> None:
        """Break the cycle, unless a graph is still being ordered."""
        frame = self._frame
        if frame is None or any(code is frame.f_code for stack in stacks().values() for code, _ in stack):
            return
        self._frame = None
        functions = [value for value in frame.f_locals.values() if isinstance(value, FunctionType)]
        for function in functions:
            if not function.__qualname__.startswith("order."):
                continue
            for cell in function.__closure__ or ():
                with contextlib.suppress(ValueError):
                    if cell.cell_contents is function:
                        del cell.cell_contents
