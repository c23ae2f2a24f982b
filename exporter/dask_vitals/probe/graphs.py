"""Follows a graph submission through its steps."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import distributed.scheduler

from dask_vitals.probe.hooks import Hook
from dask_vitals.probe.ledger import Ledger, Work, current_work
from dask_vitals.probe.sizes import frame_bytes
from dask_vitals.probe.wire import LARGE_MESSAGE


class _OffloadPatch:
    """``offload`` is a module global, so all probes in a process share one wrapper around it."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[Any, dict[str, Any]], object]] = []
        self._patch = Hook("offload", "")

    def add(self, listener: Callable[[Any, dict[str, Any]], object]) -> None:
        if not self.listeners:
            original = distributed.scheduler.offload

            def offload(function: Any, /, *args: Any, **kwargs: Any) -> Any:
                for listener in self.listeners:
                    listener(function, kwargs)
                return original(function, *args, **kwargs)

            self._patch.put(vars(distributed.scheduler), "offload", offload)
        self.listeners.append(listener)

    def discard(self, listener: Callable[[Any, dict[str, Any]], object]) -> None:
        self.listeners.remove(listener)
        if not self.listeners:
            self._patch.remove()


_offload = _OffloadPatch()


class Graphs:
    def __init__(self, scheduler: Any, ledger: Ledger) -> None:
        self.count = 0
        self.tasks = 0
        self.last_bytes = 0
        self.last_tasks = 0
        self._scheduler = scheduler
        self._ledger = ledger
        self._rss_at_entry = 0
        # Tasks from earlier graphs of the same message: a client sends its graphs in batches.
        self._earlier_tasks: dict[Work, int] = {}

    def install(self, hook: Hook) -> None:
        original = self._scheduler.stream_handlers["update-graph"]
        entered, left = hook.safe(self._entered), self._left

        @functools.wraps(original)
        async def update_graph(*args: Any, **kwargs: Any) -> Any:
            state = entered(kwargs)
            try:
                running = original(*args, **kwargs)
                del args, kwargs  # Or the payload would live as long as this frame.
                return await running
            finally:
                if state is not None:
                    try:
                        left(*state)
                    except Exception as error:
                        hook.fail(error)

        hook.put(self._scheduler.stream_handlers, "update-graph", update_graph)

    def install_steps(self, hook: Hook) -> None:
        original = self._scheduler._create_taskstate_from_graph
        creating, offloading = hook.safe(self._creating), hook.safe(self._offloading)

        def create_task_states(*args: Any, **kwargs: Any) -> Any:
            creating(kwargs)
            return original(*args, **kwargs)

        hook.put(vars(self._scheduler), "_create_taskstate_from_graph", create_task_states)
        _offload.add(offloading)
        hook.on_removal(lambda: _offload.discard(offloading))

    def _entered(self, message: dict[str, Any]) -> tuple[Work, bool]:
        nbytes = frame_bytes(message["expr_ser"].frames if "expr_ser" in message else message["graph_frames"])
        work = current_work.get()
        if work is not None and work in self._ledger.open:
            seen_on_wire = True
            work.source, work.subject, work.client = "graph", None, message["client"]
            self._ledger.advance(work, "deserialize")
        else:
            seen_on_wire = False
            work = self._ledger.begin("graph", "deserialize", message["client"])
            work.nbytes = nbytes
            current_work.set(work)
            if work.notable:
                self._ledger.mark(work)
        self._earlier_tasks[work] = work.tasks or 0
        self._rss_at_entry = self._ledger.rss() if nbytes >= LARGE_MESSAGE else 0
        self.count += 1
        self.last_bytes = nbytes
        return work, seen_on_wire

    def _offloading(self, function: Any, arguments: dict[str, Any]) -> None:
        work = current_work.get()
        if work is None or work not in self._earlier_tasks:
            return
        if work.step == "deserialize":
            if self._rss_at_entry:
                work.unpacked_bytes += max(0, self._ledger.rss() - self._rss_at_entry)
            self._ledger.advance(work, "materialize")
        elif "dsk" in arguments:
            work.tasks = self._earlier_tasks[work] + len(arguments["dsk"])
            self._ledger.advance(work, "order")

    def _creating(self, arguments: dict[str, Any]) -> None:
        work = current_work.get()
        if work is not None and work in self._earlier_tasks:
            self.last_tasks = len(arguments["dsk"])
            self.tasks += self.last_tasks
            work.tasks = self._earlier_tasks[work] + self.last_tasks
            self._ledger.advance(work, "task_states")

    def _left(self, work: Work, seen_on_wire: bool) -> None:
        del self._earlier_tasks[work]
        if not seen_on_wire:
            self._ledger.end(work)
        elif work.ended is None:
            self._ledger.advance(work, "task_states")
