"""The account of one computation that has no cluster, made of the same parts as that of a cluster's job."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from time import monotonic
from types import SimpleNamespace
from typing import Any

from dask.utils import key_split

from dask_vitals.client import calls, errors, names
from dask_vitals.common.text import error_text, shorten
from dask_vitals.local.tasks import EndedTask
from dask_vitals.model import (
    BUILD_FIELD,
    Failure,
    GivenUp,
    Idle,
    Job,
    JobEnd,
    MemorySplit,
    MiB,
    Outcome,
    Program,
    Raiser,
)
from dask_vitals.scheduler.core.built import steps_of
from dask_vitals.scheduler.core.bus import ErrorFacts
from dask_vitals.scheduler.core.inputs import files_of, index_of
from dask_vitals.scheduler.jobs.samples import TaskSamples
from dask_vitals.scheduler.jobs.summary import summarise
from dask_vitals.scheduler.jobs.totals import JobTotals
from dask_vitals.scheduler.symptoms.splits import AssignedTask, split_of
from dask_vitals.scheduler.taps.submissions import Submission
from dask_vitals.scheduler.taps.task_sites import TaskSites
from dask_vitals.worker import frames
from dask_vitals.worker.growth import key_id
from dask_vitals.worker.tokens import name_of

CLIENT = "local"
_WRITES_A_SHUFFLE = "shuffle-partition"  # In the names of the tasks that write a shuffle to disk.


def own_call() -> Submission:
    """Of the thread that is about to compute."""
    metadata = calls.own_origin().fields | {BUILD_FIELD: 0.0}
    return Submission({"client": CLIENT, "keys": (), "span_metadata": metadata}, 0)


class Computation:
    """It stands for several, if one line computes again and again."""

    def __init__(
        self, number: int, call: Submission, scheduler: str, threads: int, sites: TaskSites, samples: TaskSamples
    ) -> None:
        self.totals = JobTotals(number, CLIENT, call.site, call, 0)
        self.totals.note_cluster(threads if scheduler == "processes" else 1, threads, os.cpu_count() or 1, 1)
        self.scheduler, self._sites, self._samples = scheduler, sites, samples
        self._graph: Any = {}
        self._state: dict[str, Any] = {}
        self._large: dict[Any, int] = {}  # The results that are held.
        self._failed_key: Any = None
        self._running_since: dict[Any, float] = {}
        self._looked, self._finished_before = monotonic(), 0
        self.memory: MemorySplit | None = None
        self.end: JobEnd | None = None
        self.was_interrupted = False

    def goes_on_with(self, call: Submission, scheduler: str, threads: int) -> bool:
        job = self.totals
        return (job.site, job.name, self.scheduler, job.threads) == (call.site, call.name, scheduler, threads)

    def begin(self, call: Submission, graph: Any, state: dict[str, Any]) -> None:
        job, self._graph, self._state = self.totals, graph, state
        call.built = self._looked = monotonic()
        call.new_tasks = len(state["waiting"]) + len(state["ready"])
        if job.submissions:  # The program's own time between two turns of its loop.
            job.idle.seconds += call.started - job.ended
            job.idle.unassigned[Idle.NARROW] += job.threads * (call.started - job.ended)
        else:
            job.first_built = job.first_run = call.built
        job.add(call)

    def has(self, key: Any) -> bool:
        return key in self._graph

    def task_ended(self, task: EndedTask) -> None:
        job, seconds = self.totals, task.seconds * task.stands_for
        if task.failed:
            self._failed_key, job.failed_seconds = self._failed_key or task.key, job.failed_seconds + seconds
            return
        job.credit(prefix := key_split(task.key), task.stands_for, seconds, 0.0)
        totals = job.totals(prefix)
        totals.longest = max(totals.longest, task.seconds)
        totals.note_times(task.started, task.started + task.seconds)
        if task.cpu is not None:
            cpu = min(task.cpu * task.stands_for, seconds)
            totals.cpu, totals.waiting = totals.cpu + cpu, totals.waiting + seconds - cpu
            job.explained_seconds += seconds
        if type(task.key) is tuple:
            tasks, _, before = totals.groups.get(name := name_of(task.key), (0, 0, 0))
            if not tasks and _WRITES_A_SHUFFLE in name:
                self._find_its_shuffle(task.key)
            totals.credit_group(
                name, task.stands_for, seconds, round((before + task.nbytes) / (tasks + task.stands_for))
            )
        if task.nbytes >= MiB:
            self._large[task.key] = task.nbytes

    def _find_its_shuffle(self, key: Any) -> None:
        """A barrier waits for it, and the shuffle's own tasks wait for that."""
        dependents = self._state["dependents"]
        reader = next((one for barrier in dependents[key] for one in dependents[barrier]), None)
        for step in steps_of(self._graph.get(reader)):
            if "shuffle" in step:
                self._sites.built.share(CLIENT, name_of(key), step)

    def count_held(self) -> int:
        """The bytes of its results."""
        cache = self._state.get("cache", ())
        self._large = {key: nbytes for key, nbytes in self._large.items() if key in cache}
        self.totals.stored = max(self.totals.stored, held := sum(self._large.values()))
        return held

    def look(self, report: dict[str, Any], limit: int, is_short_of_memory: bool) -> None:
        """``report`` is the probe's, as a worker would send it."""
        job, now, running = self.totals, monotonic(), list(self._state.get("running", ()))
        seconds, self._looked = now - self._looked, now
        self._note_running(running[: job.threads], now)
        job.running, ready = len(running), len(self._state.get("ready", ()))
        job.finished_tasks = self._finished_before + len(self._state.get("finished", ()))
        job.pass_time(seconds, [job], job.threads, job.running + ready)
        job.idle.seconds += seconds
        job.idle.unassigned[Idle.NARROW] += seconds * max(0, job.threads - job.running - ready)
        job.idle.sampled[Idle.SCHEDULER] += seconds * job.threads  # A thread that has work waits for nothing else.
        job.worker_peak = job.worker_held = max(job.worker_peak, report.get("peak", 0))
        job.worker_limit = job.idle.machine_bytes = limit
        self.memory = self._split(report, running) if is_short_of_memory else None

    def _note_running(self, keys: list[Any], now: float) -> None:
        for key in self._running_since:
            self.totals.totals(key_split(key)).running = 0.0
        self._running_since = {key: self._running_since.get(key, now) for key in keys}
        for key, since in self._running_since.items():
            totals = self.totals.totals(key_split(key))
            totals.note_times(now, now)
            totals.running += now - since

    def _split(self, report: dict[str, Any], running: list[Any]) -> MemorySplit:
        def assigned(key: Any) -> AssignedTask:
            inputs = sum(self._large.get(one, 0) for one in self._state["dependencies"].get(key, ()))
            return AssignedTask(shorten(key_split(key), 80), "", key_id(key), inputs, 0)

        locate = partial(self._sites.place, client=CLIENT, near=None)
        return split_of(report, list(map(assigned, running)), self.totals.threads, locate)

    def finish(self, error: BaseException | None, keeps_text: bool) -> None:
        job = self.totals
        job.computed = job.ended = job.last_stop = monotonic()
        if isinstance(error, KeyboardInterrupt):
            job.dropped_tasks, self.end = True, JobEnd(given_up=GivenUp.INTERRUPT, site=job.site)
        elif error is not None:
            job.end.error = ErrorFacts(failure := self._failure(error, keeps_text))
            self.end = JobEnd(failure, 1, exception=failure.exception, is_attended=errors.is_attended())
        self._graph, self._state, self._large, self.memory = {}, {}, {}, None
        if not isinstance(error, KeyboardInterrupt):
            self._note_running([], job.ended)
        self._finished_before = round(job.finished_tasks)

    def _failure(self, error: BaseException, keeps_text: bool) -> Failure:
        said = frames.of_an_error(frames.in_error(error))
        place, key = self._sites.place(said, CLIENT, None), self._failed_key
        # The synchronous scheduler lets the exception pass, so nothing reports its task.
        key = next(iter(running)) if key is None and len(running := self._state.get("running", ())) == 1 else key
        spec = self._graph.get(key)
        return Failure(
            Raiser.TASK,
            type(error).__name__[:60],
            error_text(error) if keeps_text else None,
            prefix=shorten(key_split(key), 60) if key else None,
            index=index_of(key),
            files=files_of(SimpleNamespace(run_spec=spec, dependencies=())),
            place=place,
            built=self._sites.built.of_a_task(CLIENT, steps_of(spec), place.function if place else None),
            raised_in=said["innermost"],
        )

    def record(self) -> Job:
        program = Program(shorten(calls.who()["script"], 60), names.launch(), names.packages(), errors.is_attended())
        record = summarise(self.totals, monotonic(), Outcome.RUNNING, 0, None)
        record = self._samples.complete(record, self.totals)
        state = Outcome.FINISHED if self.totals.computed is not None and self.end is None else record.state
        facts: dict[str, Any] = {
            "scheduler": self.scheduler,
            "memory": self.memory,
            "program": program,
            "end": self.end,
        }
        return replace(record, state=state, client=program.script, **facts)
