"""When a worker was last heard of. Tasks that hold the GIL keep its heartbeats back, but it still finishes them."""

from __future__ import annotations

from itertools import islice
from typing import Any

from dask_vitals.scheduler.core import internals

_SAMPLE = 20


class LastWord:
    """Of a worker whose heartbeats are late. ``time`` is by Dask's clock."""

    def __init__(self, scheduler: Any, worker: Any) -> None:
        self.time: float = worker.last_seen
        self._scheduler = scheduler
        self._remember(worker)

    def _remember(self, worker: Any) -> None:
        self._nbytes = worker.nbytes
        self._tasks = [
            (task.key, task.prefix.state_counts, task.prefix.state_counts["memory"])
            for task in islice(worker.processing, _SAMPLE)
        ]

    def update(self, worker: Any) -> LastWord:
        self.time = internals.clock() if self._has_finished_a_task(worker) else max(self.time, worker.last_seen)
        self._remember(worker)
        return self

    def _has_finished_a_task(self, worker: Any) -> bool:
        """A task that is cancelled leaves the worker too, but adds nothing to those of its name that have finished."""
        known = self._scheduler.tasks
        return worker.nbytes > self._nbytes or any(
            getattr(known.get(key), "processing_on", None) is not worker and counts["memory"] > before
            for key, counts, before in self._tasks
        )
