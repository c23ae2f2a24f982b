"""Decides when an incident is ready to be told, so that one incident makes one message."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from dask_vitals.diagnosis.diagnoser import SEARCHING_SECONDS
from dask_vitals.diagnosis.kinds import KINDS
from dask_vitals.model import SERIALISATION, SEVERITY_RANKS, Cause, Incident, Kind, Severity

EXPIRY_SECONDS = 1800.0  # The alert rules remember an hour, so an incident must be gone well before that.
_CONFIRMATION_SECONDS = 2.0  # A probe that can speak again reports a real stall within this time.
_DEATHS = (Kind.DEATH, Kind.OOM_KILL)


@dataclass(frozen=True)
class Notice:
    """An incident as it was told. Its text changes only when its severity does, and at its end."""

    incident: Incident
    number: int
    timestamp: float
    expires: float
    part_of: str = ""  # The kind of a larger incident whose message covers this one.
    revision: int = 0


@dataclass
class _Entry:
    incident: Incident
    since: float  # When it was first seen at its present severity.
    seen: float = 0.0
    notice: Notice | None = None


def _overlap(one: Incident, other: Incident, slack: float = 0.0) -> bool:
    return one.started < other.ended + slack and other.started < one.ended + slack


class Board:
    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()
        self.notices: tuple[Notice, ...] = ()
        self._entries: dict[str, _Entry] = {}
        self._superseded: list[Notice] = []

    def update(
        self,
        changed: list[Incident],
        now: float,
        noticed: float | None,
        suspensions: list[tuple[float, float]],
    ) -> list[Incident]:
        """Take in new findings and return those that have just been told. ``noticed`` dates a death."""
        self._drop_provisional(changed)
        for incident in changed:
            if incident.cause == Cause.NOT_RUNNING and _slept_through(incident, suspensions):
                incident = replace(incident, severity=Severity.INFO)
            entry = self._entries.setdefault(self._key(incident), _Entry(incident, now))
            if incident.is_sent and not entry.incident.is_sent:
                entry.since = now
            entry.incident, entry.seen = incident, now
        self._withdraw_unconfirmed(now)
        told = [entry for entry in self._entries.values() if self._is_due(entry, now)]
        for entry in told:
            self._tell(entry, now, noticed)
        for key, entry in list(self._entries.items()):
            if entry.notice is not None and entry.notice.expires < now and not entry.incident.ongoing:
                del self._entries[key]
        self._superseded = [notice for notice in self._superseded if notice.expires > now]
        self.notices = (
            *self._superseded,
            *(entry.notice for entry in self._entries.values() if entry.notice),
        )
        return [entry.incident for entry in told]

    def _drop_provisional(self, changed: list[Incident]) -> None:
        """The verdicts on a rise come together, and replace those that it had before."""
        keys = {incident.key for incident in changed if incident.kind == Kind.MEMORY_SPIKE}
        rises = {key.partition("/")[0] for key in keys}
        for key, entry in list(self._entries.items()) if keys else ():
            if entry.incident.kind == Kind.MEMORY_SPIKE and key not in keys and key.partition("/")[0] in rises:
                if entry.notice is None:
                    del self._entries[key]
                else:
                    entry.incident = replace(entry.incident, ongoing=False, settled=True)

    def _withdraw_unconfirmed(self, now: float) -> None:
        """Silence suggested a freeze, but the probe speaks again and knows of none."""
        for key, entry in list(self._entries.items()):
            if entry.incident.ongoing and not entry.incident.confirmed and now - entry.seen > _CONFIRMATION_SECONDS:
                del self._entries[key]

    def _key(self, incident: Incident) -> str:
        """A stall seen from outside and the probe's own record of it differ a little in their start."""
        if incident.kind == Kind.STALL:
            for key, entry in self._entries.items():
                if entry.incident.kind == Kind.STALL and entry.incident.ongoing and _overlap(entry.incident, incident):
                    return key
        return incident.key

    def _is_due(self, entry: _Entry, now: float) -> bool:
        incident, waited = entry.incident, now - entry.since
        if incident.ongoing and not incident.confirmed and entry.seen < now:
            return False
        if entry.notice is not None:
            told = entry.notice.incident
            if told.ongoing and not incident.ongoing:
                return True
            if not _is_news(incident, told):
                return False
        if incident.kind == Kind.STALL and waited < SEARCHING_SECONDS:
            spike = self._spike_behind(incident)
            if spike is not None and not spike.settled and spike.severity == Severity.INFO:
                return False  # It may yet grow into the message that covers this stall.
        return incident.settled or waited >= KINDS[incident.kind].patience(incident)

    def _spike_behind(self, stall: Incident) -> Incident | None:
        for entry in self._entries.values():
            spike = entry.incident
            if spike.kind != Kind.MEMORY_SPIKE:
                continue
            if stall.client is None:
                # Passing a graph's data on to the workers, or collecting after it, names no client.
                related = spike.cause in (Cause.GRAPH_DATA, Cause.GRAPH_TASKS) and stall.cause in (
                    Cause.GC,
                    Cause.HANDLER,
                    Cause.UNKNOWN,
                )
                related |= spike.cause != Cause.UNKNOWN and stall.subject == SERIALISATION and _overlap(spike, stall)
            else:
                related = spike.client == stall.client
            if related and (_overlap(spike, stall, slack=2.0 if stall.client else 0.0) or not spike.settled):
                return spike
        return None

    def _part_of(self, incident: Incident) -> str:
        for entry in self._entries.values():
            death = entry.incident
            if death.kind in _DEATHS and death is not incident and incident.ended > death.started - SEARCHING_SECONDS:
                return Kind.DEATH if death.severity != Severity.INFO else ""
        if incident.kind == Kind.STALL and incident.severity == Severity.WARNING:
            spike = self._spike_behind(incident)
            return Kind.MEMORY_SPIKE if spike is not None and spike.severity != Severity.INFO else ""
        return ""

    def _tell(self, entry: _Entry, now: float, noticed: float | None) -> None:
        incident, before = entry.incident, entry.notice
        timestamp = noticed if incident.kind in _DEATHS and noticed else incident.started
        # A slow leak is known to have ended only hours after its last floor.
        seen_going_on = incident.ongoing or (before is not None and before.incident.ongoing)
        expires = max(timestamp, incident.ended, now if seen_going_on else 0.0) + EXPIRY_SECONDS
        if before is None:
            self.counts[incident.kind, incident.cause] += 1
            entry.notice = Notice(incident, round(incident.started * 1000), timestamp, expires, self._part_of(incident))
            return
        if _is_news(incident, before.incident):
            part_of: str = self._part_of(incident)
        elif incident.cause != before.incident.cause:
            # Keep what was sent, and show the final verdict without sending it.
            self._superseded.append(before)
            part_of = before.part_of or incident.kind
        else:
            part_of = before.part_of
        entry.notice = replace(
            before, incident=incident, expires=expires, part_of=part_of, revision=before.revision + 1
        )


def _is_news(incident: Incident, told: Incident) -> bool:
    return SEVERITY_RANKS[incident.severity] > SEVERITY_RANKS[told.severity] or (
        told.cause == Cause.UNKNOWN and incident.cause != Cause.UNKNOWN
    )


def _slept_through(stall: Incident, suspensions: list[tuple[float, float]]) -> bool:
    """If the observer was stopped for the same stretch, the whole machine was asleep."""
    asleep = sum(max(0.0, min(end, stall.ended) - max(start, stall.started)) for start, end in suspensions)
    return asleep > stall.duration_seconds / 2
