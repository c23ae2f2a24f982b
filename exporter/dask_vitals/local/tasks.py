"""Presents this process to the workers' probe as a worker, and runs each local task past it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from threading import get_ident
from time import monotonic, thread_time
from types import SimpleNamespace
from typing import Any

import dask.local
import distributed.worker

from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.worker import NAME
from dask_vitals.worker.plugin import WorkerProbe

_BRIEF_SECONDS = 0.0001  # A shorter task's result is not measured.


class LocalWorker:
    """Its attributes are those of a worker that ``worker/internals.py`` reads."""

    def __init__(self, limit: int, on_short_memory: Callable[[dict[str, Any]], None], hook: Hook) -> None:
        self.ended: deque[tuple[Any, float, float, int, bool]] = deque()  # key, seconds, CPU, bytes, whether it failed
        self.is_wanted = False
        self.active_threads: dict[int, Any] = {}
        self.active_threads_lock: Any = threading.Lock()
        self.memory_manager = SimpleNamespace(memory_limit=limit)
        # It is "not running", since it has no event loop to sample.
        self.state = SimpleNamespace(nbytes=0, transfer_incoming_bytes=0, nthreads=0, running=False, executing=True)
        self.data = self.plugins = self.metrics = dict[str, Any]()
        self.nanny, self.contact_address, self.transfer_outgoing_bytes = None, "", 0
        self.log_event = lambda topic, event: on_short_memory(event["report"])
        self._probe = WorkerProbe(self, leaves_last_words=False)
        hook.on_removal(self._probe.remove)
        hook.put(vars(dask.local), "execute_task", self._measured(dask.local.execute_task))

    def _measured(self, original: Callable[..., Any]) -> Callable[..., Any]:
        running, lock, note = self.active_threads, self.active_threads_lock, self.ended.append

        def execute_task(key: Any, *args: Any) -> Any:
            if not self.is_wanted or (thread := get_ident()) in running:  # A task may compute too.
                return original(key, *args)
            with lock:
                running[thread] = key
            started, cpu = monotonic(), thread_time()
            try:
                outcome = original(key, *args)
                seconds, (_, result, failed) = monotonic() - started, outcome
                is_measured = seconds > _BRIEF_SECONDS and not failed and type(result) is tuple
                note(
                    (
                        key,
                        seconds,
                        thread_time() - cpu,
                        distributed.worker.sizeof(result[0]) if is_measured else 0,
                        failed,
                    )
                )
                return outcome
            finally:
                with lock:
                    del running[thread]

        return execute_task

    def heartbeat(self) -> dict[str, Any]:
        report: dict[str, Any] = self.metrics[NAME](self)
        return report
