"""The records of symptoms. As with all records, a new field needs a default."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import ClassVar

from dask_vitals.model.jobs import Job
from dask_vitals.model.objects import Contents
from dask_vitals.model.pending import Footprint, PendingWork
from dask_vitals.model.records import Activity
from dask_vitals.model.worker_memory import JobFacts, TaskPlace

EPISODE_TYPES: dict[str, type[Episode]] = {}


@dataclass(frozen=True)
class Episode:
    """A symptom and what was measured during it. It stands alone, so it outlives the timeline."""

    tag: ClassVar[str]

    id: int
    started: float
    duration: float
    ongoing: bool
    # By id, what is known of its clients that have no name.
    callers: dict[str, str] = field(default_factory=dict, kw_only=True)
    job: JobFacts | None = field(default=None, kw_only=True)

    def clients(self) -> set[str]:
        """The ids in its own fields and in those of its parts."""
        parts = [part for value in vars(self).values() for part in (value if type(value) is tuple else (value,))]
        return {client for record in (self, *parts) if (client := getattr(record, "client", None))}

    def __init_subclass__(cls, tag: str = "") -> None:
        """The tag names the type in a recording, so it must never change."""
        if tag:
            cls.tag, EPISODE_TYPES[tag] = tag, cls


@dataclass(frozen=True)
class Contribution:
    """What one client moved through one source during a rise, and the growth that came with it."""

    source: str
    started: float
    client: str | None = None
    growth_bytes: int = 0
    total_bytes: int = 0
    inflight_bytes: int = 0
    least_bytes: int = 0  # The memory that its largest message needs, at the very least.
    messages: int = 0
    tasks: int | None = None
    step: str = ""  # Set while a graph is still being received or built.
    subject: str | None = None
    site: str | None = None
    materialize_bytes: int = 0  # Of the growth, what came during that step of its own graph.
    order_bytes: int = 0
    contents: Contents | None = None


@dataclass(frozen=True)
class MemorySpike(Episode, tag="Rise"):
    baseline_bytes: int
    peak_bytes: int
    growth_bytes: int
    import_bytes: int = 0
    settled: bool = True
    shared_process: bool = False
    contributions: tuple[Contribution, ...] = ()
    logged_bytes: int = 0  # What Dask's log of sent messages gained.
    tasks_gained: int = 0


@dataclass(frozen=True)
class Share:
    """Part of a stall, by where the time went."""

    place: str
    seconds: float
    subject: str | None = None
    client: str | None = None


@dataclass(frozen=True)
class Stall(Episode, tag="Stall"):
    shares: tuple[Share, ...] = ()
    cpu_seconds: float = 0.0
    cpu_wait_seconds: float = 0.0
    major_faults: int = 0
    graph: Activity | None = None
    stack: tuple[str, ...] = ()
    number: int = 0  # Counts the run's stalls, so that one seen from outside gets the same identity.
    tasks: int | None = None  # That the scheduler held.
    shared_process: bool = False


@dataclass(frozen=True)
class Floor:
    """The least memory used in a stretch of time, and what was known to be held then."""

    time: float
    rss: int
    tasks: int
    held: dict[str, float]


@dataclass(frozen=True)
class MemoryLeak(Episode, tag="Climb"):
    first: Floor
    last: Floor
    shared_process: bool = False


@dataclass(frozen=True)
class Download:
    """A result whose fetch failed because its worker died."""

    prefix: str
    nbytes: int
    deaths: int
    idle_deaths: int  # Those in which the worker had no task.
    client: str | None = None
    others: tuple[str, ...] = ()  # The prefixes of other results that the same call was fetching.


@dataclass(frozen=True)
class LoadError:
    """A task that workers could not unpickle."""

    exception: str
    module: str | None = None
    name: str | None = None  # What the module lacks, if it is there.
    workers: tuple[str, ...] = ()  # The first few.
    deaths: int = 1
    versions: dict[str, tuple[str, ...]] = field(
        default_factory=dict
    )  # Those that differ: a worker's, the scheduler's.


@dataclass(frozen=True)
class Departures(Episode, tag="Departures"):
    """Workers that left unasked. Those that passed their memory limit are never mixed with the rest."""

    reasons: dict[str, int]
    workers_before: int
    most_at_once: int
    lost_work: bool
    killed_tasks: int = 0
    prefix: str | None = None  # Of the tasks that most of them were running.
    tasks_total: int = 0
    tasks_done: int = 0
    tasks_involved: int = 0
    most_deaths_of_one_task: int = 0
    worker_limit: int = 0
    worker_threads: int = 0
    client: str | None = None
    distinct: int = 0  # Workers, of which one that its nanny restarts counts once.
    restarted: int = 0  # Departures after which the nanny still answered.
    endings: dict[str, int] = field(default_factory=dict)  # As nannies tell them: "signal 11", "status 1".
    footprints: tuple[Footprint, ...] = ()  # Of the last few that ran out of memory.
    download: Download | None = None
    worker_ttl: float = 0.0
    batch_jobs: dict[str, str] = field(default_factory=dict)  # By id, how some of the workers' jobs ended.
    batch_endings: dict[str, int] = field(default_factory=dict)  # The workers that left with each ending.
    workers_after: int | None = None
    rivals: tuple[str, ...] = ()  # Other prefixes that may have been running at as many of the departures.
    unconfirmed: int = 0  # Of those that ran out of memory, the ones for which only their own last report says so.
    crash: TaskPlace | None = None  # Where the latest crash was.
    hosts: int = 0  # The machines that the cluster's workers were on.
    load_error: LoadError | None = None
    error: str | None = None  # Dask's name for the error over which the latest of them closed itself.
    times: tuple[float, ...] = ()  # Of the first few, in seconds from its start.


@dataclass(frozen=True)
class Failures(Episode, tag="Failures"):
    tasks: int
    mean_error_bytes: int
    prefix: str | None = None
    client: str | None = None
    finished: int = 0
    exception: str | None = None  # Only its type: the text can hold data.
    place: TaskPlace | None = None
    module: str | None = None  # That they could not import.
    workers: tuple[str, ...] = ()  # The first few on which they could not.


@dataclass(frozen=True)
class Rejection(Episode, tag="Rejection"):
    """Graphs of one client that the scheduler could not take in."""

    graphs: int
    step: str
    exception: str
    module: str | None = None
    client: str | None = None
    site: str | None = None


@dataclass(frozen=True)
class StuckEpisode(Episode, tag="Standstill"):
    holdup: PendingWork  # Recordings have it under this name.
    moved: bool = False  # It ended because the work went on, and not because it was given up.


@dataclass(frozen=True)
class Overload(Episode, tag="Overload"):
    """A stretch in which the event loop hardly ever waited."""

    busy_seconds: float
    samples: dict[str, int]  # Looks at the loop's stack, by what it was in.
    finished_tasks: int = 0
    finishing_seconds: float = 0.0
    requests: dict[str, int] = field(default_factory=dict)
    request_seconds: float = 0.0
    pages: dict[str, int] = field(default_factory=dict)
    prefix: str | None = None
    foreign_function: str | None = None  # The commonest that is neither Dask's nor Python's.
    busiest: float = 0.0  # The highest that the busy share has been in any record of it.


@dataclass(frozen=True)
class Starvation(Episode, tag="Starvation"):
    starved_seconds: float
    queued_prefix: str
    running_prefix: str
    under_pressure: bool = False
    shuffling: bool = False
    pinned: bool | None = None  # Whether the less urgent tasks were restricted to workers or resources.


@dataclass(frozen=True)
class Interruption(Episode, tag="Interruption"):
    """Work that the end of the scheduler cut short, or is about to."""

    unfinished: int
    stopped: bool
    walltime: float = 0.0  # When its batch job ends, if that is known.
    tasks_per_second: float = 0.0


@dataclass(frozen=True)
class ClientWait(Episode, tag="ClientWait"):
    client: str | None = None
    site: str | None = None
    growth_bytes: int = 0
    peak_bytes: int = 0
    serialising_seconds: float = 0.0
    graph_bytes: int = 0  # Of the graph that it then sent, if that was large.
    graph_tasks: int = 0


@dataclass(frozen=True)
class Refusal(Episode, tag="Refusal"):
    cause: str
    wanted: int  # Bytes, or the tasks of a graph that has too many.
    allowed: int
    refused: bool
    client: str | None = None
    subject: str | None = None
    site: str | None = None
    contents: Contents | None = None


@dataclass(frozen=True)
class JobFailure(Episode, tag="JobFailure"):
    """A job that did not finish, and that ran for long, lost a worker or ended its program."""

    record: Job
    client: str | None = None

    @classmethod
    def of(cls, number: int, job: Job, ongoing: bool = False) -> JobFailure:
        facts, slim = JobFacts(job.id, job.site, job.library, state=job.state), replace(job, lines=(), at_once={})
        return cls(number, job.started + job.duration, 0.0, ongoing, slim, job.client, job=facts)


@dataclass(frozen=True)
class OpenEpisodes:
    episodes: tuple[Episode, ...] = ()
    ended: int = 0  # How many have ended so far.
