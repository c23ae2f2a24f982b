"""How a job came not to finish. As with all records, a new field needs a default."""

from __future__ import annotations

from dataclasses import dataclass, field

from dask_vitals.model.pending import Requirement
from dask_vitals.model.worker_memory import Built, TaskPlace

LONG_JOB_SECONDS = 60.0  # Nobody sits and watches a job for longer, so its failure needs a message.


@dataclass(frozen=True)
class Failure:
    """A job's first error."""

    raiser: str
    exception: str | None = None
    error_text: str | None = None  # Only with vitals.error-text.
    prefix: str | None = None
    index: tuple[int, ...] = ()  # Of its partition or chunk.
    files: tuple[str, ...] = ()  # That this piece is read from.
    place: TaskPlace | None = None
    built: Built | None = None
    raised_in: str | None = None  # The owner of the innermost frame.
    module: str | None = None  # That could not be imported.
    is_in_shuffle: bool = False
    input_bytes: int = 0
    worker_limit: int = 0
    deaths: int = 0
    known_to_client: str | None = None  # A package that, in the client, has the name which the worker lacked.


@dataclass(frozen=True)
class JobEnd:
    failure: Failure | None = None
    failed_tasks: int = 0
    given_up: str | None = None
    site: str | None = None  # Of the cancel, or of the wait that raised.
    exception: str | None = None  # What the client's program got, or was ending with.
    ended_program: bool = False
    is_attended: bool | None = None  # Whether a person sits at its client. Unknown unless that is watched.
    lost_a_worker: bool = False  # With its work, and unasked.
    could_not_load: bool = False  # Workers closed over a task or a message that they could not take in.
    versions: dict[str, tuple[str, ...]] = field(default_factory=dict)  # Those that differ: a worker's, the client's.
    unmet: Requirement | None = None  # What its tasks waited for when its client gave up.


@dataclass(frozen=True)
class Reason:
    cause: str
    headline: str
    evidence: str
    advice: str
    exception: str | None = None
    site: str | None = None
    task_site: str | None = None
    built_at: str | None = None

    @property
    def summary(self) -> str:
        return f"{self.headline[:1].upper()}{self.headline[1:]}. {self.evidence}"
