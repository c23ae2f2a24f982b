"""Answers those who follow this scheduler over Dask's own connection, and hands them the recording in small steps."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import math
from time import monotonic
from typing import Any

from dask_vitals.common.recording import steps
from dask_vitals.model import READ_HANDLER, Run
from dask_vitals.scheduler.core.ledger import Ledger
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.core.threads import off_the_loop
from dask_vitals.scheduler.core.writer_thread import WriterThread

_WAIT_SECONDS, _LOOK_SECONDS = 0.5, 0.05
_FAREWELL_SECONDS = 0.3
_PRESENT_SECONDS = 5.0


class Readers(Signal):
    name, provides = "readers", "to a copy of the recording on another machine"

    def __init__(self, scheduler: Any, run: Run, writer_thread: WriterThread, ledger: Ledger) -> None:
        super().__init__()
        self._scheduler, self._run, self._writer_thread, self._ledger = scheduler, run, writer_thread, ledger
        self._asked, self._closing = -math.inf, False

    def install(self) -> None:
        scheduler = self._scheduler
        self.hook.set(scheduler, "close", self._after_a_farewell(scheduler.close))
        self.hook.put(scheduler.handlers, "terminate", self._after_a_farewell(scheduler.handlers["terminate"]))
        scheduler.handlers[READ_HANDLER] = self._read
        self.hook.on_removal(lambda: scheduler.handlers.pop(READ_HANDLER, None))

    def _after_a_farewell(self, original: Any) -> Any:
        """A reader that only lost its connection would report a death."""

        @functools.wraps(original)
        async def close(*args: Any, **kwargs: Any) -> Any:
            if not self._closing and monotonic() - self._asked < _PRESENT_SECONDS:
                self._closing = True
                await asyncio.sleep(_FAREWELL_SECONDS)
            return await original(*args, **kwargs)

        return close

    async def _read(self, cursor: dict[str, int] | None = None, wait: bool = True) -> dict[str, Any]:
        """It waits a little, but less while a transfer is under way, since that may be the last thing to happen."""
        self._asked = started = monotonic()
        while wait and not self._closing and monotonic() - started < _WAIT_SECONDS:
            await asyncio.sleep(_LOOK_SECONDS)
            if cursor is not None and any(work.notable for work in self._ledger.open.copy()):
                break
        cells, has_more = ([], False) if cursor is None else await off_the_loop(lambda: self._cells(cursor))
        self._asked = monotonic()
        return {"run": self._run.id, "cells": cells, "more": has_more, "closing": self._closing}

    def _cells(self, cursor: dict[str, int]) -> tuple[list[steps.Cell], bool]:
        with self.hook.guarded(), contextlib.suppress(OSError):
            if writer := self._writer_thread.writer:
                return steps.after(writer.path, writer.written(), cursor)
        return [], False
