"""Accounts for jobs, from graph submissions, Dask's totals for each task group, and the workers' heartbeats.

A group's totals say at once how long its tasks ran. Heartbeats say later, by prefix, how much of that was CPU.
"""

from __future__ import annotations

import asyncio
import itertools
import time
from collections import deque
from dataclasses import replace
from itertools import islice
from time import monotonic
from typing import Any

from dask_vitals.common.capped import CappedDict
from dask_vitals.common.settings import Settings
from dask_vitals.model import (
    CLIENT_TOPIC,
    LONG_JOB_SECONDS,
    Episode,
    GivenUp,
    Job,
    JobFacts,
    Outcome,
    Raiser,
    Status,
)
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.bus import (
    Bus,
    ClientClosing,
    DataSent,
    DownloadStarted,
    EpisodeChanged,
    JobEnded,
    KeysCancelled,
    TaskErred,
    TaskPeaked,
    TasksSampled,
    WorkerIdled,
    WorkerLeft,
    WorkerPeaked,
)
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.ledger import Ledger, current_work
from dask_vitals.scheduler.core.owners import owner_of
from dask_vitals.scheduler.core.signal import Signal, Tick
from dask_vitals.scheduler.core.slicing import Walk
from dask_vitals.scheduler.core.writer_thread import WriterThread
from dask_vitals.scheduler.jobs.calls import EarlyCalls
from dask_vitals.scheduler.jobs.endings import JobEndings
from dask_vitals.scheduler.jobs.filing import MOST_REMEMBERED, Filing
from dask_vitals.scheduler.jobs.groups import Groups
from dask_vitals.scheduler.jobs.heartbeats import WorkerHeartbeats
from dask_vitals.scheduler.jobs.idleness import Idleness
from dask_vitals.scheduler.jobs.peaks import TaskPeaks
from dask_vitals.scheduler.jobs.repeats import RepeatedData
from dask_vitals.scheduler.jobs.samples import TaskSamples
from dask_vitals.scheduler.jobs.summary import outcome_of, summarise
from dask_vitals.scheduler.jobs.table import BURST_PAUSE_SECONDS, JobTable
from dask_vitals.scheduler.jobs.totals import JobTotals
from dask_vitals.scheduler.tables.tasks import Tasks
from dask_vitals.scheduler.tables.worker_memory import WorkerMemory
from dask_vitals.scheduler.tables.workers import Workers
from dask_vitals.scheduler.taps.callers import Callers
from dask_vitals.scheduler.taps.endings import Endings
from dask_vitals.scheduler.taps.graph_steps import GraphSteps
from dask_vitals.scheduler.taps.graphs import Graphs
from dask_vitals.scheduler.taps.submissions import Submission
from dask_vitals.scheduler.taps.task_sites import TaskSites

_PENDING = frozenset(("waiting", "queued", "no-worker", "processing"))
_WITHOUT_A_GRAPH = (Raiser.CLIENT_BUILD, Raiser.CLIENT_SEND, Raiser.CLIENT_FETCH, Raiser.LOCAL, "interrupted")


class Jobs(Signal):
    name, provides = "jobs", "jobs"
    period = 0.25

    def __init__(
        self,
        scheduler: Any,
        graphs: Graphs,
        steps: GraphSteps,
        tasks: Tasks,
        workers: Workers,
        worker_memory: WorkerMemory,
        episodes: Episodes,
        writer_thread: WriterThread,
        sites: TaskSites,
        endings: Endings,
        callers: Callers,
        ledger: Ledger,
        settings: Settings,
        bus: Bus,
    ) -> None:
        super().__init__()
        early = EarlyCalls(ledger, itertools.count(1).__next__)
        self._table, self._early = JobTable(early), early
        self.jobs = self._table.jobs
        self._scheduler, self._callers, self._bursts = scheduler, episodes.callers, graphs.bursts
        self._steps, self._tasks, self._workers, self._sites, self._bus = steps, tasks, workers, sites, bus
        self._groups, self._worker_memory = Groups(scheduler), worker_memory
        self._idleness = Idleness(scheduler)
        self._heartbeats = WorkerHeartbeats(scheduler, self._groups)
        self.episodes: dict[int, Episode] = CappedDict(MOST_REMEMBERED)  # The latest that struck a job.
        self._peaks, self._samples, self._sent = TaskPeaks(), TaskSamples(sites), RepeatedData()
        self._downloads: deque[DownloadStarted] = deque(maxlen=5000)
        self._highs: deque[tuple[float, int]] = deque(maxlen=1000)  # Each is higher than all after it.
        self._surveyed = monotonic()
        self._endings = JobEndings(scheduler, endings, callers, sites, settings.error_text)
        self._filing = Filing(writer_thread, episodes, self._endings, early, bus)
        self._posted = self._current_as_of = self._cpu = 0.0

    def install(self) -> None:
        self._heartbeats.install(self.hook)
        self._bus.listen(Submission, self.hook.safe(self._submitted))
        self._endings.install(self.hook)
        self._bus.listen(TaskErred, self.hook.safe(self._task_erred))
        self._bus.listen(KeysCancelled, self.hook.safe(self._cancelled))
        self._bus.listen(ClientClosing, lambda closing: self._endings.client_left(closing.client, GivenUp.CLOSED))
        self._bus.listen(WorkerLeft, self.hook.safe(self._note_why_it_left))
        self._bus.listen(TaskPeaked, self._peaks.add)
        self._bus.listen(TasksSampled, self._samples.add)
        self._bus.listen(WorkerIdled, self._idleness.add)
        self._bus.listen(DataSent, self.hook.safe(self._sent.note))
        self._bus.listen(WorkerPeaked, self._peaks.note_report)
        self._bus.listen(EpisodeChanged, self.hook.safe(self._note_episode))
        self._bus.listen(DownloadStarted, self._downloads.append)

    def _submitted(self, submission: Submission) -> None:
        if not self._steps.hook.active:  # Then nothing is known of its tasks.
            return
        if not self.jobs:
            self._surveyed = submission.built
        job, self._heartbeats.wanted = self._table.job_for(submission), True
        if job.computed is not None:  # A burst goes on.
            self._bus.emit(JobEnded(job.id, Outcome.RUNNING))
        job.add(submission)
        self._sent.charge(job, submission)
        self._groups.adopt(job, submission)
        self._endings.submitted(job, submission)
        self._filing.last_acts.pop(submission.client, None)

    def walk(self) -> Walk:
        with self._bursts.paused():
            yield from self._survey()

    def _survey(self) -> Walk:
        self._filing.follow_early_calls(bool(self.jobs))
        self._filing.report_last_acts()
        if not self.jobs:
            self._downloads.clear()
            self._peaks.clear()
            self._samples.clear()
            self._idleness.clear()
            return
        since, now = self._surveyed, monotonic()
        self._surveyed, cpu, self._cpu = now, time.process_time() - self._cpu, time.process_time()
        active = [job for job in self.jobs if job.computed is None]
        for job in active:
            job.dropped_tasks, job.in_progress = False, job.running * now - job.running_starts
        yield from self._groups.settle(since)
        yield from self._heartbeats.take(self.jobs)
        yield from self._peaks.take(self.jobs)
        yield from self._samples.take(self.jobs)
        yield from self._idleness.take(self.jobs, since, len(self._scheduler.queued), len(self._scheduler.unrunnable))
        cluster = len(self._scheduler.workers), self._scheduler.total_nthreads, self._local_cores()
        ready = sum(self._tasks.states[state] for state in ("processing", "queued", "no-worker"))
        for job in active:
            job.pass_time(now - max(since, job.first_built), active, self._scheduler.total_nthreads, ready)
            job.disturbed |= bool(self._workers.paused)
            job.note_cluster(*cluster, len(self._scheduler.host_info))
            job.scheduler_cpu += min(cpu, now - since) if job.cores and job.active_seconds else 0.0
            if self._is_done(job):
                self._finish(job, since)
            yield
        yield from self._note_downloads()
        yield from self._file(now)
        self._current_as_of = now

    def on_event(self, topic: str, event: dict[str, Any]) -> None:
        action, client = event.get("action"), event.get("client")
        if topic == CLIENT_TOPIC and type(client) is str:
            if action == "raised":
                self._raised_in_client(client, event)
            elif action in ("hello", "cancelling", "exiting"):
                self._endings.client_said(client, event)
        elif action == "remove-client" and type(client) is str:
            self._endings.client_left(client, GivenUp.VANISHED)
        elif action == "update-graph" and event.get("status") == "error" and (work := current_work.get()):
            self._endings.graph_erred(work.client)
        elif action == "could-not-load" or (action == "closing-worker" and "error" in str(event.get("reason"))):
            self._endings.worker_could_not_load(event.get("worker", topic), self._table.running())
        elif action == "add-worker" and topic == "all":
            # Dask logs this just before it knows the worker.
            asyncio.get_running_loop().call_soon(self.hook.safe(self._endings.worker_came), event.get("worker"))
        elif action == "remove-worker" and topic == "all":
            self._worker_left(event)

    def _worker_left(self, event: dict[str, Any]) -> None:
        if history := self._worker_memory.of.get(event["worker"]):
            self._idleness.note_loss(history.worker, self._table.running())
        for job in self._table.running():
            job.end.lost_scattered_data |= bool(event.get("lost-scattered-tasks"))
        if event.get("processing-tasks") or event.get("lost-computed-tasks"):
            self._samples.steps.note_loss(monotonic())
            for job in self._table.running():
                job.disturbed, job.lost_workers = True, job.lost_workers + 1
                if not event.get("expected"):
                    job.end.lost_unasked[event["worker"]] = monotonic()

    def _note_why_it_left(self, left: WorkerLeft) -> None:
        """Dask calls many a planned departure unexpected, as when a batch job is scaled down."""
        if left.planned:
            for job in self.jobs:
                job.end.lost_unasked.pop(left.address, None)

    def job_of(self, task: Any) -> JobTotals | None:
        return self._groups.job_of(task) if self.hook.active else None

    def facts_of(self, task: Any) -> JobFacts | None:
        if (job := self.job_of(task)) is None:
            return None
        if (totals := job.operations.get(task.prefix.name)) is None:
            return self._facts(job)
        return replace(self._facts(job), finished_peak=totals.peak, peaks=tuple(sorted(totals.points.values())))

    def _facts(self, job: JobTotals) -> JobFacts:
        is_brief = monotonic() - job.started < LONG_JOB_SECONDS
        return JobFacts(
            *(job.id, job.site, job.library),
            state=Outcome.RUNNING,
            lost_workers=job.lost_workers if job.end.lost_unasked else 0,
            is_attended=is_brief and bool(self._endings.of_client(job.client).is_attended),
        )

    def only_one_of(self, client: str | None) -> JobFacts | None:
        """The client's running job, unless it has several."""
        if call := self._early.by_client.get(client):
            return JobFacts(call.id, call.site, state=Outcome.RUNNING)
        own = self._table.running(client) if client else []
        return self._facts(own[0]) if len(own) == 1 else None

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

    def _finish(self, job: JobTotals, since: float) -> None:
        self._endings.look_for_errors(job, job.keys[0])
        job.finish(since, monotonic())
        self._bus.emit(JobEnded(job.id, outcome_of(job, Outcome.RUNNING)))

    def _task_erred(self, erred: TaskErred) -> None:
        job = self._table.with_key(erred.task.key) or self._groups.job_of(erred.task)
        if job is None and len(own := self._table.running(owner_of(self._scheduler, erred.task))) == 1:
            job = own[0]
        self._endings.task_erred(erred, job)

    def _cancelled(self, cancelled: KeysCancelled) -> None:
        for key in islice(cancelled.keys, 16):
            task = self._scheduler.tasks.get(key)
            if task is not None and task.state in _PENDING and (job := self._table.with_key(key) or self.job_of(task)):
                job.end.given_up, job.end.dropped_tasks = GivenUp.CANCEL, len(task.who_wants or ()) <= 1

    def _raised_in_client(self, client: str, event: dict[str, Any]) -> None:
        keys = event["keys"] if type(event.get("keys")) is tuple else ()
        job = next(filter(None, (self._table.with_key(key, client) for key in keys)), None)
        if job is None and keys:
            job = self._table.with_unknown_keys(client)
        if job is None and event.get("how") in _WITHOUT_A_GRAPH:
            job = self._table.job_without_a_graph(client, event)
        self._endings.of_client(client).last_raised = job.id if job else None
        if job is not None:
            self._endings.raised_in_client(job, event)

    def _note_downloads(self) -> Walk:
        for _ in range(len(self._downloads)):
            download = self._downloads.popleft()
            key, work = download.first_key, download.work
            if job := self._table.with_key(key, work.client) or self._table.with_unknown_keys(work.client):
                if work.ended is None:
                    self._downloads.append(download)
                job.was_fetched |= download.keys >= sum(map(len, job.keys)) and not job.has_more_keys
                job.note_download(work.started, work.ended, work.nbytes or work.small_bytes, monotonic())
            yield

    def _file(self, now: float) -> Walk:
        settled = [job for job in self.jobs if self._is_settled(job, now)]
        for job in settled:
            self._table.remove(job)
            self._groups.release(job)
            self._filing.end(self._record(job))
            yield
        if not self.jobs:
            self._heartbeats.rest()
        if settled or now - self._posted >= 1:
            self._posted, records = now, []
            for job in list(self.jobs):
                records.append(self._record(job))
                yield
            self._filing.post_open(records)

    def _is_settled(self, job: JobTotals, now: float) -> bool:
        if job.computed is None or now - job.ended < BURST_PAUSE_SECONDS:
            return False
        return not (self._awaits_heartbeats(job, now) or self._sites.awaits(job.client))

    def _awaits_heartbeats(self, job: JobTotals, now: float) -> bool:
        return now - job.ended < self._heartbeats.patience() and (
            job.unexplained_seconds > 0.02 * job.busy_seconds or self._peaks.is_due_for(job)
        )

    def _record(self, job: JobTotals, unfinished: Outcome = Outcome.RUNNING) -> Job:
        peak = next((high for when, high in list(self._highs) if when >= job.started), 0)
        record = summarise(job, monotonic(), unfinished, peak, self._callers.get(job.client or ""))
        return self._endings.complete(self._samples.complete(record, job), job)

    def is_current(self, asked: float) -> bool:
        """Whether the records hold all that had happened by then."""
        ended = (job for job in self.jobs if job.computed is not None)
        return not self.jobs or (
            self._current_as_of > asked and not any(self._awaits_heartbeats(job, monotonic()) for job in ended)
        )

    def records(self) -> list[Job]:
        return [*self._filing.ended, *map(self._record, self.jobs), *self._filing.early_records()]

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
        for job in jobs:
            if job.computed is None and self._is_done(job):
                self._finish(job, since)
        for _ in self._note_downloads():
            pass
        for job in jobs:
            unfinished = Outcome.CANCELLED if self._endings.was_given_up(job) else Outcome.INTERRUPTED
            self._filing.end(self._record(job, unfinished))
        self._filing.close()

    @property
    def busy_share(self) -> float:
        return min(1.0, self._heartbeats.busy / max(1, self._scheduler.total_nthreads))
