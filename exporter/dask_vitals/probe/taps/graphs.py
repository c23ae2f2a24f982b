"""Follows a graph submission through its steps."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable
from dataclasses import replace
from time import monotonic
from typing import Any

import distributed.scheduler
from distributed.core import error_message

from dask_vitals.model import Contents, KiB, ObjectSummary, Phase, Source, Stage, Status
from dask_vitals.model.costs import LARGE_MESSAGE
from dask_vitals.probe.core.graph_inspector import in_graph
from dask_vitals.probe.core.hooks import Hook
from dask_vitals.probe.core.ledger import Ledger, Work, current_work
from dask_vitals.probe.core.origins import origin_of
from dask_vitals.probe.core.signal import Signal
from dask_vitals.probe.core.sizes import frame_bytes
from dask_vitals.probe.taps.submissions import Submission

# It gives the text of a refusal, or a function to run in place of the one that was to be offloaded.
_Listener = Callable[[Any, dict[str, Any]], str | Callable[..., Any] | None]
_HEAVY_BYTES = 256 * KiB
_MANY_TASKS = 2000
_ONE_TASK = Source.GRAPH, Stage.DESERIALIZE, Phase.GRAPH_BUILD
_HANDOVER_SECONDS = 3.0


class _OffloadPatch:
    """``offload`` is a module global, so all probes in a process share one wrapper around it."""

    def __init__(self) -> None:
        self.listeners: list[_Listener] = []
        self._patch = Hook("offload", "")

    def add(self, listener: _Listener) -> None:
        if not self.listeners:
            original = distributed.scheduler.offload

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
        self.look_hook = self.hook
        self.count = 0
        self.tasks = 0
        self.nbytes = 0
        self.last_bytes = 0
        self.last_tasks = 0
        self.check: Callable[[Work, int], str | None] | None = None
        self.refusal: str | None = None  # The guard's answer to the last graph that it was asked about.
        self.check_size: Callable[[Work, int], str | None] | None = None
        self.before_task_states: Callable[[], object] | None = None
        self._scheduler = scheduler
        self._ledger = ledger
        self._rss_at_entry = 0
        self.on_submission: Callable[[Submission], object] | None = None
        self._steps_hook: Hook | None = None
        self._submissions: dict[Work, Submission] = {}  # The graph of each that is being built.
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
                refusal = self.check_size(state[0], self.last_bytes) if state and self.check_size else None
                if refusal and hook.safe(self._refuse)(kwargs, refusal):
                    return None
                running = original(*args, **kwargs)
                del args, kwargs  # Or the payload would live as long as this frame.
                return await running
            finally:
                if state is not None:
                    left(*state)

        hook.put(self._scheduler.stream_handlers, "update-graph", update_graph)

    def install_steps(self, hook: Hook) -> None:
        original = self._scheduler._create_taskstate_from_graph
        creating, offloading, scheduler = hook.safe(self._creating), hook.safe(self._offloading), self._scheduler
        created = hook.safe(Submission.note_tasks)

        def create_task_states(*args: Any, **kwargs: Any) -> Any:
            work = current_work.get()
            if work is None or not (submission := self._submissions.get(work)):
                return original(*args, **kwargs)
            if work.light:
                work.step, work.step_started = Stage.TASK_STATES, monotonic()
            elif refusal := creating(kwargs):
                raise MemoryError(refusal)
            before = len(scheduler.tasks), len(scheduler.task_groups)
            result = original(*args, **kwargs)
            created(submission, scheduler, kwargs.get("dsk", {}), *before)
            return result

        self._steps_hook = hook
        hook.set(self._scheduler, "_create_taskstate_from_graph", create_task_states)
        _offload.add(offloading)
        hook.on_removal(lambda: _offload.discard(offloading))

    def _entered(self, message: dict[str, Any]) -> tuple[Work, bool]:
        nbytes = frame_bytes(message["expr_ser"].frames if "expr_ser" in message else message["graph_frames"])
        work, submission = current_work.get(), Submission(message, nbytes)
        self.count += 1
        self.nbytes += nbytes
        self.last_bytes = nbytes
        if work is None and submission.single and nbytes < _HEAVY_BYTES and self.check is None:
            work = self._ledger.begin_light(*_ONE_TASK)
            work.client, work.site, work.nbytes = submission.client, submission.site, nbytes
            self._submissions[work] = submission
            current_work.set(work)
            return work, False
        rss = self._ledger.rss() if nbytes >= LARGE_MESSAGE else 0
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
        self._submissions[work] = submission
        if seen_on_wire and not work.graphs:
            submission.began_arriving(work.started)
        work.site = submission.site or work.site
        if work.notable or self.check is not None:
            work.contents = self._origin(work)
        work.graphs += 1
        return work, seen_on_wire

    def _origin(self, work: Work) -> Contents:
        known = self._submissions.get(work)
        said, collections = (known.origin, known.collections) if known else (None, None)
        heard, seconds = self._ledger.waits.get(work.client or "", (0.0, 0.0))
        recent = heard > work.started - _HANDOVER_SECONDS
        return replace(origin_of(said, collections), client_seconds=seconds if recent else 0.0)

    def _refuse(self, message: dict[str, Any], refusal: str) -> bool:
        """As Dask fails a graph that it cannot load, but without unpickling it. If this fails, the graph runs."""
        error, scheduler = error_message(MemoryError(refusal)), self._scheduler
        failed = {"op": "task-erred", "exception": error["exception"], "traceback": error["traceback"]}
        wanted = getattr(scheduler.clients.get(message["client"]), "wants_what", ())
        for key in message["keys"]:
            # What an earlier graph or another client asked for goes on.
            if scheduler.tasks.get(key) not in wanted:
                scheduler.client_send(message["client"], {**failed, "key": key})
        return True

    def _looking(self, work: Work, materialize: Callable[..., Any]) -> Callable[..., Any]:
        """The look runs on Dask's own thread for slow work, as part of the step that makes the graph."""
        heavy, loop = self._submissions[work].nbytes >= _HEAVY_BYTES, asyncio.get_running_loop()

        def materialize_and_look(*args: Any, **kwargs: Any) -> Any:
            result = materialize(*args, **kwargs)
            if (heavy or len(result[0]) >= _MANY_TASKS) and (found := self.look_hook.safe(in_graph)(result[0], heavy)):
                loop.call_soon_threadsafe(self.look_hook.safe(self._note_contents), work, *found)
            return result

        return materialize_and_look

    def _note_contents(self, work: Work, things: tuple[ObjectSummary, ...], operations: dict[str, int]) -> None:
        known = work.contents.things if work.contents else ()
        if not known or (things and (things[0].bytes or 0) > (known[0].bytes or 0)):  # Of a batch, the heaviest graph.
            work.contents = replace(self._origin(work), things=things, operations=operations)

    def _offloading(self, function: Any, arguments: dict[str, Any]) -> str | Callable[..., Any] | None:
        work = current_work.get()
        if work is None or work not in self._earlier_tasks:
            return None
        if "dsk" in arguments:
            return self._counted(work, len(arguments["dsk"]), Stage.ORDER)
        if work.step == Stage.DESERIALIZE:
            if self._rss_at_entry:
                work.unpacked_bytes += max(0, self._ledger.rss() - self._rss_at_entry)
            self._ledger.advance(work, Stage.MATERIALIZE)
            return self._looking(work, function)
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
        submission = self._submissions.pop(work)
        if self.on_submission is not None and self._steps_hook is not None and self._steps_hook.active:
            submission.built = monotonic()
            self.on_submission(submission)
        if work.light:
            work.tasks = self.last_tasks = 1
            self.tasks += 1
            self._ledger.end_light(work)
            current_work.set(None)
            return
        del self._earlier_tasks[work]
        if work.notable and work.client in self._ledger.waits:
            self._ledger.last_graphs[work.client] = self._ledger.snapshot(work)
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


class GraphContents(Signal):
    """Only a hook of its own, so that a graph that cannot be looked into is still followed."""

    name, provides = "contents", "the objects and operations in a graph"

    def __init__(self, graphs: Graphs) -> None:
        super().__init__()
        graphs.look_hook = self.hook
