"""The records of symptoms. As with all records, a new field needs a default."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from dask_vitals.model.records import Activity

EPISODE_TYPES: dict[str, type[Episode]] = {}


@dataclass(frozen=True)
class Episode:
    """A symptom and what was measured during it. It stands alone, so it outlives the timeline."""

    tag: ClassVar[str]

    id: int
    started: float
    duration: float
    ongoing: bool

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


@dataclass(frozen=True)
class Rise(Episode, tag="Rise"):
    baseline_bytes: int
    peak_bytes: int
    growth_bytes: int
    import_bytes: int = 0
    settled: bool = True
    shared_process: bool = False
    contributions: tuple[Contribution, ...] = ()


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
    shared_process: bool = False


@dataclass(frozen=True)
class Floor:
    """The least memory used in a stretch of time, and what was known to be held then."""

    time: float
    rss: int
    tasks: int
    held: dict[str, float]


@dataclass(frozen=True)
class Climb(Episode, tag="Climb"):
    first: Floor
    last: Floor
    shared_process: bool = False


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


@dataclass(frozen=True)
class Failures(Episode, tag="Failures"):
    tasks: int
    mean_error_bytes: int
    prefix: str | None = None
    client: str | None = None


@dataclass(frozen=True)
class Starvation(Episode, tag="Starvation"):
    starved_seconds: float
    queued_prefix: str
    running_prefix: str
    under_pressure: bool = False
    shuffling: bool = False


@dataclass(frozen=True)
class ClientWait(Episode, tag="ClientWait"):
    client: str | None = None
    site: str | None = None
    growth_bytes: int = 0
    peak_bytes: int = 0


@dataclass(frozen=True)
class Refusal(Episode, tag="Refusal"):
    cause: str
    wanted: int  # Bytes of a result, or tasks of a graph.
    allowed: int
    refused: bool
    client: str | None = None
    subject: str | None = None
    site: str | None = None


@dataclass(frozen=True)
class OpenEpisodes:
    episodes: tuple[Episode, ...] = ()
    ended: int = 0  # How many have ended so far.
