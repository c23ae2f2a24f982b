"""Follows a graph through its steps. It is apart from ``Graphs``, since it relies on more of Dask's internals."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import replace
from time import monotonic
from typing import Any

from dask_vitals.model import Stage, Status
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.built import BuiltLines
from dask_vitals.scheduler.core.bus import Bus, GraphCounted, GraphOrdered
from dask_vitals.scheduler.core.graph_inspector import Inspection, in_graph
from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.scheduler.core.ledger import Ledger, Work, current_work
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.taps.graphs import HEAVY_BYTES, Graphs
from dask_vitals.scheduler.taps.submissions import Submission

# It gives the text of a refusal, or a function to run in place of the one that was to be offloaded.
_Listener = Callable[[Any, dict[str, Any]], str | Callable[..., Any] | None]
_MANY_TASKS = 2000


class _OffloadPatch:
    """``offload`` is a module global, so all probes in a process share one wrapper around it."""

    def __init__(self) -> None:
        self.listeners: list[_Listener] = []
        self._patch = Hook("offload", "")

    def add(self, listener: _Listener) -> None:
        if not self.listeners:
            original = internals.scheduler_module().offload

            def offload(function: Any, /, *args: Any, **kwargs: Any) -> Any:
                work = current_work.get()
                if work is not None and work.light:
                    work.step = Stage.MATERIALIZE
                    return original(function, *args, **kwargs)
                for listener in self.listeners:
                    if isinstance(answer := listener(function, kwargs), str):
                        raise MemoryError(answer)
                    function = answer or function
                return original(function, *args, **kwargs)

            self._patch.put(vars(internals.scheduler_module()), "offload", offload)
        self.listeners.append(listener)

    def discard(self, listener: _Listener) -> None:
        self.listeners.remove(listener)
        if not self.listeners:
            self._patch.remove()


_offload = _OffloadPatch()


class GraphContents(Signal):
    """It has a hook of its own, so that a graph that cannot be looked into is still followed."""

    name, provides = "contents", "the objects and operations in a graph"

    def __init__(self, graphs: Graphs, lines: BuiltLines) -> None:
        super().__init__()
        self._graphs, self._lines = graphs, lines

    def after(self, materialize: Callable[..., Any], work: Work, heavy: bool) -> Callable[..., Any]:
        """The inspection runs on Dask's own thread for slow work, as part of the step that makes the graph."""
        loop = asyncio.get_running_loop()

        def materialize_and_inspect(*args: Any, **kwargs: Any) -> Any:
            result = materialize(*args, **kwargs)
            if (heavy or len(result[0]) >= _MANY_TASKS) and (found := self.hook.safe(in_graph)(result[0], heavy)):
                loop.call_soon_threadsafe(self.hook.safe(self._note), work, found)
            return result

        return materialize_and_inspect

    def _note(self, work: Work, found: Inspection) -> None:
        known, things = work.contents.things if work.contents else (), found.things
        if not known or (things and (things[0].bytes or 0) > (known[0].bytes or 0)):  # Of a batch, the heaviest graph.
            origin, lines, client = self._graphs.origin(work), self._lines, work.client
            cut = lines.cut_of(client, found.commonest) or origin.cut or lines.of(client, found.commonest)
            made = lines.of(client, found.heaviest)
            work.contents = replace(origin, things=things, operations=found.operations, cut=cut, made=made)


class GraphSteps(Signal):
    name, provides = "graph_steps", "the steps and task counts of submissions"

    def __init__(self, scheduler: Any, ledger: Ledger, graphs: Graphs, contents: GraphContents, bus: Bus) -> None:
        super().__init__()
        self._tasks = self._last_tasks = 0
        self._scheduler, self._ledger, self._contents, self._bus = scheduler, ledger, contents, bus
        self._graphs, self._submissions = graphs, graphs.submissions

    @property
    def tasks(self) -> int:
        return self._tasks + self._graphs.tasks_in_bulk

    def install(self) -> None:
        hook, scheduler = self.hook, self._scheduler
        original = getattr(scheduler, internals.CREATE_TASK_STATES)
        creating, offloading = hook.safe(self._creating), hook.safe(self._offloading)
        created = hook.safe(Submission.note_tasks)

        def create_task_states(*args: Any, **kwargs: Any) -> Any:
            work = current_work.get()
            if work is None or not (submission := self._submissions.get(work)):
                return original(*args, **kwargs)
            if work.light:
                work.step, work.step_started = Stage.TASK_STATES, monotonic()
                self._tasks, self._last_tasks = self._tasks + 1, 1
            elif refusal := creating(work, kwargs):
                raise MemoryError(refusal)
            before = len(scheduler.tasks), len(scheduler.task_groups)
            result = original(*args, **kwargs)
            created(submission, scheduler, kwargs.get("dsk", {}), *before)
            return result

        hook.set(scheduler, internals.CREATE_TASK_STATES, create_task_states)
        _offload.add(offloading)
        hook.on_removal(lambda: _offload.discard(offloading))

    def _offloading(self, function: Any, arguments: dict[str, Any]) -> str | Callable[..., Any] | None:
        work = current_work.get()
        if work is None or not (submission := self._submissions.get(work)):
            return None
        if "dsk" in arguments:
            return self._counted(work, len(arguments["dsk"]), Stage.ORDER)
        if work.step != Stage.DESERIALIZE:
            return None
        if submission.rss_at_entry:
            work.unpacked_bytes += max(0, self._ledger.rss() - submission.rss_at_entry)
        self._ledger.advance(work, Stage.MATERIALIZE)
        return self._contents.after(function, work, submission.nbytes >= HEAVY_BYTES)

    def _creating(self, work: Work, arguments: dict[str, Any]) -> str | None:
        self._bus.emit(GraphOrdered())
        self._last_tasks = len(arguments["dsk"])
        self._tasks += self._last_tasks
        return self._counted(work, self._last_tasks, Stage.TASK_STATES)

    def _counted(self, work: Work, tasks: int, step: str) -> str | None:
        work.tasks = self._submissions[work].earlier_tasks + tasks
        self._ledger.advance(work, step)
        return self._bus.refusal(GraphCounted(work, tasks))

    def report(self, status: Status) -> None:
        status.values.update(graph_tasks_total=self.tasks, graph_last_tasks=self._last_tasks)
