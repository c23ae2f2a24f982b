"""What the probe writes down about a run and its present state.

Records hold facts and are stored field by field (docs/recording.md), so a new field needs a default.
Times are Unix seconds.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from dask_vitals.model.labels import MOST_LABELS, is_free_label
from dask_vitals.model.measures import REPEAT_WINDOW_SECONDS, STUCK_SECONDS
from dask_vitals.model.objects import Contents
from dask_vitals.model.pending import PendingWork
from dask_vitals.model.vocabulary import STEP_PHASES

LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class CgroupRef:
    """Where a process's memory cgroup is. The inode tells it from another one at the same path."""

    directory: str
    path: str
    inode: int


@dataclass(frozen=True)
class Exposure:
    """How a scheduler's owner has asked for its data to be served and sent, or how an exporter does that."""

    host: str = ""
    token: str = ""  # This and ``outlets`` are hashes of the settings. All are empty where nothing is set.
    tls: bool = False
    outlets: str = ""

    def allows(self, exporter: Exposure) -> bool:
        return (
            (self.host in ("", "0.0.0.0", "::", exporter.host) or exporter.host in LOOPBACK)
            and self.token in ("", exporter.token)
            and (exporter.tls or not self.tls)
            and (self.outlets == exporter.outlets or not (self.outlets and exporter.outlets))
        )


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
    loop_thread: int = 0  # Thread ids as the kernel knows them.
    writer_thread: int = 0
    inode: int = 0  # Tells the file from a copy of it.
    send_threshold: int = 0  # 0 leaves it to the diagnosis.
    repeat_window: float = REPEAT_WINDOW_SECONDS
    stuck_threshold: float = STUCK_SECONDS
    labels: dict[str, str] = field(default_factory=dict, hash=False)
    digest: float = 0.0  # The seconds between two. 0 is off.
    mirrored: bool = False  # This file is a copy that arrives over Dask's own connection.
    exposure: Exposure = Exposure()
    exporter: str = ""  # The id of the one exporter, of those that start by themselves, that may serve it.
    is_unnamed: bool = False  # Nobody named the cluster, and its next run will have another name.

    @property
    def owner(self) -> dict[str, str]:
        """Its labels, as far as they are fit for a series, whatever the file holds."""
        return dict([item for item in self.labels.items() if is_free_label(item[0])][: 2 * MOST_LABELS])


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
    contents: Contents | None = None

    @property
    def phase(self) -> str | None:
        return STEP_PHASES.get(self.step)


@dataclass(frozen=True)
class LiveState:
    time: float
    rss: int
    lag: float = 0.0
    cpu_seconds: float = 0.0
    activities: tuple[Activity, ...] = ()
    next_stall: int = 0  # The number that the present or next stall has.


@dataclass(frozen=True)
class Collection:
    """The start or the end of a garbage collection that may be long."""

    started: float
    generation: int
    running: bool


@dataclass(frozen=True)
class TimelinePoint:
    """One point of the timeline."""

    time: float
    rss: int
    phase: str
    tasks: int
    lag: float
    worker_rss: int = 0  # Of all workers, if they have no limits.
    busy: float = 0.0  # The share of their threads that run a task.
    full: tuple[int, ...] = ()  # Of the fullest and the median worker, in percent of their limits.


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
    pending: dict[str, PendingWork] = field(default_factory=dict)
    callers: dict[str, str] = field(default_factory=dict)  # As in an episode, for the work under way.
