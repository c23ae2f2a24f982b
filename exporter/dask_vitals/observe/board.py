"""Decides when an incident is ready to be told, and whether another one's message covers it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from dask_vitals.diagnosis.kinds import KINDS
from dask_vitals.model import DEATHS, REPEAT_WINDOW_SECONDS, SEVERITY_RANKS, Cause, Incident, Kind, Severity, identity
from dask_vitals.observe.outbox import EXPIRY_SECONDS, Outbox
from dask_vitals.policy.covering import HANDOVER_SECONDS, covers, is_a_long_freeze, overlap

_CONFIRMATION_SECONDS = 2.0  # A probe that can speak again reports a real stall within this time.
_OF_RISES = (Kind.MEMORY_SPIKE, Kind.MEMORY_LEAK)
_LEADER_SECONDS = 30.0  # For a spike to grow into the message that covers this incident.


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
    id: str
    since: float  # When it was first seen at its present severity.
    seen: float = 0.0
    lead: float | None = None  # Of our clock over the run's, if it had ended before we first looked.
    notice: Notice | None = None


class Board:
    """Its times are from a clock that never goes back. It compares them with the run's own only at its first look."""

    def __init__(self, repeat_window: float = REPEAT_WINDOW_SECONDS) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()
        self.notices: tuple[Notice, ...] = ()
        self.outbox = Outbox(repeat_window)
        self._entries: dict[str, _Entry] = {}
        self._withdrawals: Counter[str] = Counter()

    @property
    def has_entries(self) -> bool:
        return bool(self._entries)

    def update(
        self,
        changed: list[Incident],
        now: float,
        noticed: float | None,
        suspensions: list[tuple[float, float]],
        lead: float | None = None,
        ended: float | None = None,
        judged: frozenset[str] = frozenset(),
    ) -> list[Incident]:
        """Take in new findings and return those that have just been told. ``noticed`` dates a death.

        At the first look, ``lead`` is how far our clock is ahead of the run's. ``ended`` is when the run did.
        ``judged`` are the ids of the episodes that ``changed`` comes from.
        """
        self._drop_provisional(changed, judged)
        for incident in changed:
            self._take(incident, now, suspensions, lead)
        self._withdraw_unconfirmed(now)
        told = [entry for entry in self._entries.values() if self._is_due(entry, now, ended is not None)]
        for entry in told:
            self._tell(entry, now, noticed)
        for key, entry in list(self._entries.items()):
            if entry.notice is not None and entry.notice.expires < now and not entry.incident.ongoing:
                del self._entries[key]
        self.notices = tuple(entry.notice for entry in self._entries.values() if entry.notice)
        self.outbox.update(now, ended)
        return [entry.incident for entry in told]

    def _take(self, incident: Incident, now: float, suspensions: list[tuple[float, float]], lead: float | None) -> None:
        if incident.cause == Cause.NOT_RUNNING and _slept_through(incident, suspensions):
            incident = replace(incident, severity=Severity.INFO)
        if (entry := self._entries.get(key := self._key(incident))) is None:
            # After a false alarm, the real stall that has its number must not pass for it.
            name, again = incident.id or key, self._withdrawals[key]
            entry = self._entries[key] = _Entry(incident, identity(name, again) if again else name, now)
        if incident.is_sent and not entry.incident.is_sent:
            entry.since = now
        entry.incident, entry.seen, entry.lead = incident, now, None if incident.ongoing else lead

    def _drop_provisional(self, changed: list[Incident], judged: frozenset[str]) -> None:
        """The verdicts on an episode come together, and replace those that it had before, also if there are none."""
        keys = {incident.key for incident in changed}
        episodes = judged | {incident.key.partition("/")[0] for incident in changed if incident.kind in _OF_RISES}
        for key, entry in list(self._entries.items()) if episodes else ():
            if key not in keys and key.partition("/")[0] in episodes:
                if entry.notice is None:
                    del self._entries[key]
                else:
                    entry.incident = replace(entry.incident, ongoing=False, settled=True)

    def _withdraw_unconfirmed(self, now: float) -> None:
        """Silence suggested it, but the probe speaks again and knows nothing of it."""
        for key, entry in list(self._entries.items()):
            if entry.incident.ongoing and not entry.incident.confirmed and now - entry.seen > _CONFIRMATION_SECONDS:
                del self._entries[key]
                if entry.notice is not None:
                    self._withdrawals[key] += 1
                    self.outbox.discard(replace(entry.incident, id=entry.id), withdrawn=True)

    def _key(self, incident: Incident) -> str:
        """Older probes do not number their stalls, and one seen from outside differs a little in its start."""
        if incident.kind == Kind.STALL:
            for key, entry in self._entries.items():
                if entry.incident.kind == Kind.STALL and entry.incident.ongoing and overlap(entry.incident, incident):
                    return key
        return incident.key

    def _is_due(self, entry: _Entry, now: float, over: bool) -> bool:
        incident, waited = entry.incident, now - entry.since
        if incident.ongoing and not incident.confirmed and entry.seen < now:
            return False
        if entry.notice is not None:
            told = entry.notice.incident
            if (told.ongoing and not incident.ongoing) or _outgrew_its_cover(incident, entry.notice):
                return True
            if not _is_news(incident, told):
                return False
        if not over and entry.lead is None and self._may_yet_be_covered(entry, now):
            return False
        return over or incident.settled or waited >= KINDS[incident.kind].patience(incident)

    def _may_yet_be_covered(self, entry: _Entry, now: float) -> bool:
        incident = entry.incident
        if incident.kind == Kind.SLOW_CLIENT and not incident.ongoing:
            if now - entry.seen < HANDOVER_SECONDS:
                return True
            waited = now - entry.seen
        else:
            waited = now - entry.since
        growing = (other.incident for other in self._entries.values() if not other.incident.settled)
        return waited < _LEADER_SECONDS and any(not other.is_sent and covers(other, incident) for other in growing)

    def _part_of(self, incident: Incident) -> str:
        others = (entry.incident for entry in self._entries.values()) if incident.is_sent else ()
        leaders = [
            other.kind for other in others if other is not incident and other.is_sent and covers(other, incident)
        ]
        return Kind.DEATH if set(leaders) & set(DEATHS) else next(iter(leaders), "")

    def _tell(self, entry: _Entry, now: float, noticed: float | None) -> None:
        incident, before = entry.incident, entry.notice
        timestamp = noticed if incident.kind in DEATHS and noticed else incident.started
        lead = now - incident.ended if entry.lead is None else entry.lead
        expires = (now if entry.lead is None else max(timestamp, incident.ended) + lead) + EXPIRY_SECONDS
        if before is None:
            self.counts[incident.kind, incident.cause] += 1
            notice = Notice(incident, round(incident.started * 1000), timestamp, expires, self._part_of(incident))
        else:
            anew = _is_news(incident, before.incident) or _outgrew_its_cover(incident, before)
            part_of = self._part_of(incident) if anew else before.part_of
            notice = replace(before, incident=incident, expires=expires, part_of=part_of, revision=before.revision + 1)
        entry.notice = notice
        if before is not None and before.incident.is_sent and not before.part_of:
            incident = _as_sent(incident, before.incident)
        if incident.is_sent and not notice.part_of:
            self.outbox.put(replace(incident, id=entry.id), lead, expires)
        else:
            self.outbox.discard(replace(incident, id=entry.id))


def _is_news(incident: Incident, told: Incident) -> bool:
    explained = told.cause == Cause.UNKNOWN and incident.cause != Cause.UNKNOWN
    return explained or SEVERITY_RANKS[incident.severity] > SEVERITY_RANKS[told.severity]


def _as_sent(incident: Incident, sent: Incident) -> Incident:
    """Its end must not bring a second message, even if the verdict has weakened."""
    weaker = incident.cause == Cause.UNKNOWN or incident.severity != sent.severity
    if _is_news(incident, sent) or not weaker:
        return incident
    return replace(sent, ongoing=False, duration_seconds=incident.duration_seconds, recovered=incident.recovered)


def _outgrew_its_cover(incident: Incident, notice: Notice) -> bool:
    return bool(notice.part_of) and is_a_long_freeze(incident) and not is_a_long_freeze(notice.incident)


def _slept_through(stall: Incident, suspensions: list[tuple[float, float]]) -> bool:
    """If the observer was stopped for the same stretch, the whole machine was asleep."""
    asleep = sum(max(0.0, min(end, stall.ended) - max(start, stall.started)) for start, end in suspensions)
    return asleep > stall.duration_seconds / 2
