"""Counts data that is scattered, published, uploaded or raised, also when it comes in small messages."""

from __future__ import annotations

import functools
import os
import re
from itertools import islice
from time import monotonic
from typing import Any

from dask_vitals.common.text import shorten, type_name
from dask_vitals.model import Contents, ObjectSummary, Source
from dask_vitals.model.costs import LARGE_MESSAGE
from dask_vitals.scheduler.core.bus import Bus, DataSent, TaskFailed
from dask_vitals.scheduler.core.fingerprints import fingerprints
from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.scheduler.core.ledger import Ledger, Work, current_work
from dask_vitals.scheduler.core.owners import only_client, owner_of
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.core.sizes import estimate
from dask_vitals.scheduler.taps.graphs import HEAVY_BYTES
from dask_vitals.scheduler.taps.wire import ROUTES

_UUID = re.compile(r"-?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_EXCEPTION_TYPE = re.compile(r"[A-Z]\w{1,60}(?=\()")  # The start of its repr. The rest can hold data.
_MISSING_MODULE = re.compile(r"""ModuleNotFoundError\("No module named '([\w.]{1,80})'""")
_HASHED = re.compile(r"-[0-9a-f]{32}$")


class Uploads(Signal):
    name, provides = "uploads", "scattered and published data, and task errors"

    def __init__(self, scheduler: Any, ledger: Ledger, bus: Bus) -> None:
        super().__init__()
        self.error_bytes = 0
        self.errors = 0
        self._scheduler, self._ledger, self._bus = scheduler, ledger, bus

    def install(self) -> None:
        hook = self.hook
        for op in ROUTES:
            if op in self._scheduler.handlers:  # Some come from optional extensions.
                self._wrap(hook, op)
        original, erred = self._scheduler.stream_handlers["task-erred"], hook.safe(self._erred)

        @functools.wraps(original)
        def task_erred(*args: Any, **kwargs: Any) -> Any:
            erred(kwargs)
            return original(*args, **kwargs)

        hook.put(self._scheduler.stream_handlers, "task-erred", task_erred)

    def _wrap(self, hook: Hook, op: str) -> None:
        original = self._scheduler.handlers[op]
        entered, end = hook.safe(self._entered), hook.always(self._ledger.end)
        scattered, emit = hook.safe(self._scattered), hook.safe(self._bus.emit)

        @functools.wraps(original)
        def upload(*args: Any, **kwargs: Any) -> Any:
            work = entered(op, kwargs)
            if work is not None and work.source == Source.PUBLISHED_DATA:
                end(work)  # These may wait for room in a queue, which is no transfer.
                work = None
            if work is None:
                return original(*args, **kwargs)
            sent = scattered(kwargs) if op == "scatter" else None
            return until_done(work, sent, original(*args, **kwargs))

        async def until_done(work: Work, sent: DataSent | None, running: Any) -> Any:
            try:
                return await running
            finally:
                end(work)
                if sent is not None:
                    sent.seconds = monotonic() - work.started
                    emit(sent)

        hook.put(self._scheduler.handlers, op, upload)

    def _entered(self, op: str, message: dict[str, Any]) -> Work:
        source, step = ROUTES[op]
        client, data = message.get("client"), message.get("plugin" if source == Source.PLUGIN else "data")
        name = _UUID.sub("", os.path.basename(str(message.get("name") or ""))) if source == Source.PLUGIN else ""
        work, nbytes = current_work.get(), estimate(data)
        if work is None or work not in self._ledger.open:
            work = self._ledger.begin(source, step)
            work.nbytes = nbytes
        else:
            work.unpacked_bytes = nbytes if source == Source.PUBLISHED_DATA else 0
        # A plugin, or a put on a queue, names no client, but only a client can send one.
        work.source, work.subject, work.client = (
            source,
            name or None,
            client or work.client or only_client(self._scheduler),
        )
        if nbytes >= LARGE_MESSAGE and source != Source.PLUGIN:
            work.contents = Contents((_thing(op, message),))
        self._ledger.advance(work, step)
        return work

    def _scattered(self, message: dict[str, Any]) -> DataSent | None:
        data, client = message["data"], message.get("client")
        if not client or (nbytes := estimate(data)) < HEAVY_BYTES:
            return None
        frames = (frame for value in islice(data.values(), 8) for frame in getattr(value, "frames", ()))
        return DataSent(
            client, nbytes, fingerprints(frames), 0.0, True, self._ledger.sites.get((Source.SCATTER, client))
        )

    def _erred(self, message: dict[str, Any]) -> None:
        parts = ("exception", "traceback", "exception_text", "traceback_text")
        nbytes = sum(estimate(message.get(part)) for part in parts)
        self.errors += 1
        self.error_bytes += nbytes
        work = current_work.get()
        if work is None or work not in self._ledger.open:
            work = self._ledger.begin(Source.TASK_ERRORS)
            work.nbytes = nbytes
            self._ledger.end(work)
        work.source = Source.TASK_ERRORS
        if task := self._scheduler.tasks.get(message.get("key")):
            work.subject, work.client = task.prefix.name, owner_of(self._scheduler, task)
            if not task.retries:
                text = str(message.get("exception_text"))[:200]
                named, lacked = _EXCEPTION_TYPE.match(text), _MISSING_MODULE.match(text)
                failure = TaskFailed(task.prefix.name, work.client, named[0] if named else None, nbytes)
                failure.traceback, failure.worker = message.get("traceback_text") or "", message.get("worker")
                failure.module = lacked[1] if lacked else None
                self._bus.emit(failure)


def _thing(op: str, message: dict[str, Any]) -> ObjectSummary:
    """What a transfer's header and name say. Its data stays as it came, never unpickled."""
    data = message["data"]
    several = op == "scatter" or "names" in message
    key, first = next(iter(data.items())) if op == "scatter" else (None, data[0] if several else data)
    header = getattr(first, "header", None) or {}
    # Dask names what is scattered after its type.
    kind = header.get("type") or (_HASHED.sub("", key) if type(key) is str and _HASHED.search(key) else None)
    if kind is None and type(first) in (bytes, str, list, tuple, dict):
        kind = type(first).__name__
    inner = header.get("sub-header") or {}
    shape, dtype = inner.get("shape"), inner.get("dtype")
    name = message["names"][0] if "names" in message else message.get("name")
    return ObjectSummary(
        type=type_name(kind) if type(kind) is str else None,
        count=len(data) if several else 1,
        shape=tuple(map(int, shape[:8])) if shape else None,
        dtype=_dtype_name(dtype[1]) if dtype and not dtype[0] else None,
        name=None if name is None else shorten(str(name), 60),
    )


def _dtype_name(code: Any) -> str | None:
    """NumPy's ``<f8`` as ``float64``, without NumPy."""
    match = re.fullmatch(r".([fiuc])(\d+)", str(code))
    return (
        None
        if match is None
        else {"f": "float", "i": "int", "u": "uint", "c": "complex"}[match[1]] + str(int(match[2]) * 8)
    )
