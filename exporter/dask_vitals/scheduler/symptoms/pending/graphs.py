"""Calls that have no tasks yet: their graph is being built in the client, sent, or built in the scheduler."""

from __future__ import annotations

import threading
from dataclasses import replace
from itertools import islice
from time import monotonic
from typing import Any

from dask_vitals.model import OFF_LOOP_STEPS, PendingWork, Shape, Stage, TaskStacks
from dask_vitals.scheduler.core.ledger import Ledger, Work, brief
from dask_vitals.scheduler.core.stacks import ThreadProgress, describe
from dask_vitals.scheduler.symptoms.pending.samples import PendingSample, PendingSamples
from dask_vitals.scheduler.taps.clients import Clients
from dask_vitals.scheduler.taps.wire import Wire

_LOOKED_AT_FROM_SECONDS = 1.0


class PendingGraphs:
    def __init__(self, scheduler: Any, ledger: Ledger, wire: Wire, clients: Clients) -> None:
        self._scheduler, self._ledger, self._wire, self._clients = scheduler, ledger, wire, clients
        self._builder: ThreadProgress | None = None

    def find(self) -> PendingSamples:
        now = monotonic()
        works = [work for work in islice(self._ledger.open, 50) if now - work.step_started > _LOOKED_AT_FROM_SECONDS]
        # One thread builds them all in turn, so the oldest holds up the others.
        if building := next((work for work in works if work.step in OFF_LOOP_STEPS), None):
            yield self._in_the_scheduler(building)
        else:
            self._builder = None
        for work in works:
            if work.step == Stage.RECEIVE:
                yield self._sample(work, self._pending(Shape.GRAPH_RECEIVE, work), self._wire.progress_of(work))
            elif work.step == Stage.RESULT_GATHER and (progress := self._wire.progress_of(work)):
                yield self._sample(work, self._pending(Shape.GATHER_WAIT, work), progress)
        for call in self._clients.building.values():
            if call.stack and not call.built:
                pending = replace(self._pending(Shape.CLIENT_BUILD, call.work), stack=call.stack, cpu=call.cpu)
                # A client that holds its GIL says nothing meanwhile, which shows no standstill.
                yield self._sample(call.work, pending, call.mark if now - call.heard < 5 else now)

    def _in_the_scheduler(self, work: Work) -> PendingSample | None:
        thread = next((t.ident for t in threading.enumerate() if t.name.startswith("Dask-Offload")), None)
        if thread is None:
            return None
        if self._builder is None or self._builder.thread != thread:
            self._builder = ThreadProgress(thread)
        self._builder.look(self._ledger.rss())
        function, place = self._builder.function()
        pending = replace(
            self._pending(Shape.GRAPH_BUILD, work),
            stack=describe(self._builder.stack),
            stacks=TaskStacks(1, function=function, place=place),
            cpu=self._builder.cpu,
        )
        return self._sample(work, pending, (work.step, self._builder.mark))

    def _pending(self, shape: Shape, work: Work) -> PendingWork:
        site = self._ledger.site_of(work)
        return PendingWork(shape, prefix=brief(work.subject, 80), client=brief(work.client), step=work.step, site=site)

    def _sample(self, work: Work, pending: PendingWork, mark: object) -> PendingSample:
        streams = self._scheduler.client_comms
        return PendingSample(f"{pending.shape} {work.started}", pending, lambda: work.client in streams, mark)
