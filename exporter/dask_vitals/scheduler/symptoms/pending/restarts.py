"""Tasks that keep starting again without finishing."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import islice
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from dask_vitals.model import PendingWork, Shape
from dask_vitals.scheduler.core.slicing import batches
from dask_vitals.scheduler.symptoms.departures import WorkerLossDetector
from dask_vitals.scheduler.symptoms.pending.samples import PendingSample, PendingSamples, about, finishes
from dask_vitals.scheduler.tables.worker_memory import WorkerMemory

_PER_WORKER = 2
_MOST_FOLLOWED = 200
_MOST_ATTEMPTS = 50
_UNSEEN_SECONDS = 2.0  # An attempt may run on for this long after the last look at it.
_UNFINISHED = ("processing", "queued", "waiting", "no-worker")


@dataclass
class _Attempt:
    run_id: int
    worker: str
    ran: bool = False
    seconds: float = 0.0
    life_share: float = 0.0


@dataclass
class _History:
    began: float
    attempts: list[_Attempt] = field(default_factory=list)

    @property
    def gets_further(self) -> bool:
        """Whether the present attempt has clearly outlasted all those before it."""
        longest = max(attempt.seconds for attempt in self.attempts[:-1])
        return self.attempts[-1].seconds > 2 * longest + _UNSEEN_SECONDS


class Restarts:
    """It samples a few tasks of each worker. One that is sent out again has a new run id."""

    def __init__(self, scheduler: Any, worker_memory: WorkerMemory, losses: WorkerLossDetector) -> None:
        self._scheduler, self._worker_memory, self._losses = scheduler, worker_memory, losses
        self._followed: WeakKeyDictionary[Any, _History] = WeakKeyDictionary()

    def find(self) -> PendingSamples:
        for task in [task for task in self._followed if task.state not in _UNFINISHED]:
            del self._followed[task]
        for workers in batches(list(dict.values(self._scheduler.workers)), 25):
            for worker in workers:
                for task in islice(worker.executing or worker.processing, _PER_WORKER):
                    if task.processing_on is worker and (
                        task in self._followed or len(self._followed) < _MOST_FOLLOWED
                    ):
                        self._see(task, worker)
            yield None
        repeated = [
            (task, attempts)
            for task, past in self._followed.items()
            if len(past.attempts) > 1 and not past.gets_further and (attempts := self._cut_short(past))
        ]
        if repeated:
            task, attempts = min(repeated, key=lambda item: (-len(item[1]), self._followed[item[0]].began))
            left = [attempt for attempt in attempts if attempt.worker not in self._scheduler.workers]
            pending_work = PendingWork(
                Shape.RESTARTS,
                tasks=len(repeated),
                restarts=len(attempts),
                workers_left=len(left),
                life_share=round(sorted((attempt.life_share for attempt in left), reverse=True)[:2][-1], 2)
                if left
                else 0.0,
                **about(self._scheduler, task),
            )
            yield PendingSample(
                "restarts", pending_work, finishes(task), task.prefix.state_counts["memory"], len(attempts) > 1
            )

    def _see(self, task: Any, worker: Any) -> None:
        attempts = self._followed.setdefault(task, _History(monotonic())).attempts
        if not attempts or attempts[-1].run_id != task.run_id:
            attempts.append(_Attempt(task.run_id, worker.address))
            del attempts[:-_MOST_ATTEMPTS]
        if task in worker.executing:
            history = self._worker_memory.of.get(worker.address)
            attempts[-1].ran, attempts[-1].seconds = True, worker.executing[task]
            attempts[-1].life_share = (
                min(1.0, worker.executing[task] / max(1.0, monotonic() - history.born)) if history else 0.0
            )

    def _cut_short(self, past: _History) -> list[_Attempt]:
        """A worker's death is an incident of its own, and moving a task that has not begun is only stealing."""
        ended = [attempt for attempt in past.attempts[:-1] if not self._losses.may_have_died(attempt.worker)]
        return ended if len(ended) >= 8 else [attempt for attempt in ended if attempt.ran]
