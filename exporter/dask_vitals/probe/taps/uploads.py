"""Counts data that is scattered, published or raised, also when it comes in small messages."""

from __future__ import annotations

import functools
from typing import Any

from dask_vitals.model import Source
from dask_vitals.probe.core.hooks import Hook
from dask_vitals.probe.core.ledger import Ledger, Work, current_work
from dask_vitals.probe.core.signal import Signal
from dask_vitals.probe.core.sizes import estimate
from dask_vitals.probe.taps.wire import ROUTES


class Uploads(Signal):
    name, provides = "uploads", "scattered and published data, and task errors"

    def __init__(self, scheduler: Any, ledger: Ledger) -> None:
        super().__init__()
        self.error_bytes = 0
        self.errors = 0
        self.failed_tasks = 0  # Not those that will be tried again.
        self.last_error: tuple[str | None, str | None] = None, None  # prefix, client
        self._scheduler = scheduler
        self._ledger = ledger

    def install(self) -> None:
        hook = self.hook
        for op in ("scatter", "publish_put", "queue_put", "variable_set"):
            if op in self._scheduler.handlers:  # The last three come from optional extensions.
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

        @functools.wraps(original)
        def upload(*args: Any, **kwargs: Any) -> Any:
            work = entered(op, kwargs.get("client"), kwargs.get("data"))
            if work is not None and op != "scatter":
                end(work)  # These may wait for room in a queue, which is no transfer.
                work = None
            if work is None:
                return original(*args, **kwargs)
            return until_done(work, original(*args, **kwargs))

        async def until_done(work: Work, running: Any) -> Any:
            try:
                return await running
            finally:
                end(work)

        hook.put(self._scheduler.handlers, op, upload)

    def _entered(self, op: str, client: str | None, data: Any) -> Work:
        source, step = ROUTES[op]
        work, nbytes = current_work.get(), estimate(data)
        if work is None or work not in self._ledger.open:
            work = self._ledger.begin(source, step)
            work.nbytes = nbytes
        else:
            work.unpacked_bytes = nbytes if source == Source.PUBLISHED_DATA else 0
        connected = self._scheduler.client_comms
        if client is None and len(connected) == 1:
            (client,) = connected  # A put on a queue names no client, but only a client can send one.
        work.source, work.subject, work.client = source, None, client or work.client
        self._ledger.advance(work, step)
        return work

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
            self.failed_tasks += not task.retries
            work.subject = task.prefix.name
            if len(task.who_wants or ()) == 1:
                work.client = next(iter(task.who_wants)).client_key
        self.last_error = work.subject, work.client
