"""Turns a run's incidents into messages: the first of each sort at once, and its repeats together later.

It goes by the incidents alone, so every exporter of a recording, restarted or not, makes the same messages.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from dask_vitals.common.text import client_name, clock, code, count, given_name, span
from dask_vitals.model import DEATHS, SEVERITY_RANKS, Cause, Incident, Kind, Severity, identity

MOST_MESSAGES = 20  # Of one run in half an hour. Beyond that it is a storm, which is summed up.
_MOST_CRITICAL_MESSAGES = 25
_STORM_SECONDS = 1800.0
WINDOWS_IN_A_SUMMARY = 6  # Repeats that never stop are summed up this often.


@dataclass(frozen=True)
class Message:
    id: str
    incident: Incident  # With the text to send.
    is_first: bool = False  # Rather than a summary of repeats, or news of a recovery.


@dataclass
class Summary:
    """Incidents that had no message of their own."""

    window: float
    storm: bool = False
    incidents: list[Incident] = field(default_factory=list)

    @property
    def due(self) -> float:
        """In the run's own time: when they have stopped, or have gone on for long."""
        last = max(incident.ended for incident in self.incidents)
        return min(last + self.window, self.incidents[0].started + WINDOWS_IN_A_SUMMARY * self.window)

    @property
    def id(self) -> str:
        return identity(self.incidents[0].id, "summary")

    def message(self) -> Message:
        first, last, number = self.incidents[0], self.incidents[-1], len(self.incidents)
        when = f"from {clock(first.started)} to {clock(last.started)}" if number > 1 else f"at {clock(last.started)}"
        severity = max((incident.severity for incident in self.incidents), key=SEVERITY_RANKS.__getitem__)
        if not self.storm:
            headline = f"{count(number, 'more time')}: {last.headline}"
            evidence = f"It happened {count(number, 'more time')} {when}. The last: {last.evidence}"
            return Message(self.id, replace(last, headline=headline, evidence=evidence, severity=severity))
        sorts = Counter(f"`{incident.kind}/{incident.cause}`" for incident in self.incidents)
        clients = list(dict.fromkeys(i.caller or code(client_name(i.client)) for i in self.incidents if i.client))
        evidence = f"They came {when}: {', '.join(f'{total} of {sort}' for sort, total in sorts.most_common(6))}."
        if clients:
            evidence += f" The clients were {', '.join(clients[:5])}{' and others' if clients[5:] else ''}."
        headline, advice = (
            f"{count(number, 'more incident')}, too many to send singly",
            "`dask-vitals explain` lists each.",
        )
        summed_up = replace(first, headline=headline, evidence=evidence, advice=advice, severity=severity, client=None)
        return Message(self.id, summed_up)


@dataclass
class _Series:
    """Incidents of one sort that follow one another."""

    ended: float
    rank: int  # The highest severity that was sent.
    summary: Summary | None = None


def _sort_of(incident: Incident) -> tuple[object, ...]:
    # A stall's subject, unless it is a handler, is only the step that its graph had reached.
    subject = None if incident.kind == Kind.STALL and incident.cause != Cause.HANDLER else incident.subject
    return incident.kind, incident.cause, incident.caller or given_name(incident.client), incident.site, subject


def _message_id(incident: Incident) -> str:
    """A higher severity is news, and so is a cause where there was none. Other revisions are not."""
    explained = incident.cause != Cause.UNKNOWN or incident.kind in DEATHS
    return identity(incident.id, incident.severity, explained)


def _recovery(incident: Incident) -> Message:
    headline = f"work moves again after {span(incident.duration_seconds)}"
    evidence = f"It went on at about {clock(incident.ended)}. Until then, {incident.headline}."
    news = replace(
        incident, headline=headline, evidence=evidence, advice="There is nothing to do.", severity=Severity.INFO
    )
    return Message(identity(incident.id, "recovered"), news)


def correction(sent: Incident) -> Message:
    """It keeps the labels and the severity, so that it takes the same route as the message that it corrects."""
    if sent.kind in DEATHS:
        headline = "correction: the scheduler is alive"
    elif sent.kind == Kind.SILENCE:
        headline = "correction: the scheduler was not lost"
    else:
        headline = "correction: the scheduler was not frozen"
    evidence = f"An earlier message reported it from {clock(sent.started)} on, and it has been heard from since."
    news = replace(sent, headline=headline, evidence=evidence, advice="Disregard that message.", ongoing=False)
    return Message(identity(sent.id, "corrected"), news)


def fold(incidents: Iterable[Incident], window: float) -> tuple[list[Message], list[Summary]]:
    messages, summaries = list[Message](), list[Summary]()
    series: dict[tuple[object, ...], _Series] = {}
    recent: deque[float] = deque()
    storm: Summary | None = None

    def gather(summary: Summary | None, incident: Incident, fresh: Summary) -> Summary:
        if summary is None or incident.started > summary.due:
            summaries.append(summary := fresh)
        summary.incidents.append(incident)
        return summary

    for incident in sorted(incidents, key=lambda incident: (incident.started, incident.id)):
        sort, rank = _sort_of(incident), SEVERITY_RANKS[incident.severity]
        if (known := series.get(sort)) and incident.started - known.ended <= window and rank <= known.rank:
            known.ended, known.summary = (
                max(known.ended, incident.ended),
                gather(known.summary, incident, Summary(window)),
            )
            continue
        while recent and recent[0] < incident.started - _STORM_SECONDS:
            recent.popleft()
        most = _MOST_CRITICAL_MESSAGES if incident.severity == Severity.CRITICAL else MOST_MESSAGES
        if len(recent) >= most and incident.kind not in DEATHS:
            storm = gather(storm, incident, Summary(window / 10, storm=True))
            continue
        recent.append(incident.started)
        series[sort] = _Series(incident.ended, rank, known.summary if known else None)
        messages.append(Message(_message_id(incident), incident, is_first=True))
        if incident.recovered:
            messages.append(_recovery(incident))
            del series[sort]  # Or "work moves again" would be the last word on work that sticks once more.
    return messages, summaries
