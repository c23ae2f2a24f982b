"""Follows a graph submission through its steps."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import distributed.scheduler

from dask_vitals.model import SITE_FIELD, Source, Stage, Status
from dask_vitals.model.costs import LARGE_MESSAGE
from dask_vitals.probe.core.hooks import Hook
from dask_vitals.probe.core.ledger import Ledger, Work, brief, current_work
from dask_vitals.probe.core.signal import Signal
from dask_vitals.probe.core.sizes import frame_bytes

_Listener = Callable[[Any, dict[str, Any]], str | None]


class _OffloadPatch:
    """``offload`` is a module global, so all probes in a process share one wrapper around it."""

    def __init__(self) -> None:
        self.listeners: list[_Listener] = []
        self._patch = Hook("offload", "")

    def add(self, listener: _Listener) -> None:
        if not self.listeners:
            original = distributed.scheduler.offload

            def offload(function: Any, /, *args: Any, **kwargs: Any) -> Any:
                for listener in self.listeners:
                    if refusal := listener(function, kwargs):
                        raise MemoryError(refusal)
                return original(function, *args, **kwargs)

            self._patch.put(vars(distributed.scheduler), "offload", offload)
        self.listeners.append(listener)

    def discard(self, listener: _Listener) -> None:
        self.listeners.remove(listener)
        if not self.listeners:
            self._patch.remove()


_offload = _OffloadPatch()


class Graphs(Signal):
    name, provides = "graph", "graph submissions"

    def __init__(self, scheduler: Any, ledger: Ledger) -> None:
        super().__init__()
        self.count = 0
        self.tasks = 0
        self.nbytes = 0
        self.last_bytes = 0
        self.last_tasks = 0
        self.check: Callable[[Work, int], str | None] | None = None
        self.refusal: str | None = None  # The guard's answer to the last graph that it was asked about.
        self.before_task_states: Callable[[], object] | None = None
        self._scheduler = scheduler
        self._ledger = ledger
        self._rss_at_entry = 0
        # Tasks from earlier graphs of the same message: a client sends its graphs in batches.
        self._earlier_tasks: dict[Work, int] = {}

    @property
    def building(self) -> bool:
        return bool(self._earlier_tasks)

    def install(self) -> None:
        hook, original = self.hook, self._scheduler.stream_handlers["update-graph"]
        entered, left = hook.safe(self._entered), hook.always(self._left)

        @functools.wraps(original)
        async def update_graph(*args: Any, **kwargs: Any) -> Any:
            state = entered(kwargs)
            try:
                running = original(*args, **kwargs)
                del args, kwargs  # Or the payload would live as long as this frame.
                return await running
            finally:
                if state is not None:
                    left(*state)

        hook.put(self._scheduler.stream_handlers, "update-graph", update_graph)

    def install_steps(self, hook: Hook) -> None:
        original = self._scheduler._create_taskstate_from_graph
        creating, offloading = hook.safe(self._creating), hook.safe(self._offloading)

        def create_task_states(*args: Any, **kwargs: Any) -> Any:
            if refusal := creating(kwargs):
                raise MemoryError(refusal)
            return original(*args, **kwargs)

        hook.set(self._scheduler, "_create_taskstate_from_graph", create_task_states)
        _offload.add(offloading)
        hook.on_removal(lambda: _offload.discard(offloading))

    def _entered(self, message: dict[str, Any]) -> tuple[Work, bool]:
        nbytes = frame_bytes(message["expr_ser"].frames if "expr_ser" in message else message["graph_frames"])
        rss = self._ledger.rss() if nbytes >= LARGE_MESSAGE else 0
        work = current_work.get()
        if work is not None and work in self._ledger.open:
            seen_on_wire = True
            work.source, work.subject, work.client = Source.GRAPH, None, message["client"]
            self._ledger.advance(work, Stage.DESERIALIZE)
        else:
            seen_on_wire = False
            work = self._ledger.begin(Source.GRAPH, Stage.DESERIALIZE, message["client"])
            work.nbytes = nbytes
            current_work.set(work)
            if work.notable:
                self._ledger.mark(work)
        self._earlier_tasks[work] = work.tasks or 0
        self._rss_at_entry = rss
        metadata = message.get("span_metadata")
        if type(metadata) is dict and SITE_FIELD in metadata:
            work.site = brief(metadata.pop(SITE_FIELD), 100)
        work.graphs += 1
        self.count += 1
        self.nbytes += nbytes
        self.last_bytes = nbytes
        return work, seen_on_wire

    def _offloading(self, function: Any, arguments: dict[str, Any]) -> str | None:
        work = current_work.get()
        if work is None or work not in self._earlier_tasks:
            return None
        if "dsk" in arguments:
            return self._counted(work, len(arguments["dsk"]), Stage.ORDER)
        if work.step == Stage.DESERIALIZE:
            if self._rss_at_entry:
                work.unpacked_bytes += max(0, self._ledger.rss() - self._rss_at_entry)
            self._ledger.advance(work, Stage.MATERIALIZE)
        return None

    def _creating(self, arguments: dict[str, Any]) -> str | None:
        work = current_work.get()
        if work is None or work not in self._earlier_tasks:
            return None
        if self.before_task_states:
            self.before_task_states()
        self.last_tasks = len(arguments["dsk"])
        self.tasks += self.last_tasks
        return self._counted(work, self.last_tasks, Stage.TASK_STATES)

    def _counted(self, work: Work, tasks: int, step: str) -> str | None:
        work.tasks = self._earlier_tasks[work] + tasks
        self._ledger.advance(work, step)
        self.refusal = self.check(work, tasks) if self.check else None
        return self.refusal

    def _left(self, work: Work, seen_on_wire: bool) -> None:
        del self._earlier_tasks[work]
        if not seen_on_wire:
            self._ledger.end(work)
            current_work.set(None)  # A task that Dask starts when this client leaves would keep it for an hour.
        elif work.ended is None:
            self._ledger.advance(work, Stage.TASK_STATES)

    def report(self, status: Status) -> None:
        status.values.update(
            graphs_total=self.count,
            graph_tasks_total=self.tasks,
            graph_last_bytes=self.last_bytes,
            graph_last_tasks=self.last_tasks,
        )


class GraphSteps(Signal):
    """Apart from ``Graphs``, since it relies on more of Dask's internals."""

    name, provides = "graph_steps", "the steps and task counts of submissions"

    def __init__(self, graphs: Graphs) -> None:
        super().__init__()
        self._graphs = graphs

    def install(self) -> None:
        self._graphs.install_steps(self.hook)
