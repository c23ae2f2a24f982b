"""Notes each graph that a client submits, and emits it as a ``Submission`` once it is built."""

from __future__ import annotations

import functools
from dataclasses import replace
from time import monotonic
from typing import Any

from dask_vitals.common.settings import Settings
from dask_vitals.model import BUILT_FIELD, SITE_FIELD, Contents, KiB, Phase, Source, Stage, Status
from dask_vitals.model.costs import LARGE_MESSAGE
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.built import BuiltLines, built_from
from dask_vitals.scheduler.core.bus import Bus, GraphArrived, GraphCounted, KeysCancelled, TaskErred
from dask_vitals.scheduler.core.fingerprints import fingerprints
from dask_vitals.scheduler.core.ledger import Ledger, Work, current_work
from dask_vitals.scheduler.core.origins import origin_of
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.core.sizes import frame_bytes
from dask_vitals.scheduler.core.slicing import Walk
from dask_vitals.scheduler.taps.bursts import Burst, Bursts
from dask_vitals.scheduler.taps.submissions import OF_FUTURES, Submission

HEAVY_BYTES = 256 * KiB
_ONE_TASK = Source.GRAPH, Stage.DESERIALIZE, Phase.GRAPH_BUILD
_HANDOVER_SECONDS = 3.0


def _frames(message: dict[str, Any]) -> Any:
    return message["expr_ser"].frames if "expr_ser" in message else message["graph_frames"]


class Graphs(Signal):
    name, provides = "graph", "graph submissions"

    def __init__(self, scheduler: Any, ledger: Ledger, lines: BuiltLines, settings: Settings, bus: Bus) -> None:
        super().__init__()
        self.count = self.nbytes = self.last_bytes = self.tasks_in_bulk = 0
        self.building = 0  # Graphs that are more than one small task.
        self.submissions: dict[Work, Submission] = {}  # The graph of each that is being built.
        self.bursts = Bursts(self._counted_in_bulk)
        self._scheduler, self._ledger, self._lines, self._bus = scheduler, ledger, lines, bus
        limit = settings.guard_max_graph_size
        self._light_bytes = min(HEAVY_BYTES, limit) if isinstance(limit, int) else HEAVY_BYTES  # No guard refuses it.

    def install(self) -> None:
        hook, original = self.hook, self._scheduler.stream_handlers["update-graph"]
        entered, left = hook.safe(self._entered), hook.always(self._left)
        takes, took = hook.safe(self._burst_that_takes), hook.always(self._took)
        for event in (TaskErred, KeysCancelled):  # Their listeners look for the job that has a key.
            self._bus.listen(event, hook.safe(lambda _: self.bursts.end_all()))

        @functools.wraps(original)
        async def update_graph(*args: Any, **kwargs: Any) -> Any:
            if burst := takes(kwargs):
                try:
                    return await original(*args, **kwargs)
                finally:
                    took(burst, *kwargs["keys"])
            state = entered(kwargs)
            try:
                if state and state[0].refusal and hook.safe(self._refuse)(kwargs, state[0].refusal):
                    return None
                running = original(*args, **kwargs)
                del args, kwargs  # Or the payload would live as long as this frame.
                return await running
            finally:
                if state is not None:
                    left(*state)

        hook.put(self._scheduler.stream_handlers, "update-graph", update_graph)

    def _burst_that_takes(self, message: dict[str, Any]) -> Burst | None:
        if (burst := self.bursts.by_client.get(message["client"])) is None:
            return None
        said = message["span_metadata"]
        if (
            burst.room
            and current_work.get() is None  # The wire would have begun a large one.
            and type(said) is dict
            and said.get(SITE_FIELD) == burst.followed.site
            and said.get("collections") in OF_FUTURES
            and len(message["keys"]) == 1
            and self._scheduler.tasks.keys().isdisjoint(message["keys"])
            and BUILT_FIELD not in said
            and (nbytes := frame_bytes(_frames(message))) < self._light_bytes
        ):
            message["span_metadata"] = {"collections": said["collections"]}
            burst.nbytes += nbytes
            burst.room -= 1
            current_work.set(burst.work)
            return burst
        self.bursts.end(burst)
        return None

    def _took(self, burst: Burst, key: Any) -> None:
        current_work.set(None)
        task, burst.last = self._scheduler.tasks.get(key), monotonic()
        if task is None or task.state == "erred":
            self.bursts.end(burst)
            burst.keys.append(key)
            failed, burst.keys = burst.as_one(), []
            failed.rejected, failed.new_tasks, failed.entered = task is None, task is not None, failed.started
            self._counted_in_bulk(failed)
            return
        burst.keys.append(key)
        if (group := task.group) in burst.sample or len(group) > 1:
            burst.sample[group] = key
        else:
            burst.new_groups.append(group)
        if not burst.room:
            self.bursts.end(burst)

    def _counted_in_bulk(self, calls: Submission) -> None:
        self.count += calls.calls
        self.nbytes += calls.nbytes
        self.tasks_in_bulk += calls.new_tasks
        work = Work(Source.GRAPH, calls.started)
        work.client, work.site, work.step, work.ended = calls.client, calls.site, Stage.TASK_STATES, calls.built
        work.nbytes, work.tasks, work.messages = calls.nbytes, calls.new_tasks, calls.calls
        self._ledger.tally(work)
        self._bus.emit(calls)

    def _entered(self, message: dict[str, Any]) -> tuple[Work, bool]:
        nbytes = frame_bytes(frames := _frames(message))
        work, submission = current_work.get(), Submission(message, nbytes)
        if submission.built_lines:
            self._lines.add(submission.client, submission.built_lines)
        self.count += 1
        self.nbytes += nbytes
        self.last_bytes = nbytes
        if work is None and submission.single and nbytes < self._light_bytes:
            work = self._ledger.begin_light(*_ONE_TASK)
            work.client, work.site, work.nbytes = submission.client, submission.site, nbytes
            self.submissions[work] = submission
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
        submission.buffers = fingerprints(frames) if nbytes >= HEAVY_BYTES else None
        submission.earlier_tasks, submission.rss_at_entry = work.tasks or 0, rss
        self.submissions[work] = submission
        if seen_on_wire and not work.graphs:
            submission.began_arriving(work.started)
        work.site = submission.site or work.site
        if work.notable or GraphCounted in self._bus.listeners:
            work.contents = self.origin(work)
        work.graphs, work.refusal = work.graphs + 1, None
        self._bus.refusal(GraphArrived(work, nbytes))
        self.building += 1
        return work, seen_on_wire

    def origin(self, work: Work) -> Contents:
        known = self.submissions.get(work)
        said, collections = (known.origin, known.collections) if known else (None, None)
        heard, seconds = self._ledger.waits.get(work.client or "", (0.0, 0.0))
        recent = heard > work.started - _HANDOVER_SECONDS
        contents = replace(origin_of(said, collections), client_seconds=seconds if recent else 0.0)
        lines = known.built_lines if known else None
        return replace(contents, cut=built_from(lines.get("most")) if type(lines) is dict else None)

    def _refuse(self, message: dict[str, Any], refusal: str) -> bool:
        """As Dask fails a graph that it cannot load, but without unpickling it. If this fails, the graph runs."""
        error, scheduler = internals.error_message(MemoryError(refusal)), self._scheduler
        failed = {"op": "task-erred", "exception": error["exception"], "traceback": error["traceback"]}
        wanted = getattr(scheduler.clients.get(message["client"]), "wants_what", ())
        for key in message["keys"]:
            # What an earlier graph or another client asked for goes on.
            if scheduler.tasks.get(key) not in wanted:
                scheduler.client_send(message["client"], {**failed, "key": key})
        return True

    def _left(self, work: Work, seen_on_wire: bool) -> None:
        submission = self.submissions.pop(work)
        submission.built, submission.was_refused = monotonic(), work.refusal is not None
        self._bus.emit(submission)
        if work.light:
            work.tasks = 1
            self._ledger.end_light(work)
            current_work.set(None)
            self.bursts.note_followed(submission)
            return
        self.building -= 1
        if work.notable and work.client in self._ledger.waits:
            self._ledger.last_graphs[work.client] = self._ledger.snapshot(work)
        if not seen_on_wire:
            self._ledger.end(work)
            current_work.set(None)  # A task that Dask starts when this client leaves would keep it for an hour.
        elif work.ended is None:
            self._ledger.advance(work, Stage.TASK_STATES)

    def walk(self) -> Walk:
        self.bursts.end_all()
        self.bursts.forget_before(monotonic() - self.period)
        return iter(())

    def on_close(self) -> None:
        self.bursts.end_all()

    def report(self, status: Status) -> None:
        status.values.update(graphs_total=self.count, graph_last_bytes=self.last_bytes)
