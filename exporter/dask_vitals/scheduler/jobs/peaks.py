"""Gives each job the peaks that its tasks reached inside the workers."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from time import monotonic

from dask_vitals.model import MemoryPart
from dask_vitals.scheduler.core.bus import TaskPeaked, WorkerPeaked
from dask_vitals.scheduler.core.slicing import Walk
from dask_vitals.scheduler.jobs.totals import JobTotals, job_that_ran

_TRIES = 4  # A heartbeat can overtake the word that its task has finished.
_SURELY_MEASURED_SECONDS = 0.05
_FIRST_SECONDS = 1.5  # A small cluster's workers have all reported by then.
_SIZES_IN_A_DOUBLING, _MOST_SIZES = 6, 10  # Of inputs, for which the highest peak is kept.


class TaskPeaks:
    def __init__(self) -> None:
        self._waiting: deque[tuple[TaskPeaked, int]] = deque(maxlen=5000)
        self._workers_report = False
        self._kept = 0, False  # The most since the last look, and whether that worker trims at once.

    def note_report(self, peaked: WorkerPeaked) -> None:
        self._workers_report = True
        self._kept = max(self._kept, (peaked.parts.get(MemoryPart.KEPT, 0), peaked.trims_at_once))

    def is_due_for(self, job: JobTotals) -> bool:
        """Whether a heartbeat has yet to bring the peak of one of its operations."""
        return self._workers_report and any(
            totals.peak is None and totals.seconds > _SURELY_MEASURED_SECONDS * max(1, totals.tasks)
            for totals in job.operations.values()
        )

    def add(self, peak: TaskPeaked) -> None:
        self._waiting.append((peak, _TRIES))

    def clear(self) -> None:
        self._waiting.clear()
        self._kept = 0, False

    def take(self, jobs: Sequence[JobTotals]) -> Walk:
        for running in (job for job in jobs if job.computed is None):
            running.kept = max(running.kept, self._kept)
            if monotonic() - running.first_built < _FIRST_SECONDS:
                running.kept_at_first = running.kept[0]
        self._kept = 0, False
        for _ in range(len(self._waiting)):
            peak, tries = self._waiting.popleft()
            if job := job_that_ran(jobs, peak.prefix, peak.key, peak.midway):
                _credit(job, peak)
            elif tries:
                self._waiting.append((peak, tries - 1))
            yield


def _credit(job: JobTotals, peak: TaskPeaked) -> None:
    totals = job.operations[peak.prefix]
    if peak.added >= (totals.peak or 0):
        totals.peak, totals.peak_is_estimated = peak.added, peak.is_estimated
    for inputs, added in peak.points:
        size = round(_SIZES_IN_A_DOUBLING * math.log2(inputs))
        totals.points[size] = max(totals.points.get(size, (0, 0)), (inputs, added), key=lambda point: point[1])
        if len(totals.points) > _MOST_SIZES:
            del totals.points[min(totals.points)]
    job.worker_peak = max(job.worker_peak, peak.worker_peak)
    job.worker_ceiling = max(job.worker_ceiling, peak.worker_ceiling)
    # A small task on a worker that others have filled is a bystander.
    if peak.added >= peak.fatal / 20 and peak.worker_peak * job.near_fatal >= job.near_peak * peak.fatal:
        job.near_peak, job.near_fatal, job.near_operation = peak.worker_peak, peak.fatal, peak.prefix
