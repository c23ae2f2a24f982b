"""The events that signals emit. A signal never writes to another: it emits one of these, and the other listens."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from dask_vitals.model import Episode, Failure
from dask_vitals.scheduler.core.ledger import Work

Event = TypeVar("Event")


class Bus:
    """Listeners run at once, on the thread that emits."""

    def __init__(self) -> None:
        self.listeners: dict[type, list[Callable[[Any], Any]]] = {}

    def listen(self, kind: type[Event], listener: Callable[[Event], object]) -> None:
        self.listeners.setdefault(kind, []).append(listener)

    def emit(self, happened: object) -> None:
        for listener in self.listeners.get(type(happened), ()):
            listener(happened)

    def refusal(self, question: Question) -> str | None:
        """The text with which the guard refuses the work, if it does. The work keeps the answer."""
        for listener in self.listeners.get(type(question), ()):
            question.work.refusal = listener(question)
        return question.work.refusal


@dataclass(slots=True)
class Question:
    work: Work


@dataclass(slots=True)
class GraphArrived(Question):
    nbytes: int


@dataclass(slots=True)
class GraphCounted(Question):
    tasks: int


@dataclass(slots=True)
class ResultRequested(Question):
    keys: Any


@dataclass(slots=True)
class ResultArriving(Question):
    nbytes: int


@dataclass(slots=True)
class GraphOrdered:
    """Its tasks are about to be made."""


@dataclass(slots=True)
class DownloadStarted:
    first_key: Any
    work: Work
    keys: int


@dataclass(slots=True)
class DownloadFailed:
    key: Any


@dataclass(slots=True)
class TaskFailed:
    """It will not be tried again."""

    prefix: str
    client: str | None
    exception: str | None
    nbytes: int
    traceback: str = ""
    module: str | None = None  # That it could not import.
    worker: str | None = None


@dataclass(slots=True)
class PageRequested:
    path: str


@dataclass(slots=True)
class LoopBlocked:
    start: float
    end: float
    cpu_seconds: float  # Of the loop's own thread.


@dataclass(slots=True)
class WorkGrew:
    """Memory rose under work that looked small."""

    works: list[Work]
    rss_before: int


@dataclass(slots=True)
class CallerIdentified:
    client: str
    description: str


@dataclass(slots=True)
class WorkerLeft:
    """It comes once the reason is known, a little after the worker has gone."""

    planned: bool
    address: str


@dataclass(slots=True)
class BatchJobLost:
    job: str


@dataclass(slots=True)
class EpisodeChanged:
    episode: Episode


@dataclass(slots=True)
class WorkerPeaked:
    """The most memory that a worker had since its last word, and what that was."""

    limit: int
    rss: int
    parts: dict[str, int]
    trims_at_once: bool = False


@dataclass(slots=True)
class TaskPeaked:
    """Of the tasks of one prefix that have ended on one worker, the one that added the most."""

    prefix: str
    key: Any
    added: int
    is_estimated: bool
    worker_peak: int
    worker_ceiling: int
    fatal: int
    midway: float  # When it was half done.
    points: Sequence[Sequence[int]] = ()  # Of a few of those tasks: the input, and what it added.


@dataclass(slots=True)
class TasksSampled:
    """Where the time of one prefix's tasks went on one worker. ``worker/timing.py`` says more."""

    prefix: str
    key: Any
    first: float
    last: float
    seconds: dict[str, float]
    places: Sequence[
        tuple[Any, str | None, str | None, float, float]
    ]  # the user's frames, call, step, seconds, blocked
    steps: Sequence[tuple[int, str, float, float, float]]  # id, name, seconds, start, end
    cores: tuple[int, int]  # id, count
    pool: dict[str, Any]
    worker: str = ""
    durations: Sequence[float] = ()
    rows: dict[str, Sequence[int]] | None = None


@dataclass(slots=True)
class WorkerIdled:
    """What one worker did while it had threads free. ``worker/idleness.py`` says more."""

    when: float
    machine: int
    seconds: dict[str, float]
    places: Sequence[tuple[Any, str | None, float]]  # the user's frames, the call, seconds


@dataclass(slots=True)
class DataSent:
    client: str
    nbytes: int
    buffers: dict[int, int]  # The bytes that each fingerprint stands for.
    seconds: float
    scattered: bool
    site: str | None


@dataclass(slots=True)
class TaskErred:
    """The scheduler marks it as failed for good. Describing it is left to whoever has no such failure yet."""

    task: Any
    describe: Callable[[], ErrorFacts]


@dataclass(slots=True)
class ErrorFacts:
    failure: Failure
    frames: dict[str, Any] | None = None
    worker: str | None = None
    steps: Sequence[str] = ()


@dataclass(slots=True)
class KeysCancelled:
    client: str
    keys: Any


@dataclass(slots=True)
class ClientClosing:
    client: str


@dataclass(slots=True)
class JobEnded:
    id: int
    state: str
