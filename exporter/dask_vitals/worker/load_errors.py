"""Tells the scheduler of a task that could not be unpickled. Dask closes the worker over it, and gives no reason."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import re
from time import monotonic
from typing import Any

from . import NAME, internals

_RECENT_SECONDS = 5.0
_SENDING_SECONDS = 2.0
_LACKED_NAME = re.compile(r"(?:attribute|name) '([\w.]{1,80})'.*?(?:<module|from) '([\w.]{1,80})'")


def describe(error: BaseException) -> dict[str, str | None]:
    """Only names, since an exception's text can hold data."""
    module, name = error.name if isinstance(error, ImportError) else None, None
    if isinstance(error, ImportError | AttributeError) and (match := _LACKED_NAME.search(str(error)[:1000])):
        name, module = match.groups()
    return {"exception": type(error).__name__, "module": module, "name": name}


class LoadErrorListener:
    def __init__(self) -> None:
        self._latest: tuple[float, dict[str, str | None]] | None = None
        # A new list, since another thread may be going through the old one.
        internals.UNPICKLING_LOG.filters = [*internals.UNPICKLING_LOG.filters, self._hear]

    def _hear(self, record: logging.LogRecord) -> bool:
        with contextlib.suppress(Exception):
            if record.exc_info and record.exc_info[1] and record.msg == internals.UNPICKLING_FAILED:
                self._latest = monotonic(), describe(record.exc_info[1])
        return True

    def remove(self) -> None:
        internals.UNPICKLING_LOG.filters = [other for other in internals.UNPICKLING_LOG.filters if other != self._hear]

    async def tell(self, worker: Any) -> None:
        """Its stream to the scheduler is closed by now, so this takes a connection of its own."""
        if self._latest and monotonic() - self._latest[0] < _RECENT_SECONDS and worker.status.name == "closing":
            event = {"action": "could-not-load", "worker": worker.address, **self._latest[1]}
            with contextlib.suppress(Exception):
                await asyncio.wait_for(worker.scheduler.log_event(topic=NAME, msg=event), _SENDING_SECONDS)
