"""Sees tasks fail for good, whoever fails them, and sees clients cancel and close."""

from __future__ import annotations

import functools
import re
from dataclasses import replace
from itertools import islice
from typing import Any

from dask_vitals.common.settings import Settings
from dask_vitals.common.text import error_text, shorten
from dask_vitals.model import Failure, Raiser
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.built import steps_of
from dask_vitals.scheduler.core.bus import Bus, ClientClosing, ErrorFacts, KeysCancelled, TaskErred
from dask_vitals.scheduler.core.inputs import files_of, index_of
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.worker.frames import in_traceback
from dask_vitals.worker.owners import DASK

_REPR = re.compile(r"(\w{1,60})\((.*?)\)?$", re.DOTALL)
_MISSING_MODULE = re.compile(r"No module named '([\w.]{1,80})'")
# The scheduler pickles its own errors, and gives them no text.
_OWN_ERRORS = ("KilledWorker", "MemoryError", "NoValidWorkerError", "NoWorkerError")
_TRACEBACK_CHARACTERS = 20_000
_MOST_INPUTS = 2000


class Endings(Signal):
    name, provides = "endings", "why jobs did not finish"

    def __init__(self, scheduler: Any, settings: Settings, bus: Bus) -> None:
        super().__init__()
        self._scheduler, self._keeps_text, self._bus = scheduler, settings.error_text, bus

    def install(self) -> None:
        hook, scheduler, emit = self.hook, self._scheduler, self.hook.safe(self._bus.emit)
        propagate = getattr(scheduler, internals.PROPAGATE_ERRED)
        cancel, close = scheduler.stream_handlers["cancel-keys"], scheduler.stream_handlers["close-client"]

        def propagate_erred(task: Any, **said: Any) -> Any:
            emit(TaskErred(task, lambda: self._describe(task, said)))
            return propagate(task, **said)

        @functools.wraps(cancel)
        def cancel_keys(*args: Any, **kwargs: Any) -> Any:
            emit(KeysCancelled(kwargs.get("client", ""), kwargs.get("keys", ())))
            return cancel(*args, **kwargs)

        @functools.wraps(close)
        def close_client(*args: Any, **kwargs: Any) -> Any:
            emit(ClientClosing(kwargs.get("client", "")))
            return close(*args, **kwargs)

        hook.set(scheduler, internals.PROPAGATE_ERRED, propagate_erred)
        hook.put(scheduler.stream_handlers, "cancel-keys", cancel_keys)
        hook.put(scheduler.stream_handlers, "close-client", close_client)

    def describe_earlier(self, task: Any) -> ErrorFacts:
        """For a task that had failed before its job came."""
        blamed = task.exception_blame or task
        said = {name: getattr(blamed, name) for name in ("exception", "exception_text", "traceback_text")}
        return self._describe(blamed, said)

    def _describe(self, task: Any, said: dict[str, Any]) -> ErrorFacts:
        worker = self._scheduler.workers.get(said.get("worker"))
        failure = Failure(
            Raiser.TASK,
            prefix=shorten(task.prefix.name, 60),
            index=index_of(task.key),
            files=files_of(task),
            worker_limit=(worker.memory_limit or 0) if worker else 0,
        )
        if not said.get("exception_text") and type(pickled := said.get("exception")) is bytes:
            inputs = [max(0, dependency.nbytes) for dependency in islice(task.dependencies, _MOST_INPUTS)]
            failure = replace(
                failure,
                raiser=Raiser.SCHEDULER,
                exception=next((name for name in _OWN_ERRORS if name.encode() in pickled[:200]), None),
                input_bytes=sum(inputs) * len(task.dependencies) // max(1, len(inputs)),
                deaths=task.suspicious,
            )
            return ErrorFacts(failure, worker=said.get("worker"), steps=steps_of(task.run_spec))
        text = str(said.get("exception_text"))[:1000]
        named, lacked = _REPR.match(text), _MISSING_MODULE.search(text)
        frames = in_traceback((said.get("traceback_text") or "")[-_TRACEBACK_CHARACTERS:])
        failure = replace(
            failure,
            exception=named[1] if named else None,
            error_text=error_text(named[2] if named else text) if self._keeps_text else None,
            raised_in=frames["innermost"],
            module=lacked[1] if lacked else None,
            is_in_shuffle="P2P" in text[:40] and frames["innermost"] == DASK,
        )
        return ErrorFacts(failure, frames, said.get("worker"), steps_of(task.run_spec))
