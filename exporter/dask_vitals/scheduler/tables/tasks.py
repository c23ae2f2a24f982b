"""Counts tasks by state, from the totals that Dask keeps for each prefix."""

from __future__ import annotations

from typing import Any

from dask_vitals.model import TASK_STATES, Status
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.core.slicing import Walk, batches


class Tasks(Signal):
    name, provides = "tasks", "task, worker and client counts"
    period = 0.4

    def __init__(self, scheduler: Any) -> None:
        super().__init__()
        self.states: dict[str, float] = dict.fromkeys(TASK_STATES, 0)
        self._scheduler = scheduler
        self._counted_at: tuple[int, int] | None = None

    @property
    def computing(self) -> bool:
        return bool(self.states["processing"] or self.states["queued"])

    def walk(self) -> Walk:
        version = self._scheduler.transition_counter, len(self._scheduler.tasks)
        if version == self._counted_at:
            return
        totals: dict[str, float] = dict.fromkeys(TASK_STATES, 0)
        for prefixes in batches(list(self._scheduler.task_prefixes.values())):
            live = [prefix.states for prefix in prefixes if prefix.groups]
            if live:
                for state in TASK_STATES:
                    totals[state] += sum([states[state] for states in live])
            yield
        self.states, self._counted_at = totals, version

    def report(self, status: Status) -> None:
        status.tables["tasks"] = self.states
        status.values["task_prefixes"] = len(self._scheduler.task_prefixes)
        status.values["workers"] = len(self._scheduler.workers)
        status.values["clients"] = len(self._scheduler.client_comms)
