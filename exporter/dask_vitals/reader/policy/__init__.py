"""Decides what is sent. ``decide`` is pure, and the exporter, ``explain`` and watched clients all ask it.

Each incident goes through the same stages, and the first that holds it back gives the reason: it has not settled, the
machine was asleep, it is minor, another message covers it, or it is a repeat.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import auto

from dask_vitals.common.text import span
from dask_vitals.model import DEATHS, REPEAT_WINDOW_SECONDS, SEVERITY_RANKS, Cause, Incident, Kind, Severity, Word
from dask_vitals.reader.diagnosis.kinds import KINDS
from dask_vitals.reader.policy.covering import HANDOVER_SECONDS, covers, is_a_long_freeze
from dask_vitals.reader.policy.repeats import Message, Summary, fold

_LEADER_SECONDS = 30.0  # For a minor incident to grow into the message that covers another.
_ASLEEP = "The whole machine was asleep for most of that time."


class Delivery(Word):
    SENT = auto()
    WAITING = auto()
    MINOR = auto()
    COVERED = auto()
    SUMMED_UP = auto()


@dataclass(frozen=True)
class Decision:
    incident: Incident  # With its outcome and reason. Its text changes only with its severity, and at its end.
    part_of: str = ""  # The kind of the incident whose message covers it.
    to_send: Incident | None = None  # With the text for a message, unless it is held back before the last stage.
    is_new: bool = False  # It was made in this call, and does not wait.


@dataclass(frozen=True)
class Candidate:
    """An incident, and what its reader has seen of it. Times are the reader's own."""

    incident: Incident
    since: float = -math.inf  # When it was first seen, or became serious.
    seen: float = math.inf  # When it was last diagnosed.
    is_past: bool = False  # It had ended before the reader first looked, so nothing more can come to cover it.
    earlier: Decision | None = None


@dataclass(frozen=True)
class Clock:
    now: float
    run_is_over: bool = False
    asleep: Sequence[tuple[float, float]] = ()  # When the reader's own process did not run.


@dataclass(frozen=True)
class Plan:
    decisions: list[Decision]  # One for each candidate, in their order.
    messages: list[Message]  # To send now.
    summaries: list[Summary]  # To send when each is due.


def decide(candidates: Sequence[Candidate], repeat_window: float = REPEAT_WINDOW_SECONDS, *, clock: Clock) -> Plan:
    candidates = [_minor_if_asleep(candidate, clock) for candidate in candidates]
    incidents = [candidate.incident for candidate in candidates]
    decisions = [_decide(candidate, incidents, clock) for candidate in candidates]
    messages, summaries = fold((decision.to_send for decision in decisions if decision.to_send), repeat_window)
    summed_up = {incident.id: summary for summary in summaries for incident in summary.incidents}
    return Plan([_sent_or_summed_up(d, summed_up.get(d.incident.id)) for d in decisions], messages, summaries)


def in_hindsight(incidents: Sequence[Incident], repeat_window: float, clock: Clock) -> list[Incident]:
    """Each with its outcome and reason, for one reading of a recording. The clock is the run's own."""
    candidates = [Candidate(incident, incident.started, is_past=not incident.ongoing) for incident in incidents]
    return [decision.incident for decision in decide(candidates, repeat_window, clock=clock).decisions]


def _decide(candidate: Candidate, incidents: Sequence[Incident], clock: Clock) -> Decision:
    incident, earlier = candidate.incident, candidate.earlier
    told = earlier.incident if earlier else None
    has_ended = told is not None and told.ongoing and not incident.ongoing
    is_uncovered = earlier is not None and _outlasts_its_cover(incident, earlier, incidents)
    is_news = told is None or is_uncovered or _is_news(incident, told)
    wait = "" if has_ended or is_uncovered or not is_news else _reason_to_wait(candidate, incidents, clock)
    if incident.ongoing and not incident.confirmed and candidate.seen < clock.now:
        wait = "The probe speaks again, and has not confirmed it."
    if earlier is not None and (wait or not (is_news or has_ended)):
        return replace(earlier, is_new=False) if earlier.is_new else earlier
    if wait:
        return Decision(incident.but(outcome=Delivery.WAITING, reason=wait))

    part_of = earlier.part_of if earlier is not None and not is_news else _covered_by(incident, incidents)
    text = _as_sent(incident, earlier.incident) if earlier is not None and earlier.to_send else incident
    if not text.is_serious:
        return Decision(incident.but(outcome=Delivery.MINOR), part_of, is_new=True)
    if part_of:
        reason = f"The message about the `{part_of}` incident of the same trouble covers it."
        return Decision(incident.but(outcome=Delivery.COVERED, reason=reason), part_of, is_new=True)
    return Decision(incident, to_send=text, is_new=True)


def _minor_if_asleep(candidate: Candidate, clock: Clock) -> Candidate:
    stall = candidate.incident
    if stall.cause != Cause.NOT_RUNNING:
        return candidate
    asleep = sum(max(0.0, min(end, stall.ended) - max(start, stall.started)) for start, end in clock.asleep)
    if asleep <= stall.duration_seconds / 2:
        return candidate
    return replace(candidate, incident=replace(stall, severity=Severity.INFO, reason=_ASLEEP))


def _reason_to_wait(candidate: Candidate, incidents: Sequence[Incident], clock: Clock) -> str:
    incident, waited = candidate.incident, clock.now - candidate.since
    if clock.run_is_over:
        return ""
    if not candidate.is_past and _may_yet_be_covered(candidate, incidents, clock.now):
        return "Another incident of the same call may yet cover it."
    if not incident.settled and waited < (patience := KINDS[incident.kind].patience(incident)):
        return f"Its figures and its cause are given {span(patience)} to settle."
    return ""


def _may_yet_be_covered(candidate: Candidate, incidents: Sequence[Incident], now: float) -> bool:
    incident, waited = candidate.incident, now - candidate.since
    if (
        incident.kind == Kind.SLOW_CLIENT
        and not incident.ongoing
        and (waited := now - candidate.seen) < HANDOVER_SECONDS
    ):
        return True
    growing = (other for other in incidents if not other.settled and not other.is_serious)
    return waited < _LEADER_SECONDS and any(covers(other, incident) for other in growing)


def _covered_by(incident: Incident, incidents: Sequence[Incident]) -> str:
    if not incident.is_serious:
        return ""
    others = (other for other in incidents if other is not incident and other.is_serious)
    leaders = [other.kind for other in others if covers(other, incident)]
    return Kind.DEATH if set(leaders) & set(DEATHS) else next(iter(leaders), "")


def _outlasts_its_cover(incident: Incident, earlier: Decision, incidents: Sequence[Incident]) -> bool:
    if not earlier.part_of:
        return False
    if incident.kind == Kind.STUCK:
        return incident.ongoing and not _covered_by(incident, incidents)
    return is_a_long_freeze(incident) and not is_a_long_freeze(earlier.incident)


def _is_news(incident: Incident, told: Incident) -> bool:
    explained = told.cause == Cause.UNKNOWN and incident.cause != Cause.UNKNOWN
    return explained or SEVERITY_RANKS[incident.severity] > SEVERITY_RANKS[told.severity]


def _as_sent(incident: Incident, sent: Incident) -> Incident:
    """Its end must not bring a second message, even if the verdict has weakened."""
    weaker = incident.cause == Cause.UNKNOWN or incident.severity != sent.severity
    if _is_news(incident, sent) or not weaker:
        return incident
    return replace(sent, ongoing=False, duration_seconds=incident.duration_seconds, recovered=incident.recovered)


def _sent_or_summed_up(decision: Decision, summary: Summary | None) -> Decision:
    if decision.to_send is None:
        return decision
    if summary is None:
        outcome, reason = Delivery.SENT, "It is serious, no other message covers it, and it repeats none."
    elif summary.storm:
        outcome, reason = Delivery.SUMMED_UP, "There were too many messages in half an hour, so a summary counts it."
    else:
        outcome, reason = (
            Delivery.SUMMED_UP,
            "It repeats a message within `vitals.repeat-window`, so a summary counts it.",
        )
    if decision.incident.reason == reason:
        return decision
    return replace(decision, incident=decision.incident.but(outcome=outcome, reason=reason))
