"""Finds work that is pending, in every shape that the scheduler can see. It runs on the loop, in slices."""

from __future__ import annotations

from typing import Any

from dask_vitals.model import Run
from dask_vitals.scheduler.core.asking import Questions
from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.scheduler.jobs import Jobs
from dask_vitals.scheduler.symptoms.pending.graphs import PendingGraphs
from dask_vitals.scheduler.symptoms.pending.placement import Placement
from dask_vitals.scheduler.symptoms.pending.restarts import Restarts
from dask_vitals.scheduler.symptoms.pending.samples import PendingSamples
from dask_vitals.scheduler.symptoms.pending.task_stacks import StackSampler
from dask_vitals.scheduler.symptoms.pending.tasks import PendingOnTasks
from dask_vitals.scheduler.symptoms.pending.workers import PendingOnWorkers
from dask_vitals.scheduler.taps.handlers import Handlers


class PendingWorkFinder:
    def __init__(
        self,
        scheduler: Any,
        run: Run,
        handlers: Handlers,
        placement: Placement,
        on_workers: PendingOnWorkers,
        restarts: Restarts,
        graphs: PendingGraphs,
        jobs: Jobs,
    ) -> None:
        self._scheduler, self._handlers, self._threshold = scheduler, handlers, run.stuck_threshold
        self._jobs = jobs
        self._finders = [placement.find, on_workers.find, restarts.find, graphs.find]

    def install(self, hook: Hook) -> None:
        sampler = StackSampler(Questions(self._scheduler, hook))
        self._finders.append(PendingOnTasks(self._scheduler, self._handlers, self._jobs, sampler, self._threshold).find)

    def find(self) -> PendingSamples:
        for find in self._finders:
            yield from find()
