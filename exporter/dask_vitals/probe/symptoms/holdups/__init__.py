"""Finds work that is pending, in every shape that the scheduler can see. It runs on the loop, in slices."""

from __future__ import annotations

from typing import Any

from dask_vitals.model import Run
from dask_vitals.probe.core.asking import Questions
from dask_vitals.probe.core.hooks import Hook
from dask_vitals.probe.core.ledger import Ledger
from dask_vitals.probe.symptoms.departures import Leavers
from dask_vitals.probe.symptoms.holdups.placement import Placement
from dask_vitals.probe.symptoms.holdups.restarts import Restarts
from dask_vitals.probe.symptoms.holdups.signs import Signs
from dask_vitals.probe.symptoms.holdups.task_stacks import StackSampler
from dask_vitals.probe.symptoms.holdups.tasks import TaskHoldups
from dask_vitals.probe.symptoms.holdups.workers import WorkerHoldups
from dask_vitals.probe.tables.trails import Trails
from dask_vitals.probe.tables.workers import Workers
from dask_vitals.probe.taps.handlers import Handlers


class Holdups:
    def __init__(
        self,
        scheduler: Any,
        run: Run,
        ledger: Ledger,
        handlers: Handlers,
        workers: Workers,
        trails: Trails,
        leavers: Leavers,
    ) -> None:
        self._scheduler, self._handlers, self._threshold = scheduler, handlers, run.stuck_threshold
        self._finders = [
            Placement(scheduler, workers).find,
            WorkerHoldups(scheduler, ledger, trails).find,
            Restarts(scheduler, trails, leavers).find,
        ]

    def install(self, hook: Hook) -> None:
        sampler = StackSampler(Questions(self._scheduler, hook))
        self._finders.append(TaskHoldups(self._scheduler, self._handlers, sampler, self._threshold).find)

    def find(self) -> Signs:
        for find in self._finders:
            yield from find()
