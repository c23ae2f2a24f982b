"""Gives each job the peaks that its tasks reached inside the workers."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence

from dask_vitals.probe.core.bus import TaskPeaked, WorkerPeaked
from dask_vitals.probe.core.slicing import Walk
from dask_vitals.probe.jobs.totals import JobTotals

_TRIES = 4  # A heartbeat can overtake the word that its task has finished.
_SURELY_MEASURED_SECONDS = 0.05


class TaskPeaks:
    def __init__(self) -> None:
        self._waiting: deque[tuple[TaskPeaked, int]] = deque(maxlen=5000)
        self._workers_report = False

    def note_report(self, _: WorkerPeaked) -> None:
        self._workers_report = True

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

    def take(self, jobs: Sequence[JobTotals]) -> Walk:
        for _ in range(len(self._waiting)):
            peak, tries = self._waiting.popleft()
            if job := _owner(peak, jobs):
                _credit(job, peak)
            elif tries:
                self._waiting.append((peak, tries - 1))
            yield


def _owner(peak: TaskPeaked, jobs: Sequence[JobTotals]) -> JobTotals | None:
    """Of several jobs with that operation, the one that wants the task, or else the one that ran when it ended."""
    running_it = [job for job in jobs if peak.prefix in job.operations]
    wanting = [job for job in running_it if any(peak.key in keys for keys in job.keys)]
    meanwhile = [job for job in running_it if job.first_built < peak.midway < (job.computed or math.inf)]
    return next((found[0] for found in (wanting, meanwhile) if len(found) == 1), None)


def _credit(job: JobTotals, peak: TaskPeaked) -> None:
    totals = job.operations[peak.prefix]
    if peak.added >= (totals.peak or 0):
        totals.peak, totals.peak_is_shared = peak.added, peak.shared
    job.worker_peak = max(job.worker_peak, peak.worker_peak)
    # A small task on a worker that others have filled is a bystander.
    if peak.added >= peak.fatal / 20 and peak.worker_peak * job.near_fatal >= job.near_peak * peak.fatal:
        job.near_peak, job.near_fatal, job.near_operation = peak.worker_peak, peak.fatal, peak.prefix
