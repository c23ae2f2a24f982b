"""Calls whose graph is still being built or sent. They are jobs already, though they have no tasks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from dask_vitals.model import Job, Outcome, Source, Stage
from dask_vitals.scheduler.core.ledger import Ledger, brief, wall_time

_SHOWN_FROM_SECONDS = 0.5
_HANDOVER_SECONDS = 3.0  # Between a client's last word of building, and its graph.


@dataclass
class EarlyCall:
    id: int
    client: str | None
    site: str | None
    started: float
    seen: float
    parts: dict[str, float] = field(default_factory=dict)

    def record(self, state: str = Outcome.RUNNING) -> Job:
        parts = {part: round(seconds, 3) for part, seconds in self.parts.items()}
        duration = round(sum(parts.values()), 3)
        return Job(
            self.id, wall_time(self.started), duration, state, brief(self.client, 120), site=self.site, parts=parts
        )


class EarlyCalls:
    def __init__(self, ledger: Ledger, new_id: Callable[[], int]) -> None:
        self.by_client: dict[str | None, EarlyCall] = {}
        self._ledger, self._new_id = ledger, new_id

    def look(self, now: float) -> list[EarlyCall]:
        """Return those that have gone without a graph."""
        for work in list(islice(self._ledger.open, 50)):
            is_a_call = work.source in (Source.GRAPH, Source.CLIENT) and work.client and work.phase
            if not is_a_call or work.step == Stage.TASK_STATES or now - work.started < _SHOWN_FROM_SECONDS:
                continue
            if (call := self.by_client.get(work.client)) is None:
                call = EarlyCall(self._new_id(), work.client, work.site, work.started, work.started)
                self.by_client[work.client] = call
            call.site = call.site or work.site
            call.parts[work.phase or ""] = call.parts.get(work.phase or "", 0.0) + now - call.seen
            call.seen = now
        gone = [client for client, call in self.by_client.items() if now - call.seen > _HANDOVER_SECONDS]
        return [self.by_client.pop(client) for client in gone]

    def id_for(self, client: str | None) -> int:
        """Of the job that the client's graph or error now makes."""
        call = self.by_client.pop(client, None)
        return call.id if call else self._new_id()
