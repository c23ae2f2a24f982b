"""Says why threads had no task. The scheduler knows of those it gave none, and each worker of the rest."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Sequence
from time import monotonic, thread_time
from typing import Any

from dask_vitals.common.text import printable
from dask_vitals.model import RESTRICTION, Idle
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.bus import WorkerIdled
from dask_vitals.scheduler.core.slicing import Walk, batches
from dask_vitals.scheduler.jobs.totals import IdleTotals, JobTotals
from dask_vitals.worker import cores

_MOST_PLACES = 30
_LATE_SECONDS = 0.5  # A heartbeat this soon after a job still tells of it.
_MOST_STRETCH = 1.5  # Samples give shares, but too few of them explain nothing.


def _loop_seconds() -> float:
    """For which this thread ran, or was ready to."""
    times = cores.times_of(threading.get_native_id())
    return times.ran + times.queued if times else thread_time()


def _scarcest(worker: Any) -> tuple[str | None, float]:
    """The resource that its tasks ask for most, and the share of them that it can run at once."""
    shares = ((worker.resources.get(name, 0) / used, name) for name, used in worker.used_resources.items() if used > 0)
    share, name = min(shares, default=(1.0, None))
    return (name, share) if share < 1 else (None, 1.0)


class Idleness:
    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._reports: deque[WorkerIdled] = deque(maxlen=5000)
        self._threads: dict[str, float] = {}  # That have no task now, by part.
        self._held_by: str | None = None
        self._last: tuple[float, float, int] | None = None  # The time, the loop's seconds and the bytes sent.

    def add(self, report: WorkerIdled) -> None:
        self._reports.append(report)

    def note_loss(self, worker: Any, jobs: Sequence[JobTotals]) -> None:
        """What it had sampled since its last heartbeat has gone with it."""
        silent = max(0.0, internals.clock() - worker.last_seen)
        for job in jobs:
            job.idle.sampled[Idle.DEAD] += worker.nthreads * min(silent, monotonic() - job.first_built) / len(jobs)

    def clear(self) -> None:
        self._reports.clear()
        self._last = None

    def take(self, jobs: Sequence[JobTotals], since: float, queued: float, unrunnable: float) -> Walk:
        if active := [job for job in jobs if job.computed is None]:
            # A survey holds until the next. The last comes after the job's end, and finds every thread free.
            if is_first := self._last is None:
                yield from self._survey(queued, unrunnable)
            self._pass_time(active, since)
            if not is_first:
                yield from self._survey(queued, unrunnable)
        else:
            self._last = None
        for _ in range(len(self._reports)):
            report = self._reports.popleft()
            begun = [job for job in jobs if job.first_built < report.when]
            meanwhile = [job for job in begun if job.computed is None or report.when < job.computed + _LATE_SECONDS]
            for job in meanwhile:
                job.idle.credit(report, 1 / len(meanwhile), _MOST_PLACES)
            yield

    def _survey(self, queued: float, unrunnable: float) -> Walk:
        free = paused = surplus = held_back = wanting = most = 0.0
        spare: Any = Counter()
        fullest = None
        for batch in batches(list(dict.values(self._scheduler.workers)), 100):
            for worker in batch:
                threads, given = worker.nthreads, len(worker.processing) - len(worker.long_running)
                if worker.status.name != "running":
                    paused += max(0, threads - len(worker.executing))
                    continue
                running = min(threads, given)
                if worker.resources:
                    running = min(running, given * _scarcest(worker)[1])
                    held_back += min(threads, given) - running
                    wanting += given - running if running < min(threads, given) else 0
                    if given < threads:
                        spare.update(Counter(worker.resources) - Counter(worker.used_resources))
                free, surplus = free + max(0, threads - given), surplus + given - running
                if given - running > most:
                    most, fullest = given - running, worker
            yield
        unsent = min(free, queued)
        misplaced = min(free - unsent, self._movable(fullest, surplus, spare))
        rest = free - unsent - misplaced
        lacking = rest if wanting else min(rest, unrunnable)
        self._threads = {
            Idle.SCHEDULER: unsent,
            Idle.MISPLACED: misplaced,
            Idle.RESOURCE: held_back + lacking,
            Idle.NARROW: rest - lacking,
            Idle.PAUSED: paused,
        }

    def _movable(self, fullest: Any, surplus: float, spare: Any) -> float:
        """How many waiting tasks other workers could run, going by the worker that has the most."""
        self._held_by = None
        if fullest is None or (task := next(iter(fullest.processing), None)) is None:
            return 0.0
        if resource := _scarcest(fullest)[0]:
            self._held_by = printable(resource, 40)
            return min(surplus, spare[resource] // ((task.resource_restrictions or {}).get(resource) or 1))
        if task.worker_restrictions or task.host_restrictions:
            self._held_by = RESTRICTION
        return 0.0 if "p2p" in task.prefix.name else surplus  # A shuffle has placed its outputs for good.

    def _pass_time(self, active: Sequence[JobTotals], since: float) -> None:
        now, loop = monotonic(), _loop_seconds()
        sent = sum(stream.byte_count for stream in list(self._scheduler.stream_comms.values()))
        (then, loop_before, sent_before), self._last = self._last or (now, loop, sent), (now, loop, sent)
        begun = [job for job in active if job.first_run < now]
        for job in active:
            job.idle.handed_bytes += max(0, sent - sent_before) // len(active)
        for job in begun:
            totals, seconds = job.idle, max(0.0, now - max(since, job.first_run))
            totals.seconds += seconds
            totals.scheduler_seconds += seconds * min(1.0, (loop - loop_before) / max(now - then, 1e-9))
            for part, threads in self._threads.items():
                totals.unassigned[part] += threads * seconds / len(begun)
            if self._threads[Idle.MISPLACED]:
                totals.held_by[self._held_by] += self._threads[Idle.MISPLACED] * seconds


def split(idle: float, totals: IdleTotals, running_seconds: float, transfer: float) -> dict[str, float]:
    """The parts add up to ``idle``."""
    scale = min(_MOST_STRETCH, running_seconds / totals.seconds) if totals.seconds else 0.0
    parts = _scaled(totals.unassigned, idle, scale)
    claims: Any = Counter(totals.sampled)
    # A worker cannot tell whether the scheduler had a task for it.
    claims[Idle.SCHEDULER] -= sum(parts.values()) - parts.get(Idle.PAUSED, 0.0)
    claims[Idle.FETCHING] -= transfer
    parts.update(_scaled(+claims, idle - sum(parts.values()), _MOST_STRETCH))
    if totals.sampled.keys() <= {Idle.DEAD} and totals.seconds:  # The workers have no probe.
        parts[Idle.SCHEDULER] += (idle - sum(parts.values())) * totals.scheduler_seconds / totals.seconds
    found = {part: round(seconds, 3) for part, seconds in parts.items() if seconds >= 0.001}
    return found | {Idle.UNKNOWN: max(0.0, round(idle - sum(found.values()), 3))}


def _scaled(seconds: dict[str, float], room: float, most: float) -> Any:
    scale = min(most, max(0.0, room) / max(sum(seconds.values()), 1e-9))
    return Counter({part: amount * scale for part, amount in seconds.items()})
