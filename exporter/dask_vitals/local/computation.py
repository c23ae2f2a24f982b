"""The account of one computation that has no cluster, made of the same parts as that of a cluster's job."""

from __future__ import annotations

import os
from dataclasses import replace
from time import monotonic
from types import SimpleNamespace
from typing import Any

from dask.utils import key_split

from dask_vitals.client import calls, errors, names
from dask_vitals.common.text import error_text, shorten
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
from dask_vitals.scheduler.core.bus import ErrorFacts, TaskPeaked
from dask_vitals.scheduler.core.inputs import files_of, index_of
from dask_vitals.scheduler.jobs.peaks import TaskPeaks
from dask_vitals.scheduler.jobs.samples import TaskSamples
from dask_vitals.scheduler.jobs.summary import summarise
from dask_vitals.scheduler.jobs.totals import JobTotals
from dask_vitals.scheduler.symptoms.splits import AssignedTask, split_of
from dask_vitals.scheduler.taps.submissions import Submission
from dask_vitals.scheduler.taps.task_sites import TaskSites
from dask_vitals.scheduler.taps.worker_probes import dated
from dask_vitals.worker import frames
from dask_vitals.worker.growth import key_id
from dask_vitals.worker.tokens import name_of

CLIENT = "local"


class Computation:
    def __init__(self, number: int, scheduler: str, threads: int, sites: TaskSites, samples: TaskSamples) -> None:
        """Make it on the thread that computes."""
        metadata = calls.own_origin().fields | {BUILD_FIELD: 0.0}
        self._call = Submission({"client": CLIENT, "keys": (), "span_metadata": metadata}, 0)
        self.totals = JobTotals(number, CLIENT, self._call.site, self._call, 0)
        self.totals.note_cluster(threads if scheduler == "processes" else 1, threads, os.cpu_count() or 1, 1)
        self.scheduler, self._sites, self._samples, self._peaks = scheduler, sites, samples, TaskPeaks()
        self._graph: Any = {}
        self._state: dict[str, Any] = {}
        self._large: dict[Any, int] = {}  # The results that are held.
        self._failed_key: Any = None
        self._looked = monotonic()
        self.memory: MemorySplit | None = None
        self.end: JobEnd | None = None

    def begin(self, graph: Any, state: dict[str, Any]) -> None:
        job, self._graph, self._state = self.totals, graph, state
        self._call.built = self._looked = job.first_built = job.first_run = monotonic()
        self._call.new_tasks = len(state["waiting"]) + len(state["ready"])
        job.add(self._call)

    def task_ended(self, key: Any, seconds: float, cpu: float | None, nbytes: int, failed: bool) -> None:
        job = self.totals
        if failed:
            self._failed_key, job.failed_seconds = self._failed_key or key, job.failed_seconds + seconds
            return
        job.credit(prefix := key_split(key), 1, seconds, 0.0)
        totals = job.totals(prefix)
        totals.longest = max(totals.longest, seconds)
        if cpu is not None:
            totals.cpu, totals.waiting = totals.cpu + min(cpu, seconds), totals.waiting + max(0.0, seconds - cpu)
            job.explained_seconds += seconds
        if type(key) is tuple:
            tasks, _, before = totals.groups.get(name := name_of(key), (0, 0, 0))
            totals.credit_group(name, 1, seconds, round((before + nbytes) / (tasks + 1)))
        if nbytes >= MiB:
            self._large[key] = nbytes

    @property
    def held_bytes(self) -> int:
        cache = self._state.get("cache", ())
        self._large = {key: nbytes for key, nbytes in self._large.items() if key in cache}
        return sum(self._large.values())

    def look(self, report: dict[str, Any], limit: int) -> None:
        """``report`` is the probe's, as a worker would send it."""
        job, now = self.totals, monotonic()
        seconds, self._looked = now - self._looked, now
        for key in list(self._state.get("running", ()))[: job.threads]:
            job.totals(key_split(key))
        for times in report.get("times", ()):
            job.totals(times["prefix"])
            self._samples.add(dated(times, now))
        for peak in report.get("task_peaks", ()):
            self._peaks.add(TaskPeaked(**peak | {"fatal": limit, "midway": now + peak["midway"]}))
        for _ in (*self._samples.take([job]), *self._peaks.take([job])):
            pass
        job.running, ready = len(self._state.get("running", ())), len(self._state.get("ready", ()))
        job.pass_time(seconds, [job], job.threads, job.running + ready)
        job.idle.seconds += seconds
        job.idle.unassigned[Idle.NARROW] += seconds * max(0, job.threads - job.running - ready)
        job.idle.sampled[Idle.SCHEDULER] += seconds * job.threads  # A thread that has work waits for nothing else.
        job.worker_peak = job.worker_held = max(job.worker_peak, report.get("peak", 0))
        job.worker_limit, job.idle.machine_bytes, job.stored = limit, limit, max(job.stored, self.held_bytes)

    def note_memory(self, report: dict[str, Any]) -> None:
        running = [(key, self._state["dependencies"].get(key, ())) for key in list(self._state.get("running", ()))]
        assigned = [
            AssignedTask(
                shorten(key_split(key), 80), "", key_id(key), sum(self._large.get(one, 0) for one in inputs), 0
            )
            for key, inputs in running
        ]
        self.memory = split_of(
            report, assigned, self.totals.threads, lambda said: self._sites.place(said, CLIENT, None)
        )

    def finish(self, error: BaseException | None, keeps_text: bool) -> None:
        job = self.totals
        job.computed = job.ended = job.last_stop = monotonic()
        if isinstance(error, KeyboardInterrupt):
            job.dropped_tasks, self.end = True, JobEnd(given_up=GivenUp.INTERRUPT, site=job.site)
        elif error is not None:
            job.end.error = ErrorFacts(failure := self._failure(error, keeps_text))
            self.end = JobEnd(failure, 1, exception=failure.exception, is_attended=errors.is_attended())
        self._graph, self._state, self.memory = {}, {}, None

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
        program = Program(shorten(calls.who()["script"], 60), names.launch(), names.packages())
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
