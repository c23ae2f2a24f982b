"""The jobs that have not been filed yet, and which of them a call or a key belongs to."""

from __future__ import annotations

from typing import Any

from dask_vitals.model import BUILD_FIELD, SITE_FIELD
from dask_vitals.scheduler.jobs.calls import EarlyCalls
from dask_vitals.scheduler.jobs.totals import JobTotals
from dask_vitals.scheduler.taps.submissions import Submission

MOST_OPEN = 24  # Further clients and lines share one job that names no one.
BURST_PAUSE_SECONDS = 2.0
RAPID_SECONDS = 0.5
_RAPID_JOBS = 10  # From an unknown line, this many in a row make a burst.
LONGEST_BURST_SECONDS = 600.0

Line = tuple[str | None, str | None]  # client, site


class JobTable:
    def __init__(self, early: EarlyCalls) -> None:
        self.jobs: list[JobTotals] = []
        self._early = early
        self._latest: dict[Line, JobTotals] = {}

    def job_for(self, submission: Submission) -> JobTotals:
        """The one that it goes on with, or else a new one."""
        line: Line = submission.client, submission.site
        if line not in self._latest and len(self._latest) >= MOST_OPEN:
            line = None, None
        job = self._latest.get(line)
        if job is None or not self._joins(job, submission):
            rapid = job is not None and submission.started - job.last_built < RAPID_SECONDS
            streak = job.streak + 1 if job and rapid else 0
            self._latest[line] = job = JobTotals(self._early.id_for(submission.client), *line, submission, streak)
            self.jobs.append(job)
        self._early.by_client.pop(submission.client, None)
        return job

    def _joins(self, job: JobTotals, submission: Submission) -> bool:
        if len(self.jobs) >= 2 * MOST_OPEN:
            return True
        if submission.started - job.started > LONGEST_BURST_SECONDS:
            return False
        if job.client is None:
            return True
        if job.single and submission.single:
            return job.computed is None or submission.started - job.ended < BURST_PAUSE_SECONDS
        rapid = submission.started - job.last_built < RAPID_SECONDS
        return rapid and (job.site is not None or job.streak >= _RAPID_JOBS)

    def job_without_a_graph(self, client: str, event: dict[str, Any]) -> JobTotals | None:
        """For a call that raised in its client before anything was sent."""
        metadata = {SITE_FIELD: event.get("site"), BUILD_FIELD: event.get("seconds")}
        call = Submission({"client": client, "keys": (), "span_metadata": metadata}, 0)
        is_a_repeat = any(job.failed and (job.client, job.site) == (client, call.site) for job in self.jobs)
        if is_a_repeat or len(self.jobs) >= 2 * MOST_OPEN:
            return None
        job = JobTotals(self._early.id_for(client), client, call.site, call, 0)
        job.add(call)
        job.computed, job.end.was_cancelled_under_it = call.built, event.get("how") == "interrupted"
        self.jobs.append(job)
        return job

    def remove(self, job: JobTotals) -> None:
        self.jobs.remove(job)
        if self._latest.get(line := (job.client, job.site)) is job:
            del self._latest[line]

    def running(self, client: str | None = None) -> list[JobTotals]:
        return [job for job in self.jobs if job.computed is None and client in (None, job.client)]

    def with_key(self, key: Any, client: str | None = None) -> JobTotals | None:
        for job in reversed(self.jobs):
            if (key in job.keys[0] or key in job.keys[1]) and client in (None, job.client):
                return job
        return None

    def with_unknown_keys(self, client: str | None) -> JobTotals | None:
        """Only a sample of a large job's keys is kept."""
        return next((job for job in reversed(self.jobs) if job.has_more_keys and client in (None, job.client)), None)
