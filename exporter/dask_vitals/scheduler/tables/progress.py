"""Progress and compute time for the largest few task prefixes, and the rest as ``other``."""

from __future__ import annotations

import heapq
from typing import Any

from dask_vitals.common.text import printable, shorten
from dask_vitals.model import Status
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.core.slicing import Walk, batches

_NAMED = 5
_TABLES = ("prefix_tasks", "prefix_done_tasks", "prefix_compute_seconds")


class Progress(Signal):
    name, provides = "progress", "progress by task prefix"
    period = 2.0

    def __init__(self, scheduler: Any) -> None:
        super().__init__()
        self.largest: str | None = None
        self._scheduler = scheduler
        self._tables: dict[str, dict[str, float]] = {}

    def walk(self) -> Walk:
        largest: list[tuple[int, str, tuple[float, ...]]] = []
        other = [0.0, 0.0, 0.0]
        for batch in batches(list(self._scheduler.task_prefixes.values())):
            for prefix in batch:
                if prefix.groups:
                    states = prefix.states
                    done = states["memory"] + states["released"] + states["forgotten"]
                    figures = len(prefix), done, internals.microseconds(prefix).get("compute", 0) / 1e6
                    heapq.heappush(largest, (len(prefix), prefix.name, figures))
                    if len(largest) > _NAMED:
                        other = [a + b for a, b in zip(other, heapq.heappop(largest)[2], strict=True)]
            yield
        tables = {name: {"other": total} for name, total in zip(_TABLES, other, strict=True)}
        for _, name, named in largest:
            label = printable(shorten(name, 40))
            for table, figure in zip(tables.values(), named, strict=True):
                table[label] = table.get(label, 0) + figure
        self._tables, self.largest = tables, printable(shorten(max(largest)[1], 80), 80) if largest else self.largest

    def report(self, status: Status) -> None:
        status.tables.update(self._tables)
