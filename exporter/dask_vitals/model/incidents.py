"""What a diagnosis gives."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

from dask_vitals.model.objects import ObjectSummary
from dask_vitals.model.vocabulary import Severity

DEATH_KEY = "death"  # A run has only one.
NO_CHANGE = "Change nothing"  # How the advice for a harmless incident begins.
Change = dict[str, object]  # Settings to apply together.


def identity(*parts: object) -> str:
    return hashlib.blake2b(ascii(tuple(map(str, parts))).encode(), digest_size=6).hexdigest()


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
    severity: Severity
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
    subject: str | None = None  # The handler or the task that it is about.
    confirmed: bool = True  # False while it is only inferred from the probe's silence.
    call: float | None = None  # When the submission behind it began.
    recovered: bool = False  # What stood still moves again, which is worth a message too.
    objects: tuple[ObjectSummary, ...] = ()
    caller: str | None = None  # The script, user and host of a client that has no name.
    id: str = ""  # The same for every reader of the recording.
    labels: dict[str, str] = field(default_factory=dict, hash=False)  # Whose scheduler it was.
    outcome: str = ""  # What the policy did with it.
    reason: str = ""  # Why it is or is not sent. Until the policy has seen it, only why it is minor.
    task_site: str | None = None  # The user's line inside the task. ``site`` is the one that submitted it.
    needed_bytes: int | None = None  # What one task needed, at least.
    changes: tuple[Change, ...] = field(default=(), hash=False)  # The best first.
    job: str | None = None  # The id of the job that it struck.
    job_state: str | None = None
    built_at: str | None = None  # The user's line that built the operation at fault.

    @property
    def is_serious(self) -> bool:
        """Only the policy knows whether it also gets a message of its own."""
        return self.severity != Severity.INFO

    def but(self, **changes: object) -> Incident:
        """As ``dataclasses.replace``, which would be most of the time that a long recording takes to judge."""
        vars(changed := object.__new__(Incident)).update(vars(self), **changes)
        return changed

    @property
    def ended(self) -> float:
        return self.started + self.duration_seconds

    @property
    def summary(self) -> str:
        return f"{self.headline[:1].upper()}{self.headline[1:]}. {self.evidence}"


@dataclass(frozen=True)
class Dismissal:
    """An episode that was recorded, and is no incident."""

    kind: str
    cluster: str
    started: float
    duration_seconds: float
    reason: str
