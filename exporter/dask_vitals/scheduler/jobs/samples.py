"""Gives each job its lines and its waits, from the workers' samples. Those give shares, and Dask gives the seconds."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from heapq import nlargest
from itertools import islice
from typing import Any

from dask_vitals.common.text import printable, task_name
from dask_vitals.model import Idle, Job, Outcome, Recomputed, SlowWorker, TaskLine, Waits
from dask_vitals.scheduler.core.bus import TasksSampled
from dask_vitals.scheduler.core.internals import key_split
from dask_vitals.scheduler.core.slicing import Walk
from dask_vitals.scheduler.jobs import lines
from dask_vitals.scheduler.jobs.outliers import Comparison
from dask_vitals.scheduler.jobs.repeats import RepeatedSteps
from dask_vitals.scheduler.jobs.totals import JobTotals, OperationTotals, job_that_ran
from dask_vitals.scheduler.taps.task_sites import TaskSites

_TRIES = 4  # A heartbeat can overtake the word that its task has finished.
_MOST_PLACES, _MOST_LOOKED_AT, _MOST_COMPARED = 30, 12, 3
_LEAST_SAMPLED = 0.1  # Of an operation's time.


class TaskSamples:
    def __init__(self, sites: TaskSites) -> None:
        self.steps, self._sites = RepeatedSteps(), sites
        self._waiting: deque[tuple[TasksSampled, int]] = deque(maxlen=5000)

    def add(self, sampled: TasksSampled) -> None:
        self._waiting.append((sampled, _TRIES))

    def clear(self) -> None:
        self._waiting.clear()

    def take(self, jobs: Sequence[JobTotals]) -> Walk:
        for _ in range(len(self._waiting)):
            sampled, tries = self._waiting.popleft()
            prefix, key = sampled.prefix, sampled.key
            if tries and not any(prefix in job.operations for job in jobs):
                self._waiting.append((sampled, tries - 1))
                continue
            job = job_that_ran(jobs, prefix, key, (sampled.first + sampled.last) / 2)
            # Samples that span two jobs of one prefix cannot be told apart.
            if job and all(
                job_that_ran(jobs, prefix, None, end) in (job, None) for end in (sampled.first, sampled.last)
            ):
                _credit(job, sampled)
            for step in sampled.steps:
                if job := job_that_ran(jobs, prefix, None, (step[3] + step[4]) / 2):
                    self.steps.note(job, prefix, step)
            yield

    def complete(self, record: Job, job: JobTotals) -> Job:
        if record.state == Outcome.FINISHED:  # The last heartbeat may be older than its last task's end.
            for totals in job.operations.values():
                totals.running = 0.0
        operations = dict(nlargest(_MOST_LOOKED_AT, job.operations.items(), key=lambda item: item[1].all_seconds))
        redone = sum(_scaled(totals, totals.sampled.get("redone", 0.0)) for totals in operations.values())
        if job.lost_workers and record.state not in (Outcome.CANCELLED, Outcome.INTERRUPTED):
            redone += job.cut_short
        return replace(
            record,
            lines=lines.of(job, operations, self._sites),
            operations=tuple(lines.with_origin(op, job, self._sites) for op in record.operations),
            cut=lines.cut_of(job, self._sites),
            waits=_waits(job, list(operations.values())),
            recomputed=_recomputed(job, list(operations.values())),
            redone_seconds=round(redone, 2),
            loop_line=self._loop_line(job, record.idle.get(Idle.WORKER_LOOP, 0.0)),
            slow_worker=_slow_worker(operations) if job.computed is not None else None,
        )

    def _loop_line(self, job: JobTotals, seconds: float) -> TaskLine | None:
        """The function that took the most, at its costliest line."""
        places = job.idle.places
        if not places or not seconds:
            return None
        own, call = max(places, key=places.__getitem__)
        function = [frame[2] for frame in own[:1]] or call
        there = sum(s for (frames, other), s in places.items() if ([f[2] for f in frames[:1]] or other) == function)
        place = self._sites.place({"own": own, "call": call}, job.client, job.site)
        if place is None:
            return None
        share = min(1.0, there / job.idle.sampled[Idle.WORKER_LOOP])
        call = call and printable(call, 40)
        return TaskLine(place.site or "", printable(place.function or "", 40), round(seconds * share, 2), call)


def _make_room(places: dict[tuple[Any, str | None, str | None], list[float]]) -> None:
    """Each future has a step of its own, so the least place joins the others of its line, if there are any."""
    ran, blocked = places.pop(least := min(places, key=places.__getitem__))
    alike = (place for place in places if place[:2] == least[:2])
    if twin := next((place for place in alike if key_split(place[2] or "") == key_split(least[2] or "")), None):
        places[twin] = [places[twin][0] + ran, places[twin][1] + blocked]


def _credit(job: JobTotals, sampled: TasksSampled) -> None:
    totals = job.operations[sampled.prefix]
    for name, seconds in sampled.seconds.items():
        totals.sampled[name] += seconds
    for own, call, step, seconds, blocked in sampled.places:
        place = tuple(map(tuple, own)), call, step
        if place not in totals.places and len(totals.places) >= _MOST_PLACES:
            _make_room(totals.places)
        known = totals.places.get(place, [0.0, 0.0])
        totals.places[place] = [known[0] + seconds, known[1] + blocked]
    for group, (tables, rows) in (sampled.rows or {}).items():
        if group in totals.rows or len(totals.rows) < _MOST_PLACES:
            before = totals.rows.get(group, (0, 0))
            totals.rows[group] = before[0] + tables, before[1] + rows
    totals.workers = totals.workers or Comparison()
    totals.workers.add(sampled)
    job.core_counts[sampled.cores[0]] = sampled.cores[1]
    job.pool = max(job.pool, sampled.pool, key=lambda pool: pool.get("threads", 0))


def _slow_worker(operations: dict[str, OperationTotals]) -> SlowWorker | None:
    longest = islice(operations.items(), _MOST_COMPARED)
    return next(filter(None, (totals.workers.slow_worker(name) for name, totals in longest if totals.workers)), None)


def _waits(job: JobTotals, operations: list[OperationTotals]) -> Waits | None:
    """Unless most of its time was in operations that were sampled enough."""
    timed = [totals for totals in operations if totals.sampled.get("timed", 0.0) > _LEAST_SAMPLED * totals.seconds]
    if not job.busy_seconds or sum(totals.seconds for totals in timed) < 0.6 * job.busy_seconds:
        return None

    def total(name: str, of: str) -> float:
        shares = ((t.seconds, t.sampled.get(name, 0.0) / t.sampled[of]) for t in timed if t.sampled.get(of))
        return round(max(0.0, sum(seconds * share for seconds, share in shares)), 2)

    return Waits(
        cpu=total("cpu", "timed"),
        core=total("core", "timed"),
        gil=total("gil", "timed"),
        lock=total("lock", "timed"),
        io=total("io", "timed"),
        cores=sum(job.core_counts.values()),
        cluster_cpu=round(total("process", "timed") + job.scheduler_cpu, 2),
        throttled=round(min(1.0, total("throttled", "watched") / job.busy_seconds), 2),
        library_cpu=total("library_cpu", "watched"),
        library_core=total("library_core", "watched"),
        library_threads=job.pool.get("threads", 0),
        variables=tuple(job.pool.get("variables", ())),
    )


def _scaled(totals: OperationTotals, seconds: float) -> float:
    """One or two steps say nothing of many others."""
    compared = totals.sampled.get("compared", 0.0)
    if not seconds or (totals.sampled["steps"] < 3 and compared < totals.seconds / 2):
        return min(seconds, totals.seconds)
    return totals.seconds * seconds / compared


def _recomputed(job: JobTotals, operations: list[OperationTotals]) -> Recomputed | None:
    steps, nbytes = Counter[str](), 0.0
    for totals in operations:
        steps.update({name: _scaled(totals, seconds) for name, seconds in totals.repeated_steps.items()})
        if totals.repeated_steps:
            nbytes = max(nbytes, totals.tasks / job.submissions * max(totals.peak or 0, totals.result_bytes))
    if not steps:
        return None
    return Recomputed(round(steps.total(), 2), task_name(steps.most_common(1)[0][0]), job.first_site, int(nbytes))
