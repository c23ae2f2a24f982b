"""How a kind of incident and its causes are declared. The alert rules and the manual's tables are made from this."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar, get_type_hints

from dask_vitals.model import Cause, Episode, Incident, Run, Severity, identity

SETTLING_SECONDS = 4.0  # For the figures to settle.
SEARCHING_SECONDS = 10.0  # For a cause to emerge.
Test = TypeVar("Test", bound=Callable[..., Any])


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
    shown_by: str  # The evidence, in a sentence for the manual.
    test: Callable[..., Any]
    advice: str
    runbook: Alert | None = None  # The kind's first alert is the default.
    episode: type = Episode  # The only sort that its test is given.


def usual_patience(incident: Incident) -> float:
    return SEARCHING_SECONDS if incident.cause == Cause.UNKNOWN else SETTLING_SECONDS


@dataclass(frozen=True)
class Diagnoser:
    """One kind of incident."""

    kind: str
    advice: dict[Any, str] = field(default_factory=dict)  # By cause. Each record adds its own.
    alerts: tuple[Alert, ...] = ()
    sent: str = ""  # Which of its incidents are serious, for the manual.
    episodes: dict[type[Episode], Callable[[Run, Any], list[Incident]]] = field(default_factory=dict)
    patience: Callable[[Incident], float] = usual_patience  # How long its verdicts may take to settle.
    # Why an episode of this kind gives no incident, for those that give none.
    dismissal: str = "Nothing that was measured fits any cause, so it is not known to be a trouble."
    records: list[CauseRecord] = field(default_factory=list)  # In the order in which they are tried.

    def add(self, record: CauseRecord, before: str | None = None) -> None:
        causes = [known.cause for known in self.records]
        if before and before not in causes:
            raise ValueError(f"{self.kind} has no cause {before!r}. It has {', '.join(causes)}.")
        self.records.insert(causes.index(before) if before else len(causes), record)
        self.records.sort(key=lambda known: known.cause == Cause.UNKNOWN)
        self.advice.setdefault(record.cause, record.advice)

    def cause(
        self, name: str, advice: str, runbook: Alert | None = None, before: str | None = None
    ) -> Callable[[Test], Test]:
        """Declare a cause by its test, whose docstring is the manual's. ``before`` names a rival that it beats."""

        def declare(test: Test) -> Test:
            episode = [*get_type_hints(test).values()][1]
            self.add(CauseRecord(name, " ".join((test.__doc__ or "").split()), test, advice, runbook, episode), before)
            return test

        return declare

    def judge(self, run: Run, episode: Episode) -> Verdict | None:
        """The verdict of the first cause whose evidence is there."""
        for record in self.records:
            verdict: Verdict | None = record.test(run, episode) if isinstance(episode, record.episode) else None
            if verdict is not None:
                return replace(verdict, cause=record.cause, advice=verdict.advice or record.advice)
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
        words = {"headline": verdict.headline, "evidence": verdict.evidence, "advice": verdict.advice}
        return Incident(self.kind, verdict.cause, run.cluster, **words, **fields)  # type: ignore[arg-type]

    def diagnose(self, run: Run, episode: Episode, **facts: Any) -> list[Incident]:
        verdict = self.judge(run, episode)
        return [self.incident(run, episode, verdict, **facts)] if verdict else []

    def runbooks(self) -> dict[Alert, list[str]]:
        """Each alert with its causes. The first has none listed, and takes all that the others leave."""
        found = {alert: list(alert.causes) for alert in self.alerts}
        for record in self.records:
            if record.runbook is not None and record.runbook != self.alerts[0]:
                found.setdefault(record.runbook, []).append(record.cause)
        return found

    def reads(self, episode: type[Episode]) -> Callable[[Test], Test]:
        """Declare the function that turns such an episode into this kind's incidents."""

        def declare(diagnose: Test) -> Test:
            self.episodes[episode] = diagnose
            return diagnose

        return declare


def unless(serious: object, reason: str) -> str:
    """For a verdict's ``minor``."""
    return "" if serious else reason
