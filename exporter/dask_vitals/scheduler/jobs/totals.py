"""The running totals of one job. Times are those of the monotonic clock."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from dask_vitals.model import Inputs, Requirement, Resent
from dask_vitals.scheduler.core.bus import ErrorFacts, WorkerIdled
from dask_vitals.scheduler.core.origins import origin_of
from dask_vitals.scheduler.jobs.outliers import Comparison
from dask_vitals.scheduler.taps.submissions import Submission

_MOST_KEYS = 1024
_DOWNLOAD_PAUSE_SECONDS = 1.0  # A result that is fetched later than this is no part of the job's time.
_MOST_OPERATIONS, _MOST_GROUPS = 200, 8
OTHER = "other"


@dataclass(slots=True)
class OperationTotals:
    """Of one operation."""

    tasks: float = 0.0
    seconds: float = 0.0
    killed: float = 0.0  # The seconds of its tasks whose workers left under them.
    running: float = 0.0  # The same for those that still run, or did so when they were cancelled.
    longest: float = 0.0
    cpu: float = 0.0  # These two come later, from heartbeats.
    waiting: float = 0.0
    peak: int | None = None
    peak_is_estimated: bool = False
    points: dict[int, tuple[int, int]] = field(default_factory=dict)  # Inputs and their peaks, by size.
    result_bytes: int = 0  # Of one task.
    first: float = math.inf  # When its tasks began and ended.
    last: float = 0.0
    longest_key: Any = None
    longest_inputs: Inputs | None = None
    # These are from the workers' samples, so only their shares count.
    sampled: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    places: dict[tuple[Any, str | None, str | None], list[float]] = field(default_factory=dict)
    rows: dict[str, tuple[int, int]] = field(default_factory=dict)  # As a worker reports them.
    groups: dict[str, list[float]] = field(default_factory=dict)  # Tasks, seconds and bytes, for the first few.
    repeated_steps: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    workers: Comparison | None = None

    def note_times(self, began: float, ended: float) -> None:
        self.first, self.last = min(self.first, began), max(self.last, ended)

    def note_killed(self, group: str, seconds: float) -> None:
        self.killed += seconds
        if group in self.groups or len(self.groups) < _MOST_GROUPS:
            self.groups.setdefault(group, [0.0, 0.0, 0.0])[1] += seconds

    @property
    def all_seconds(self) -> float:
        return self.seconds + self.killed + self.running

    def credit_group(self, name: str, tasks: float, seconds: float, each_bytes: int) -> None:
        if name in self.groups or len(self.groups) < _MOST_GROUPS:
            known = self.groups.get(name, [0.0, 0.0, 0.0])
            self.groups[name] = [known[0] + tasks, known[1] + seconds, (known[0] + tasks) * each_bytes]
        self.result_bytes = max(self.result_bytes, each_bytes)

    @property
    def unexplained(self) -> float:
        return max(0.0, self.seconds - self.cpu - self.waiting)


class IdleTotals:
    """In seconds of threads, unless the name says otherwise."""

    def __init__(self) -> None:
        self.seconds = self.scheduler_seconds = 0.0  # Of wall time: surveyed, and with the scheduler's loop busy.
        self.handed_bytes = self.machine_bytes = 0
        self.unassigned: dict[str, float] = defaultdict(float)  # By part, as the scheduler saw it.
        self.sampled: dict[str, float] = defaultdict(float)  # As the workers did.
        self.held_by: dict[str | None, float] = defaultdict(float)
        self.places: dict[tuple[Any, str | None], float] = {}  # In the workers' loops.

    def credit(self, report: WorkerIdled, share: float, most_places: int) -> None:
        self.machine_bytes = min(self.machine_bytes or report.machine, report.machine)
        for part, seconds in report.seconds.items():
            self.sampled[part] += seconds * share
        for own, call, seconds in report.places:
            if (place := (tuple(map(tuple, own)), call)) not in self.places and len(self.places) >= most_places:
                del self.places[min(self.places, key=self.places.__getitem__)]
            self.places[place] = self.places.get(place, 0.0) + seconds * share


@dataclass
class EndNotes:
    """What has been heard of one job so far."""

    error: ErrorFacts | None = None
    failed_tasks: int = 0
    given_up: str | None = None
    site: str | None = None
    exception: str | None = None
    was_cancelled_under_it: bool = False  # Its client waited for a result, and got a cancellation.
    dropped_tasks: bool = False  # A cancel took tasks that were pending.
    lost_unasked: dict[str, float] = field(default_factory=dict)  # When workers left with work, if not meant to.
    unmet: Requirement | None = None
    interrupted_at: float = math.inf
    lost_scattered_data: bool = False
    could_not_load: bool = False
    versions: dict[str, tuple[str, ...]] = field(default_factory=dict)


class JobTotals:
    def __init__(self, number: int, client: str | None, site: str | None, first: Submission, streak: int) -> None:
        self.id, self.client, self.site, self.streak = number, client, site, streak
        self.single, self.persists = first.single, first.persists
        self.name = first.name if type(first.name) is str else None
        self.library = origin_of(first.origin, first.collections).library
        self.times_client = first.client_seconds is not None
        self.started, self.first_built = first.started, first.built
        self.last_built = self.ended = first.built
        self.first_run = math.inf
        self.last_stop = 0.0  # Of its own groups' tasks.
        self.computed: float | None = None
        self.keys: tuple[set[Any], set[Any]] = set(), set()  # A sample of the wanted ones: newer, older.
        self.has_more_keys = False
        self.was_fetched = False  # Its client asked for all its results at once, as it does when they are there.
        self.submissions = self.tasks = self.bytes_in = self.bytes_out = 0
        self.client_build = self.receive = self.build = self.gather = 0.0
        self.operations: dict[str, OperationTotals] = {}
        self.busy_seconds = self.explained_seconds = self.finished_tasks = 0.0
        self.process_cpu = 0.0  # Of its workers' whole processes, while they ran its tasks.
        self.transfer = self.spill = self.spilled_bytes = self.failed_seconds = 0.0
        self.open_groups = self.kept_at_first = 0
        self.shares_groups = self.is_blended = False
        self.end, self.idle = EndNotes(), IdleTotals()
        self.dropped_tasks = False  # At the last look, some had been released before they finished.
        self.disturbed = False
        self.narrow_seconds = 0.0
        self.running = 0
        self.running_starts = 0.0  # The sum of the times at which those began.
        self.in_progress = 0.0  # What its running tasks had run for, when it was last seen unfinished.
        self.at_once: defaultdict[int, float] = defaultdict(float)
        self.active_seconds = self.thread_seconds = self.lent_seconds = self.others_seconds = 0.0
        self.workers = self.threads = self.cores = self.hosts = 0
        self.worker_peak = self.worker_ceiling = self.worker_limit = self.worker_held = 0
        self.kept = 0, False  # A worker's most unexplained memory, and whether it trims at once.
        self.near_peak = self.near_fatal = 0
        self.near_operation: str | None = None
        self.builds: deque[float] = deque(maxlen=64)  # When its latest graphs were built.
        self.core_counts: dict[int, int] = {}  # By the id that the workers which share them give.
        self.pool: dict[str, Any] = {}
        self.first_site: str | None = None  # Where the tasks that it repeats were computed before.
        self.resent: Resent | None = None
        self.scheduler_cpu = 0.0  # Only if it shares its machine with the workers.
        self.lost_workers = self.stored = 0
        self.cut_short = 0.0  # What its tasks had run for when their workers left.

    def add(self, submission: Submission) -> None:
        self.submissions += submission.calls
        self.tasks += submission.new_tasks
        self.bytes_in += submission.nbytes
        self.client_build += submission.client_seconds or 0.0
        self.receive += submission.entered - submission.arriving
        self.build += submission.built - submission.entered
        self.last_built = self.ended = submission.built
        self.builds.append(submission.built)
        self.computed, self.was_fetched = None, False
        if len(self.keys[0]) >= _MOST_KEYS:
            self.keys, self.has_more_keys = (set(), self.keys[0]), True
        if len(submission.keys) > _MOST_KEYS:
            self.keys[0].update(islice(submission.keys, _MOST_KEYS))
            self.has_more_keys = True
        else:
            self.keys[0].update(submission.keys)

    def totals(self, prefix: str) -> OperationTotals:
        if (known := self.operations.get(prefix)) is None:
            name = prefix if len(self.operations) < _MOST_OPERATIONS else OTHER
            known = self.operations.setdefault(name, OperationTotals())
        return known

    def credit(self, prefix: str, tasks: float, seconds: float, transfer: float) -> None:
        totals = self.totals(prefix)
        totals.tasks += tasks
        totals.seconds += seconds
        self.finished_tasks += tasks
        self.busy_seconds += seconds
        self.transfer += transfer

    @property
    def failed(self) -> bool:
        return self.end.error is not None

    @property
    def unexplained_seconds(self) -> float:
        return self.busy_seconds - self.explained_seconds

    def pass_time(self, seconds: float, active: Sequence[JobTotals], threads: int, ready: float) -> None:
        """Jobs that overlap each have the threads that they use, and equal parts of the idle ones."""
        if self.first_run == math.inf or seconds <= 0:
            return
        self.active_seconds += seconds
        self.thread_seconds += seconds * threads
        self.narrow_seconds += seconds * max(0, threads - ready)
        self.at_once[_rounded_up(self.running)] += seconds
        if len(begun := [job for job in active if job.first_run < math.inf]) > 1:
            others = sum(job.running for job in begun) - self.running
            idle = max(0, threads - others - self.running)
            self.others_seconds += seconds * others
            self.lent_seconds += seconds * (others + idle * (1 - 1 / len(begun)))

    def note_cluster(self, workers: int, threads: int, cores: int, hosts: int) -> None:
        if threads >= self.threads:
            self.workers, self.threads, self.cores, self.hosts = workers, threads, cores, hosts

    def finish(self, since: float, now: float) -> None:
        """It was found done now, and was not at the survey before."""
        exact = self.last_stop and not self.shares_groups and self.finished_tasks >= self.tasks
        since = max(since, self.last_built)  # A worker's clock can be off, so this bounds it too.
        guess = (since + now) / 2 if self.tasks and (self.finished_tasks or not self.failed) else since
        self.computed = max(self.last_built, min(now, max(since, self.last_stop) if exact else guess))
        self.ended = max(self.ended, self.computed)

    def note_download(self, started: float, ended: float | None, nbytes: int, now: float) -> None:
        if self.computed is None or started - self.ended < _DOWNLOAD_PAUSE_SECONDS:
            if ended is None:
                self.ended = max(self.ended, now)  # Or the job would be filed before its result has arrived.
            else:
                self.ended, self.gather = max(self.ended, ended), self.gather + ended - started
        self.bytes_out += 0 if ended is None else nbytes


def job_that_ran(jobs: Sequence[JobTotals], prefix: str, key: Any, when: float) -> JobTotals | None:
    """Of several jobs with that operation, the one that was running then, or else the one that wants the task."""
    running_it = [job for job in jobs if prefix in job.operations]
    meanwhile = [job for job in running_it if job.first_built < when < (job.computed or math.inf)]
    # A job's groups close some time before it is found to be done.
    unfinished = [job for job in meanwhile if job.open_groups or when < job.last_stop]
    wanting = [job for job in running_it if any(key in keys for keys in job.keys)]
    return next((found[0] for found in (meanwhile, unfinished, wanting) if len(found) == 1), None)


def _rounded_up(count: int) -> int:
    """To its two leading binary digits, so that a large cluster gives few different counts."""
    step = 1 << max(0, count.bit_length() - 2) if count > 8 else 1
    return -(-count // step) * step
