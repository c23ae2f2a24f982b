"""Presents this process to the workers' probe as a worker, and runs each local task past it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from threading import get_ident
from time import monotonic, thread_time
from types import SimpleNamespace
from typing import Any, NamedTuple

import dask.local
import distributed.worker

from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.worker import NAME
from dask_vitals.worker.plugin import WorkerProbe

_BRIEF_SECONDS = 0.0001  # A shorter task's result is not measured.
_BRIEF_IN_A_ROW = 64  # After so many, one brief task stands for several.
_STANDS_FOR = 16


class EndedTask(NamedTuple):
    key: Any
    started: float
    seconds: float
    cpu: float | None = None
    nbytes: int = 0
    failed: bool = False
    stands_for: int = 1


class LocalWorker:
    """Its attributes are those of a worker that ``worker/internals.py`` reads."""

    def __init__(self, limit: int, on_short_memory: Callable[[], object], hook: Hook) -> None:
        self.ended: deque[EndedTask] = deque()
        self.is_wanted = False
        self.active_threads: dict[int, Any] = {}
        self.active_threads_lock = None  # Nothing iterates over those.
        self.memory_manager = SimpleNamespace(memory_limit=limit)
        # It is "not running", since it has no event loop to sample.
        self.state = SimpleNamespace(nbytes=0, transfer_incoming_bytes=0, nthreads=0, running=False, executing=True)
        self.data = self.plugins = self.metrics = dict[str, Any]()
        self.nanny, self.contact_address, self.transfer_outgoing_bytes = None, "", 0
        self.log_event = lambda topic, event: on_short_memory()
        self._probe = WorkerProbe(self, leaves_last_words=False)
        hook.on_removal(self._probe.remove)
        hook.put(vars(dask.local), "execute_task", self._measured(dask.local.execute_task))

    def _measured(self, original: Callable[..., Any]) -> Callable[..., Any]:
        running, on_edge, note, brief = self.active_threads, self._probe.on_task_edge, self.ended.append, 0

        def execute_task(key: Any, *args: Any) -> Any:
            nonlocal brief
            if not self.is_wanted or (thread := get_ident()) in running:  # A task may compute too.
                return original(key, *args)
            running[thread] = key
            on_edge()
            is_in_a_row = brief >= _BRIEF_IN_A_ROW
            cpu, started = None if is_in_a_row else thread_time(), monotonic()
            try:
                outcome = original(key, *args)
                seconds, failed = monotonic() - started, outcome[2]
                if seconds > _BRIEF_SECONDS or failed:
                    brief = 0
                    nbytes = distributed.worker.sizeof(outcome[1][0]) if type(outcome[1]) is tuple and not failed else 0
                    note(EndedTask(key, started, seconds, cpu and thread_time() - cpu, nbytes, failed))
                elif (brief := brief + 1) % _STANDS_FOR == 0 or not is_in_a_row:
                    note(EndedTask(key, started, seconds, seconds, 0, False, _STANDS_FOR if is_in_a_row else 1))
                return outcome
            finally:
                del running[thread]
                on_edge()

        return execute_task

    def heartbeat(self) -> dict[str, Any]:
        report: dict[str, Any] = self.metrics[NAME](self)
        return report


class PoolTimer:
    """Times tasks that other processes run. Dask hands those out in batches, so all that are out share the pool."""

    def __init__(self, processes: int) -> None:
        self._processes, self._out = processes, dict[Any, tuple[float, float]]()
        self._looked, self._each = monotonic(), 0.0  # The seconds that a task would have had by now.

    def _look(self) -> None:
        then, self._looked = self._looked, monotonic()
        self._each += (self._looked - then) * self._processes / max(self._processes, len(self._out))

    def start(self, key: Any) -> None:
        self._look()
        self._out[key] = self._looked, self._each

    def end(self, key: Any) -> EndedTask:
        self._look()
        started, before = self._out.pop(key)
        return EndedTask(key, started, self._each - before)
