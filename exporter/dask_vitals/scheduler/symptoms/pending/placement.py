"""Tasks that no worker can take."""

from __future__ import annotations

from itertools import islice
from typing import Any

from dask_vitals.model import PendingWork, Shape
from dask_vitals.scheduler.core.requirements import unmet
from dask_vitals.scheduler.core.slicing import batches
from dask_vitals.scheduler.symptoms.pending.samples import PendingSample, PendingSamples, about, starts
from dask_vitals.scheduler.tables.workers import Workers

_SAMPLE = 100
_MOST_SORTS = 3


def _restrictions(task: Any) -> tuple[Any, ...]:
    listed = (task.worker_restrictions, task.host_restrictions)
    return *(frozenset(islice(names or (), 50)) for names in listed), frozenset(
        (task.resource_restrictions or {}).items()
    )


class Placement:
    def __init__(self, scheduler: Any, workers: Workers) -> None:
        self._scheduler, self._workers = scheduler, workers
        self._most_workers = 0

    def find(self) -> PendingSamples:
        scheduler = self._scheduler
        waiting = scheduler.unrunnable
        if not scheduler.workers and (waiting or scheduler.queued):
            task = next(iter(waiting)) if waiting else scheduler.queued.peek()
            pending_work = PendingWork(
                Shape.NO_WORKER_FITS, tasks=len(waiting) + len(scheduler.queued), **about(scheduler, task)
            )
            yield PendingSample("no workers", pending_work, starts(task))
            return
        # A cluster that is still growing may yet bring the right worker.
        self._most_workers = max(self._most_workers, len(scheduler.workers)) if waiting else 0
        chosen, sorts = list(islice(waiting, _SAMPLE)), dict[Any, list[Any]]()
        for tasks in batches(chosen, 20):
            for task in tasks:
                sorts.setdefault(_restrictions(task), []).append(task)
            yield None
        for tasks in list(sorts.values())[:_MOST_SORTS]:
            if tasks[0].state == "no-worker" and (requirement := unmet(scheduler, tasks[0])):
                pending_work = PendingWork(
                    Shape.NO_WORKER_FITS,
                    tasks=len(waiting) if len(sorts) == 1 else len(tasks),
                    scaling_up=self._workers.more_are_coming,
                    requirement=requirement,
                    **about(scheduler, tasks[0]),
                )
                yield PendingSample(
                    f"{requirement.sort} {requirement.name}", pending_work, starts(tasks[0]), self._most_workers
                )
