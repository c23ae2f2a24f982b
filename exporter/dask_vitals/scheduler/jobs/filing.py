"""Writes the records of jobs, and makes an episode of each failure that may need a message."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from time import monotonic

from dask_vitals.common.capped import CappedDict
from dask_vitals.common.recording import layout
from dask_vitals.model import LONG_JOB_SECONDS, Job, JobEnd, JobFailure, OpenJobs, Outcome
from dask_vitals.scheduler.core.bus import Bus, JobEnded
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.writer_thread import WriterThread
from dask_vitals.scheduler.jobs.calls import EarlyCalls
from dask_vitals.scheduler.jobs.endings import JobEndings
from dask_vitals.scheduler.jobs.table import MOST_OPEN

MOST_REMEMBERED = 100


class Filing:
    def __init__(
        self, writer_thread: WriterThread, episodes: Episodes, endings: JobEndings, early: EarlyCalls, bus: Bus
    ) -> None:
        self.ended: deque[Job] = deque(maxlen=MOST_REMEMBERED)
        self.last_acts: dict[str | None, tuple[Job, float]] = CappedDict(MOST_REMEMBERED)  # Unfinished, by client.
        self._writer_thread, self._episodes, self._bus = writer_thread, episodes, bus
        self._endings, self._early = endings, early
        self._filed = 0

    def post_open(self, records: Iterable[Job]) -> None:
        self._writer_thread.post(layout.OPEN_JOBS, OpenJobs((*records, *self.early_records()), self._filed))

    def end(self, job: Job) -> None:
        self.ended.append(job)
        self._writer_thread.post_job(job)
        self._filed += 1
        self._bus.emit(JobEnded(job.id, job.state))
        if job.end is not None and job.state != Outcome.INTERRUPTED:
            if job.duration >= LONG_JOB_SECONDS or job.end.lost_a_worker:
                self._put_failure(job)
            elif self._endings.of_client(job.client).last_raised in (None, job.id):
                self.last_acts[job.client] = job, monotonic() - (time.time() - job.started - job.duration)

    def report_last_acts(self) -> None:
        for client, (job, ended) in list(self.last_acts.items()):
            if job.end and self._endings.ended_its_program(job, ended):
                del self.last_acts[client]
                self._put_failure(replace(job, end=replace(job.end, ended_program=True)))

    def _put_failure(self, job: Job) -> None:
        self._episodes.put(JobFailure.of(self._episodes.new_id(), job))

    def early_records(self) -> list[Job]:
        calls = islice(self._early.by_client.values(), MOST_OPEN)
        return [replace(call.record(), caller=self._episodes.callers.get(call.client or "")) for call in calls]

    def follow_early_calls(self, has_open_jobs: bool) -> None:
        had_any = bool(self._early.by_client)
        for call in self._early.look(monotonic()):
            if left := self._endings.of_client(call.client).left:  # Otherwise it needed no cluster.
                self.end(replace(call.record(Outcome.CANCELLED), end=JobEnd(given_up=left[0])))
        if not has_open_jobs and (had_any or self._early.by_client):
            self.post_open(())

    def close(self) -> None:
        while self._early.by_client:
            self.end(self._early.by_client.popitem()[1].record(Outcome.INTERRUPTED))
        self.report_last_acts()
        self.post_open(())
