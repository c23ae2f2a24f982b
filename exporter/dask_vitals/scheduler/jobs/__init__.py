"""Accounts for jobs, from graph submissions, Dask's totals for each task group, and the workers' heartbeats.

A group's totals say at once how long its tasks ran. Heartbeats say later, by prefix, how much of that was CPU.
"""

from __future__ import annotations

import itertools
import time
from collections import deque
from itertools import islice
from time import monotonic
from typing import Any

from dask_vitals.common.capped import CappedDict
from dask_vitals.common.recording import layout
from dask_vitals.model import Episode, Job, JobFacts, OpenJobs, Outcome, Status
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.bus import (
    Bus,
    DataSent,
    DownloadStarted,
    EpisodeChanged,
    TaskPeaked,
    TasksSampled,
    WorkerPeaked,
)
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.signal import Signal, Tick
from dask_vitals.scheduler.core.slicing import Walk
from dask_vitals.scheduler.core.writer_thread import WriterThread
from dask_vitals.scheduler.jobs.groups import Groups
from dask_vitals.scheduler.jobs.heartbeats import WorkerHeartbeats
from dask_vitals.scheduler.jobs.peaks import TaskPeaks
from dask_vitals.scheduler.jobs.repeats import RepeatedData
from dask_vitals.scheduler.jobs.samples import TaskSamples
from dask_vitals.scheduler.jobs.summary import summarise
from dask_vitals.scheduler.jobs.totals import JobTotals
from dask_vitals.scheduler.tables.tasks import Tasks
from dask_vitals.scheduler.tables.workers import Workers
from dask_vitals.scheduler.taps.graph_steps import GraphSteps
from dask_vitals.scheduler.taps.submissions import Submission
from dask_vitals.scheduler.taps.task_sites import TaskSites

_MOST_OPEN = 24  # Further clients and lines share one job that names no one.
_MOST_REMEMBERED = 100
_RAPID_SECONDS = 0.5
_RAPID_JOBS = 10  # From an unknown line, this many in a row make a burst.
_BURST_PAUSE_SECONDS = 2.0
_LONGEST_BURST_SECONDS = 600.0
_PENDING = frozenset(("waiting", "queued", "no-worker", "processing"))
Line = tuple[str | None, str | None]  # client, site


class Jobs(Signal):
    name, provides = "jobs", "jobs"
    period = 0.25

    def __init__(
        self,
        scheduler: Any,
        steps: GraphSteps,
        tasks: Tasks,
        workers: Workers,
        episodes: Episodes,
        writer_thread: WriterThread,
        sites: TaskSites,
        bus: Bus,
    ) -> None:
        super().__init__()
        self.jobs: list[JobTotals] = []
        self.ended: deque[Job] = deque(maxlen=_MOST_REMEMBERED)
        self._scheduler, self._callers, self._writer_thread = scheduler, episodes.callers, writer_thread
        self._steps, self._tasks, self._workers, self._bus = steps, tasks, workers, bus
        self._new_id = itertools.count(1).__next__
        self._latest: dict[Line, JobTotals] = {}
        self._groups = Groups(scheduler)
        self._heartbeats = WorkerHeartbeats(scheduler, self._groups)
        self.episodes: dict[int, Episode] = CappedDict(_MOST_REMEMBERED)  # The latest that struck a job.
        self._peaks, self._samples, self._sent = TaskPeaks(), TaskSamples(sites), RepeatedData()
        self._downloads: deque[DownloadStarted] = deque(maxlen=5000)
        self._highs: deque[tuple[float, int]] = deque(maxlen=1000)  # Each is higher than all after it.
        self._surveyed = monotonic()
        self._errors_until = time.time()
        self._filed = 0
        self._posted = self._current_as_of = self._cpu = 0.0

    def install(self) -> None:
        self._heartbeats.install(self.hook)
        self._bus.listen(Submission, self.hook.safe(self._submitted))
        self._bus.listen(TaskPeaked, self._peaks.add)
        self._bus.listen(TasksSampled, self._samples.add)
        self._bus.listen(DataSent, self.hook.safe(self._sent.note))
        self._bus.listen(WorkerPeaked, self._peaks.note_report)
        self._bus.listen(EpisodeChanged, self.hook.safe(self._note_episode))
        self._bus.listen(DownloadStarted, self._downloads.append)

    def _submitted(self, submission: Submission) -> None:
        if not self._steps.hook.active:  # Then nothing is known of its tasks.
            return
        line: Line = submission.client, submission.site
        if line not in self._latest and len(self._latest) >= _MOST_OPEN:
            line = None, None
        job = self._latest.get(line)
        if job is None or not self._joins(job, submission):
            if not self.jobs:
                self._surveyed = submission.built
            rapid = job is not None and submission.started - job.last_built < _RAPID_SECONDS
            streak = job.streak + 1 if job and rapid else 0
            self._latest[line] = job = JobTotals(self._new_id(), *line, submission, streak)
            self.jobs.append(job)
            self._heartbeats.wanted = True
        job.add(submission)
        self._sent.charge(job, submission)
        self._groups.adopt(job, submission)

    def _joins(self, job: JobTotals, submission: Submission) -> bool:
        if len(self.jobs) >= 2 * _MOST_OPEN:
            return True
        if submission.started - job.started > _LONGEST_BURST_SECONDS:
            return False
        if job.client is None:
            return True
        if job.single and submission.single:
            return job.computed is None or submission.started - job.ended < _BURST_PAUSE_SECONDS
        rapid = submission.started - job.last_built < _RAPID_SECONDS
        return rapid and (job.site is not None or job.streak >= _RAPID_JOBS)

    def walk(self) -> Walk:
        if not self.jobs:
            self._downloads.clear()
            self._peaks.clear()
            self._samples.clear()
            return
        since, now = self._surveyed, monotonic()
        self._surveyed, cpu, self._cpu = now, time.process_time() - self._cpu, time.process_time()
        active = [job for job in self.jobs if job.computed is None]
        self._note_errors()
        for job in active:
            job.dropped_tasks = False
        yield from self._groups.settle(since)
        yield from self._heartbeats.take(self.jobs)
        yield from self._peaks.take(self.jobs)
        yield from self._samples.take(self.jobs)
        ready = sum(self._tasks.states[state] for state in ("processing", "queued", "no-worker"))
        for job in active:
            job.pass_time(now - max(since, job.first_built), active, self._scheduler.total_nthreads, ready)
            job.disturbed |= bool(self._workers.paused)
            job.note_cluster(len(self._scheduler.workers), self._scheduler.total_nthreads, self._local_cores())
            job.scheduler_cpu += min(cpu, now - since) if job.cores and job.active_seconds else 0.0
            if self._is_done(job):
                job.finish(since, monotonic())
            yield
        yield from self._note_downloads()
        yield from self._file(now)
        self._current_as_of = now

    def on_event(self, topic: str, event: dict[str, Any]) -> None:
        if event.get("action") != "remove-worker" or topic != "all":
            return
        if event.get("processing-tasks") or event.get("lost-computed-tasks"):
            self._samples.steps.note_loss(monotonic())
            for job in self.jobs:
                job.disturbed |= job.computed is None
                job.lost_workers += job.computed is None

    def job_of(self, task: Any) -> JobTotals | None:
        return self._groups.job_of(task) if self.hook.active else None

    def facts_of(self, task: Any) -> JobFacts | None:
        if (job := self.job_of(task)) is None:
            return None
        totals = job.operations.get(task.prefix.name)
        return JobFacts(job.id, job.site, job.library, totals.peak if totals else None)

    def only_one_of(self, client: str | None) -> JobFacts | None:
        """The client's running job, unless it has several."""
        own = [job for job in self.jobs if client and job.client == client and job.computed is None]
        return JobFacts(own[0].id, own[0].site, own[0].library) if len(own) == 1 else None

    def _note_episode(self, changed: EpisodeChanged) -> None:
        if changed.episode.job is not None:
            self.episodes[changed.episode.id] = changed.episode

    def _local_cores(self) -> int:
        hosts = self._scheduler.host_info
        return (
            int(internals.cpu_count())
            if len(hosts) == 1 and next(iter(hosts)) in (self._scheduler.ip, "127.0.0.1")
            else 0
        )

    def _is_done(self, job: JobTotals) -> bool:
        """Its groups tell, unless they also hold the tasks of another job."""
        if job.open_groups and (not job.shares_groups or (job.has_more_keys and job.running)):
            return False
        tasks = self._scheduler.tasks
        keys = islice(itertools.chain(*job.keys), None if job.open_groups else 16)
        return not any((task := tasks.get(key)) is not None and task.state in _PENDING for key in keys)

    def _note_errors(self) -> None:
        fresh = list(itertools.takewhile(lambda e: e.timestamp > self._errors_until, self._scheduler.erred_tasks))
        for error in fresh[:20]:
            if job := self._job_with(error.key) or self._groups.owner_by_key(error.key):
                job.failed = True
        self._errors_until = fresh[0].timestamp if fresh else self._errors_until

    def _job_with(self, key: Any, client: str | None = None) -> JobTotals | None:
        for job in reversed(self.jobs):
            if (key in job.keys[0] or key in job.keys[1]) and client in (None, job.client):
                return job
        return None

    def _note_downloads(self) -> Walk:
        for _ in range(len(self._downloads)):
            download = self._downloads.popleft()
            key, work = download.first_key, download.work
            sampled = (b for b in reversed(self.jobs) if b.has_more_keys and work.client in (None, b.client))
            if job := self._job_with(key, work.client) or next(sampled, None):
                if work.ended is None:
                    self._downloads.append(download)
                job.note_download(work.started, work.ended, work.nbytes or work.small_bytes, monotonic())
            yield

    def _file(self, now: float) -> Walk:
        settled = [job for job in self.jobs if self._is_settled(job, now)]
        for job in settled:
            self.jobs.remove(job)
            self._groups.release(job)
            self._end(self._record(job))
            yield
        if settled:
            self._latest = {line: job for line, job in self._latest.items() if job in self.jobs}
        if not self.jobs:
            self._heartbeats.rest()
        if settled or now - self._posted >= 1:
            self._posted, records = now, []
            for job in list(self.jobs):
                records.append(self._record(job))
                yield
            self._writer_thread.post(layout.OPEN_JOBS, OpenJobs(tuple(records), self._filed))

    def _is_settled(self, job: JobTotals, now: float) -> bool:
        if job.computed is None or now - job.ended < _BURST_PAUSE_SECONDS:
            return False
        return not self._awaits_heartbeats(job, now)

    def _awaits_heartbeats(self, job: JobTotals, now: float) -> bool:
        return now - job.ended < self._heartbeats.patience() and (
            job.unexplained_seconds > 0.02 * job.busy_seconds or self._peaks.is_due_for(job)
        )

    def _end(self, job: Job) -> None:
        self.ended.append(job)
        self._writer_thread.post_job(job)
        self._filed += 1

    def _record(self, job: JobTotals, unfinished: Outcome = Outcome.RUNNING) -> Job:
        peak = next((high for when, high in list(self._highs) if when >= job.started), 0)
        record = summarise(job, monotonic(), unfinished, peak, self._callers.get(job.client or ""))
        return self._samples.complete(record, job)

    def is_current(self, asked: float) -> bool:
        """Whether the records hold all that had happened by then."""
        ended = (job for job in self.jobs if job.computed is not None)
        return not self.jobs or (
            self._current_as_of > asked and not any(self._awaits_heartbeats(job, monotonic()) for job in ended)
        )

    def records(self) -> list[Job]:
        return [*self.ended, *map(self._record, self.jobs)]

    def on_tick(self, tick: Tick) -> None:
        while self._highs and self._highs[-1][1] <= tick.memory.high:
            self._highs.pop()
        self._highs.append((tick.now, tick.memory.high))

    def report(self, status: Status) -> None:
        status.values["worker_threads_busy"] = self._heartbeats.busy

    def on_close(self) -> None:
        """A script often closes its cluster a moment after its job."""
        jobs, since = list(self.jobs), self._surveyed
        takers = self._heartbeats, self._peaks, self._samples
        for _ in itertools.chain(self._groups.settle(since), *(taker.take(jobs) for taker in takers)):
            pass
        self._note_errors()
        for job in jobs:
            if job.computed is None and self._is_done(job):
                job.finish(since, monotonic())
        for _ in self._note_downloads():
            pass
        for job in jobs:
            self._end(self._record(job, Outcome.INTERRUPTED))
        if jobs:
            self._writer_thread.post(layout.OPEN_JOBS, OpenJobs((), self._filed))

    @property
    def busy_share(self) -> float:
        return min(1.0, self._heartbeats.busy / max(1, self._scheduler.total_nthreads))
