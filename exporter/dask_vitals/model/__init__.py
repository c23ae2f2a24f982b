"""The vocabulary and the records that every other module shares.

Records hold facts and are stored field by field (docs/recording.md), so a new field needs a default.
Times are Unix seconds.
"""

from __future__ import annotations

from dataclasses import dataclass, field

KiB, MiB, GiB = 2**10, 2**20, 2**30

PHASES = ("idle", "client_build", "graph_receive", "graph_build", "compute", "result_gather", "scatter")
# Okabe and Ito's palette, which colour-blind readers can tell apart. Used by every chart.
PHASE_COLOURS = {
    "idle": "#999999",
    "client_build": "#F0E442",
    "graph_receive": "#E69F00",
    "graph_build": "#D55E00",
    "compute": "#009E73",
    "result_gather": "#56B4E9",
    "scatter": "#CC79A7",
}
GRAPH_STEPS = ("receive", "deserialize", "materialize", "order", "task_states")
BUILD_STEPS = GRAPH_STEPS[1:]
STEP_PHASES = dict.fromkeys(BUILD_STEPS, "graph_build") | {
    "receive": "graph_receive",
    "result_gather": "result_gather",
    "scatter": "scatter",
    "client_build": "client_build",
}
TASK_STATES = ("released", "waiting", "no-worker", "queued", "processing", "memory", "erred")
HOLDERS = ("published_data", "task_errors", "task_history", "logs")
# Sources whose bytes leave the scheduler again when the transfer ends.
RELAYED = ("result_gather", "scatter")

REMOVAL_REASONS = ("retired", "closed", "memory", "signal", "timeout", "unknown")
CLIENT_TOPIC = "dask-vitals"  # Where watched clients log their events.
SITE_FIELD = "dask_vitals_site"  # Added to a graph's span metadata.

GC_BUCKETS = (0.001, 0.01, 0.1, 0.5, 1.0, 3.0, 10.0, 30.0, 60.0)
STALL_BUCKETS = (0.25, 0.5, 1.0, 3.0, 10.0, 30.0, 60.0, 300.0)

BYTES_PER_TASK = 4000  # Measured at 3.5 to 5 kB.
SERIALISATION = "message serialisation"  # The subject of a stall in Dask's protocol code.
MOMENT_SECONDS = 0.3  # A running probe writes a Moment at least this often.
PEAK_WINDOW_SECONDS = 60
PHASE_PEAK_WINDOW_SECONDS = 6


@dataclass(frozen=True)
class CgroupRef:
    """Where a process's memory cgroup is. The inode tells it from another one at the same path."""

    directory: str
    path: str
    inode: int


@dataclass(frozen=True)
class Run:
    id: str
    cluster: str
    address: str
    started: float
    memory_limit: int
    spike_threshold: int
    stall_threshold: float
    pid: int = 0
    host: str = ""
    boot_id: str = ""
    pid_namespace: str = ""
    cgroup: CgroupRef | None = None
    versions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Activity:
    """Something that the scheduler is in the middle of."""

    source: str
    started: float
    step: str = ""
    client: str | None = None
    payload_bytes: int = 0
    tasks: int | None = None
    subject: str | None = None
    site: str | None = None
    rss_before: int = 0

    @property
    def phase(self) -> str | None:
        return STEP_PHASES.get(self.step)


@dataclass(frozen=True)
class Moment:
    time: float
    rss: int
    lag: float = 0.0
    cpu_seconds: float = 0.0
    activities: tuple[Activity, ...] = ()


@dataclass(frozen=True)
class Collection:
    """The start or the end of a garbage collection that may be long."""

    started: float
    generation: int
    running: bool


@dataclass(frozen=True)
class Pulse:
    """One point of the timeline."""

    time: float
    rss: int
    phase: str
    tasks: int
    lag: float


@dataclass(frozen=True)
class Histogram:
    counts: tuple[int, ...]  # Per bucket, not cumulative; the last one is open-ended.
    total: float


@dataclass(frozen=True)
class Status:
    """Gauges and counters, keyed by metric name without the prefix, then by label value."""

    time: float
    closed: bool = False
    shared_process: bool = False
    oom_kills: int | None = None
    values: dict[str, float] = field(default_factory=dict)
    tables: dict[str, dict[str, float]] = field(default_factory=dict)
    histograms: dict[str, dict[str, Histogram]] = field(default_factory=dict)


@dataclass(frozen=True)
class Episode:
    """A symptom and what was measured during it. It stands alone, so it outlives the timeline."""

    id: int
    started: float
    duration: float
    ongoing: bool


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
class Rise(Episode):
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
class Stall(Episode):
    shares: tuple[Share, ...] = ()
    cpu_seconds: float = 0.0
    cpu_wait_seconds: float = 0.0
    major_faults: int = 0
    graph: Activity | None = None
    stack: tuple[str, ...] = ()
    shared_process: bool = False


@dataclass(frozen=True)
class Floor:
    """The least memory used in a stretch of time, and what was known to be held then."""

    time: float
    rss: int
    tasks: int
    held: dict[str, float]


@dataclass(frozen=True)
class Climb(Episode):
    first: Floor
    last: Floor
    shared_process: bool = False


@dataclass(frozen=True)
class Departures(Episode):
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
class Failures(Episode):
    tasks: int
    mean_error_bytes: int
    prefix: str | None = None
    client: str | None = None


@dataclass(frozen=True)
class Starvation(Episode):
    starved_seconds: float
    queued_prefix: str
    running_prefix: str
    under_pressure: bool = False
    shuffling: bool = False


@dataclass(frozen=True)
class ClientWait(Episode):
    client: str | None = None
    site: str | None = None
    growth_bytes: int = 0
    peak_bytes: int = 0


@dataclass(frozen=True)
class Refusal(Episode):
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


@dataclass(frozen=True)
class Witness:
    """What an exporter saw of a death. Kept beside the recording."""

    noticed: float
    oom_killed: bool = False
    rss: int = 0
    silence: float = 0.0  # How long the scheduler lived on after its last Moment.


@dataclass(frozen=True)
class Sighting:
    """The scheduler as seen from outside, now."""

    alive: bool
    silence: float = 0.0  # Seconds since its last Moment.
    stopped: bool = False
    cpu_seconds: float | None = None
    witness: Witness | None = None


@dataclass(frozen=True)
class Recording:
    run: Run
    status: Status | None = None
    moment: Moment | None = None
    collection: Collection | None = None
    episodes: tuple[Episode, ...] = ()
    pulses: tuple[Pulse, ...] = ()

    @property
    def closed(self) -> bool:
        return self.status is not None and self.status.closed

    @property
    def last_heard(self) -> float:
        return max([self.run.started, *(record.time for record in (self.moment, self.status) if record)])


@dataclass(frozen=True)
class Incident:
    kind: str
    cause: str
    cluster: str
    started: float
    duration_seconds: float
    headline: str
    evidence: str
    advice: str
    severity: str  # Only "warning" and "critical" are sent to anyone.
    key: str = ""  # Stays the same while the incident develops.
    ongoing: bool = False
    settled: bool = True  # False while the figures or the cause may still change much.
    client: str | None = None
    payload_bytes: int | None = None
    tasks: int | None = None
    peak_bytes: int | None = None
    growth_bytes: int | None = None
    site: str | None = None
    stack: tuple[str, ...] = ()

    @property
    def ended(self) -> float:
        return self.started + self.duration_seconds

    @property
    def summary(self) -> str:
        return f"{self.headline[:1].upper()}{self.headline[1:]}. {self.evidence}"


class VitalsError(Exception):
    """A problem that the user can mend. The message names the cause and the fix."""
