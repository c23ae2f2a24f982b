"""How a kind of incident and its causes are declared. The alert rules and the manual's tables are made from this."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_type_hints

from dask_vitals.model import Cause, Episode, Incident, Run, Severity, identity

SETTLING_SECONDS = 4.0  # For the figures to settle.
SEARCHING_SECONDS = 10.0  # For a cause to emerge.


@dataclass(frozen=True)
class Alert:
    """Its runbook is ``docs/runbooks/NAME.md``."""

    name: str
    when: str
    dashboard: Literal["scheduler", "stalls", "workers", "jobs"]
    causes: tuple[str, ...] = ()  # Besides those whose records name it.
    slow: bool = False  # Its dashboard link shows hours rather than minutes.


@dataclass(frozen=True)
class Verdict:
    """What a cause's test says when the evidence is there."""

    headline: str
    evidence: str
    advice: str = ""  # In place of the record's general advice.
    minor: str = ""  # Why this case is not worth a message, if it is not.
    facts: Mapping[str, Any] = field(default_factory=dict)  # Further fields of the incident.
    cause: str = Cause.UNKNOWN  # Filled in from the record.


@dataclass(frozen=True)
class CauseRecord:
    cause: str
    test: Callable[..., Any]
    advice: str
    runbook: Alert | None  # The kind's first alert is the default.
    subject: type  # The only sort of record that its test is given.


def cause(name: str, advice: str, runbook: Alert | None = None) -> Callable[[Callable[..., Any]], CauseRecord]:
    """Declare a cause by its test, whose docstring gives the evidence. Then list it in its kind's ``causes``."""

    def declare(test: Callable[..., Any]) -> CauseRecord:
        *_, subject, _returned = get_type_hints(test).values()
        return CauseRecord(name, test, advice, runbook, subject)

    return declare


def usual_patience(incident: Incident) -> float:
    return SEARCHING_SECONDS if incident.cause == Cause.UNKNOWN else SETTLING_SECONDS


@dataclass(frozen=True)
class Diagnoser:
    """One kind of incident."""

    kind: str
    causes: tuple[CauseRecord, ...]  # In the order in which they are tried.
    alerts: tuple[Alert, ...]
    sent: str  # Which of its incidents are serious, for the manual.
    episodes: Mapping[type[Episode], Callable[[Run, Any], list[Incident]]] = field(default_factory=dict)
    patience: Callable[[Incident], float] = usual_patience  # How long its verdicts may take to settle.
    # Why an episode of this kind gives no incident, for those that give none.
    dismissal: str = "Nothing that was measured fits any cause, so it is not known to be a trouble."

    @cached_property
    def advice(self) -> dict[str, str]:
        """By cause, the general advice of the first that has that name."""
        return {record.cause: record.advice for record in reversed(self.causes)}

    def judge(self, run: Run, episode: Episode) -> Verdict | None:
        """The verdict of the first cause whose evidence is there."""
        for record in self.causes:
            if isinstance(episode, record.subject) and (verdict := record.test(run, episode)):
                found: Verdict = replace(verdict, cause=record.cause, advice=verdict.advice or record.advice)
                return found
        return None

    def incident(self, run: Run, episode: Episode, verdict: Verdict, **facts: Any) -> Incident:
        """The verdict's own facts win over ``facts``, which hold for any cause."""
        usual: dict[str, Any] = {
            "started": episode.started,
            "duration_seconds": episode.duration,
            "ongoing": episode.ongoing,
        }
        usual["job"] = identity(run.id, episode.job.id) if episode.job else None
        fields = {"key": str(episode.id), "severity": Severity.WARNING, **usual, **facts, **verdict.facts}
        if verdict.minor:
            fields.update(severity=Severity.INFO, reason=verdict.minor)
        fields["job_state"] = episode.job.state if episode.job else None
        words = {"headline": verdict.headline, "evidence": verdict.evidence, "advice": verdict.advice}
        return Incident(self.kind, verdict.cause, run.cluster, **words, **fields)  # type: ignore[arg-type]

    def diagnose(self, run: Run, episode: Episode, **facts: Any) -> list[Incident]:
        verdict = self.judge(run, episode)
        return [self.incident(run, episode, verdict, **facts)] if verdict else []

    def runbooks(self) -> dict[Alert, list[str]]:
        """Each alert with its causes. The first has none listed, and takes all that the others leave."""
        found = {alert: list(alert.causes) for alert in self.alerts}
        for record in self.causes:
            if record.runbook is not None and record.runbook != self.alerts[0]:
                found.setdefault(record.runbook, []).append(record.cause)
        return found


def unless(serious: object, reason: str) -> str:
    """For a verdict's ``minor``."""
    return "" if serious else reason
