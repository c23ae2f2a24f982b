"""The account of a job. As with all records, a new field needs a default."""

from __future__ import annotations

from dataclasses import dataclass, field

from dask_vitals.model.endings import JobEnd, Reason
from dask_vitals.model.incidents import Change, Incident, identity
from dask_vitals.model.vocabulary import FindingCause, Idle, Part, Use
from dask_vitals.model.worker_memory import Built, MemorySplit


@dataclass(frozen=True)
class Inputs:
    nbytes: int
    peer_bytes: int  # What other tasks of its operation take in.
    are_shuffled: bool = False
    pieces: int = 0  # The tasks of its step.


@dataclass(frozen=True)
class Operation:
    """A job's finished tasks of one prefix."""

    name: str
    tasks: int
    seconds: float
    longest: float = 0.0  # As seen in heartbeats, so it may be short by the time between two.
    peak: int | None = None  # The most that one of its tasks added to its worker.
    result: int = 0  # The mean size of its results.
    built: Built | None = None  # Of the step that took the most time.
    rows: int | None = None  # Of all its results, if they are tables.
    first: float | None = None  # When its tasks began and ended, in seconds from its job's start.
    last: float | None = None
    inputs: Inputs | None = None  # Of its longest task.
    killed: float = 0.0  # The seconds of further tasks, whose workers left under them.


@dataclass(frozen=True)
class TaskLine:
    """A line of the user's, and the worker time under it. Tasks that run none count under the line of their job."""

    site: str
    function: str  # The user's, or else the operation.
    seconds: float
    call: str | None = None  # The library call that took most of that time.
    blocked: float = 0.0  # Of the seconds, those in I/O or at a lock.
    submitted: bool = False  # It is the job's line.
    built: bool = False  # It built the tasks, and ``function`` is what it called.
    peak: int | None = None  # Of its largest task.
    bytes_out: int | None = None  # These two are known where it is the last step of its tasks.
    rows: int | None = None


@dataclass(frozen=True)
class Waits:
    """Where the threads that ran a job's tasks spent their seconds, by the kernel's own counts."""

    cpu: float = 0.0
    core: float = 0.0
    gil: float = 0.0
    lock: float = 0.0
    io: float = 0.0
    cores: int = 0  # That its workers may use.
    cluster_cpu: float = 0.0  # Of the workers' whole processes, and of a scheduler on their machine.
    throttled: float = 0.0  # The share of the time in which a CPU quota ran out.
    library_cpu: float = 0.0  # Of the workers' other threads.
    library_core: float = 0.0
    library_threads: int = 0  # The most that were at work in one worker.
    variables: tuple[str, ...] = ()  # Those that limit such threads.


@dataclass(frozen=True)
class Recomputed:
    """Tasks that the job's client had computed before."""

    seconds: float
    step: str  # The one that took the longest.
    first_site: str | None = None
    nbytes: int = 0  # At most what their results take.


@dataclass(frozen=True)
class Resent:
    """Data that the job's client had sent before."""

    times: int
    nbytes: int  # Of all those times together.
    seconds: float
    scattered: bool  # Rather than part of a graph.
    site: str | None = None


@dataclass(frozen=True)
class SlowWorker:
    """The slowest of the workers that ran one operation far more slowly than the rest."""

    address: str
    operation: str
    tasks: int
    seconds: float  # For each task.
    usual_seconds: float
    differs_in: str | None = None  # A field of ``Waits``.
    others: int = 0  # That were slow too.
    shares_a_host: bool = False  # With all of those.


@dataclass(frozen=True)
class Program:
    script: str
    launch: str  # Its jobs from one process share this.
    packages: dict[str, str] = field(default_factory=dict)
    is_attended: bool = True  # A person sits at it.


@dataclass(frozen=True)
class Cost:
    core_hours: float
    gib_hours: float
    wasted_core_hours: float
    wasted_gib_hours: float


@dataclass(frozen=True)
class Job:
    id: int
    started: float
    duration: float
    state: str
    client: str | None = None
    caller: str | None = None  # The script, user and host of a client that has no name.
    site: str | None = None
    library: str | None = None
    submissions: int = 1
    tasks: int = 0
    finished_tasks: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    scheduler_peak: int = 0
    parts: dict[str, float] = field(default_factory=dict)  # They add up to the duration.
    uses: dict[str, float] = field(default_factory=dict)
    operations: tuple[Operation, ...] = ()  # The few that took the most time.
    estimated: tuple[str, ...] = ()
    workers: int = 0
    threads: int = 0
    cores: int = 0  # Known only if all workers are on the scheduler's machine.
    at_once: dict[str, float] = field(default_factory=dict)  # Seconds, by how many of its tasks were running.
    others_seconds: float = 0.0  # The threads' time in other jobs' tasks meanwhile.
    worker_peak: int = 0
    worker_limit: int = 0
    worker_held: int = 0  # The most that one worker had in memory and on disk together.
    spilled_bytes: int = 0
    narrow_seconds: float | None = None  # The time of threads for which no task in the cluster was ready.
    disturbed: bool = False  # Workers paused meanwhile, or left with work.
    near_peak: int = 0  # A worker's memory when one of its tasks brought it nearest to being killed.
    near_fatal: int = 0  # Where that worker is killed.
    near_operation: str | None = None
    lines: tuple[TaskLine, ...] = ()  # The few that took the most time, the most first.
    waits: Waits | None = None
    recomputed: Recomputed | None = None
    resent: Resent | None = None
    lost_workers: int = 0
    redone_seconds: float = 0.0  # Of tasks that ran again because of those.
    stored: int | None = None  # The most that all workers held as results, in memory and on disk.
    largest_result: int = 0  # Of one task, as the mean of its operation.
    worker_ceiling: int | None = None  # No worker passed this during its tasks, by the kernel's own mark.
    end: JobEnd | None = None  # Unless it runs, or has finished.
    idle: dict[str, float] = field(default_factory=dict)  # As measured. Read ``idle_seconds``.
    loop_line: TaskLine | None = None  # Where workers' loops spent the most, if not in Dask. Its site may be empty.
    held_by: str | None = None  # What kept misplaced tasks where they were: ``RESTRICTION``, or a resource's name.
    handed_bytes: int = 0  # What the scheduler sent to workers meanwhile.
    scheduler_busy: float = 0.0  # The share of the time.
    slow_worker: SlowWorker | None = None
    hosts: int = 0
    machine_bytes: int = 0  # The memory of the smallest of those.
    worker_kept: int = 0  # The most that one worker held which was no task's, result or buffer.
    worker_kept_at_first: int = 0  # The same as the job began, or 0 if no worker had said.
    trims_at_once: bool = False  # Its workers were started with MALLOC_TRIM_THRESHOLD_=0.
    cut: Built | None = None  # What set the size of most of its tasks.
    name: str | None = None  # It stays the same when its line moves.
    program: Program | None = None
    scheduler: str | None = None  # "threads", "synchronous" or "processes", if it had no cluster.
    memory: MemorySplit | None = None  # Of its process, while that is short of memory and the job has no cluster.
    persists: bool = False  # The call was a persist.

    @property
    def idle_seconds(self) -> dict[str, float]:
        """The parts of its idle time. An older record has at most the narrow one."""
        idle = self.uses.get(Use.IDLE, 0.0)
        narrow = min(idle, self.narrow_seconds or 0.0)
        return self.idle or {Idle.NARROW: narrow, Idle.UNKNOWN: round(idle - narrow, 3)}

    @property
    def wait_seconds(self) -> dict[str, float] | None:
        """The parts of its waiting. The samples give their shares, and Dask gives the whole."""
        if self.waits is None:
            return None
        sampled: dict[str, float] = {name: getattr(self.waits, name) for name in WAIT_WORDS}
        # A task's thread sleeps while a library's threads compute for it, which counts as CPU.
        for name in ("io", "lock"):
            sampled[name] -= min(sampled[name], self.waits.library_cpu)
        whole, total = self.uses.get(Use.WAITING, 0.0), sum(sampled.values())
        if not total:
            return sampled | {"io": whole}
        return {name: round(whole * seconds / total, 3) for name, seconds in sampled.items()}

    @property
    def cost(self) -> Cost:
        """Of its share of the cluster. Time outside its finished tasks is wasted, and memory that was never used."""
        had = sum(self.uses.values())
        share = had / max(had + self.others_seconds, 1e-9) * self.mean_threads / max(1, self.threads)
        hours = share * self.duration / 3600
        cores = min(self.threads, (self.waits.cores if self.waits else self.cores) or self.threads)
        used = min(1.0, self.busy_seconds / max(share * self.threads * self.duration, 1e-9))
        gib = self.workers * max(self.worker_limit, self.worker_peak) / 2**30
        unused = gib - self.workers * self.worker_peak / 2**30
        return Cost(*(round(amount * hours, 6) for amount in (cores, gib, cores * (1 - used), unused)))

    @property
    def mean_threads(self) -> float:
        """``threads`` is the most that the cluster had, and it may have grown."""
        had = sum(self.uses.values()) + self.others_seconds
        is_whole = Use.IDLE in self.uses and had > 0 and self.compute_seconds > 0
        return min(self.threads, had / self.compute_seconds) if is_whole else self.threads

    @property
    def threads_each(self) -> int:
        return max(1, round(self.threads / max(1, self.workers)))

    @property
    def busy_seconds(self) -> float:
        return sum(self.uses.get(use, 0.0) for use in (Use.CPU, Use.WAITING, Use.UNKNOWN))

    @property
    def moving_seconds(self) -> float:
        """For which threads waited for data from other workers."""
        return self.uses.get(Use.TRANSFER, 0.0) + self.idle_seconds.get(Idle.FETCHING, 0.0)

    @property
    def compute_seconds(self) -> float:
        return self.parts.get(Part.COMPUTE, 0.0)


@dataclass(frozen=True)
class OpenJobs:
    jobs: tuple[Job, ...] = ()
    filed: int = 0  # How many have ended so far.


@dataclass(frozen=True)
class Finding:
    cause: FindingCause
    summary: str
    advice: str
    changes: tuple[Change, ...] = field(default=(), hash=False)
    predicted_seconds: float | None = None  # The job's duration with the first change.
    saves: float = 0.0  # The time of workers' threads that its advice would free.
    built_at: str | None = None


@dataclass(frozen=True)
class Sizing:
    """The cluster that would run a job as fast for less, or faster for the same."""

    n_workers: int
    threads_per_worker: int
    memory_limit: int
    predicted_seconds: float


@dataclass(frozen=True)
class JobReport:
    """A job with its diagnosis."""

    run: str
    cluster: str
    job: Job
    findings: tuple[Finding, ...] = ()
    incidents: tuple[Incident, ...] = ()  # Those that struck it.
    sizing: Sizing | None = None
    reason: Reason | None = None
    earlier: tuple[Job, ...] = ()  # Its last runs that finished, the oldest first.

    @property
    def id(self) -> str:
        return identity(self.run, self.job.id)


# The names in a job's ``estimated``.
WALL_SPLIT, WORKER_SPLIT, CLIENT_TIME = "phase_seconds", "worker_seconds", "client_build"
TASK_PEAKS = "peak_bytes"
PART_WORDS: dict[str, str] = {
    Part.CLIENT_BUILD: "building in the client",
    Part.GRAPH_RECEIVE: "sending the graph",
    Part.GRAPH_BUILD: "building in the scheduler",
    Part.WAITING: "waiting for workers",
    Part.COMPUTE: "computing",
    Part.RESULT_GATHER: "fetching results",
}
USE_WORDS: dict[str, str] = {
    Use.CPU: "CPU",
    Use.WAITING: "waiting inside tasks",
    Use.UNKNOWN: "in tasks, not split",
    Use.FAILED: "failed tasks",
    Use.KILLED: "killed tasks",
    Use.CANCELLED: "cancelled tasks",
    Use.TRANSFER: "transfer",
    Use.SPILL: "spill",
    Use.IDLE: "idle",
}
IDLE_WORDS: dict[str, str] = {
    Idle.NARROW: "with no task ready",
    Idle.MISPLACED: "while tasks waited at another worker",
    Idle.RESOURCE: "while tasks waited for a resource",
    Idle.WORKER_LOOP: "while the worker's loop was busy",
    Idle.SCHEDULER: "waiting for the scheduler",
    Idle.FETCHING: "fetching inputs",
    Idle.PAUSED: "paused",
    Idle.STARTING: "importing modules",
    Idle.DEAD: "on workers that were dying",
    Idle.UNKNOWN: "for an unknown reason",
}
RESTRICTION = "<restriction>"
WAIT_WORDS = {"core": "for a core", "gil": "for the GIL", "lock": "for a lock", "io": "for I/O or another thread"}
