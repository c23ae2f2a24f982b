"""Decides when an incident is ready to be told, so that one incident makes one message."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from dask_vitals.model import SERIALISATION, Incident

EXPIRY_SECONDS = 1800.0  # The alert rules remember an hour, so an incident must be gone well before that.
_WAIT_SECONDS = 4.0  # For the figures to settle.
_LONG_WAIT_SECONDS = 10.0  # For a cause to emerge.
_KILLED_WORKER_SECONDS = 25.0  # For the fourth death, which fails the computation.
_DEATHS = ("death", "oom_kill")
_RANKS = {"info": 0, "warning": 1, "critical": 2}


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
            if incident.cause == "not_running" and _slept_through(incident, suspensions):
                incident = replace(incident, severity="info")
            entry = self._entries.setdefault(self._key(incident), _Entry(incident, now))
            if incident.severity != "info" == entry.incident.severity:
                entry.since = now
            entry.incident = incident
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
        keys = {incident.key for incident in changed if incident.kind == "memory_spike"}
        rises = {key.partition("/")[0] for key in keys}
        for key, entry in list(self._entries.items()) if keys else ():
            if entry.incident.kind == "memory_spike" and key not in keys and key.partition("/")[0] in rises:
                if entry.notice is None:
                    del self._entries[key]
                else:
                    entry.incident = replace(entry.incident, ongoing=False, settled=True)

    def _key(self, incident: Incident) -> str:
        """A stall seen from outside and the probe's own record of it differ a little in their start."""
        if incident.kind == "stall":
            for key, entry in self._entries.items():
                if entry.incident.kind == "stall" and entry.incident.ongoing and _overlap(entry.incident, incident):
                    return key
        return incident.key

    def _is_due(self, entry: _Entry, now: float) -> bool:
        incident, waited = entry.incident, now - entry.since
        if entry.notice is not None:
            told = entry.notice.incident
            if told.ongoing and not incident.ongoing:
                return True
            if not _is_news(incident, told):
                return False
        if incident.kind == "stall" and waited < _LONG_WAIT_SECONDS:
            spike = self._spike_behind(incident)
            if spike is not None and not spike.settled and spike.severity == "info":
                return False  # It may yet grow into the message that covers this stall.
            return incident.settled or incident.cause != "unknown"
        if incident.kind == "worker_loss":
            return incident.settled or waited >= _KILLED_WORKER_SECONDS
        return incident.settled or waited >= (_LONG_WAIT_SECONDS if incident.cause == "unknown" else _WAIT_SECONDS)

    def _spike_behind(self, stall: Incident) -> Incident | None:
        for entry in self._entries.values():
            spike = entry.incident
            if spike.kind != "memory_spike":
                continue
            if stall.client is None:
                # Passing a graph's data on to the workers, or collecting after it, names no client.
                related = spike.cause.startswith("graph_") and stall.cause in ("gc", "handler", "unknown")
                related |= spike.cause != "unknown" and SERIALISATION in stall.headline and _overlap(spike, stall)
            else:
                related = spike.client == stall.client
            if related and (_overlap(spike, stall, slack=2.0 if stall.client else 0.0) or not spike.settled):
                return spike
        return None

    def _part_of(self, incident: Incident) -> str:
        for entry in self._entries.values():
            death = entry.incident
            if death.kind in _DEATHS and death is not incident and incident.ended > death.started - _LONG_WAIT_SECONDS:
                return "death" if death.severity != "info" else ""
        if incident.kind == "stall" and incident.severity == "warning":
            spike = self._spike_behind(incident)
            return "memory_spike" if spike is not None and spike.severity != "info" else ""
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
            part_of = self._part_of(incident)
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
    return _RANKS[incident.severity] > _RANKS[told.severity] or told.cause == "unknown" != incident.cause


def _slept_through(stall: Incident, suspensions: list[tuple[float, float]]) -> bool:
    """If the observer was stopped for the same stretch, the whole machine was asleep."""
    asleep = sum(max(0.0, min(end, stall.ended) - max(start, stall.started)) for start, end in suspensions)
    return asleep > stall.duration_seconds / 2
