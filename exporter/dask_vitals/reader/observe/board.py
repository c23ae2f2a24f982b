"""Remembers a run's incidents from one look to the next, and keeps what the policy decides about them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from dask_vitals.model import DEATH_KEY, DEATHS, REPEAT_WINDOW_SECONDS, Incident, Kind, identity
from dask_vitals.reader.observe.outbox import EXPIRY_SECONDS, Outbox
from dask_vitals.reader.policy import Candidate, Clock, Decision, decide
from dask_vitals.reader.policy.covering import overlap

_CONFIRMATION_SECONDS = 2.0  # A probe that can speak again reports a real stall within this time.
_OF_SPIKES = (Kind.MEMORY_SPIKE, Kind.MEMORY_LEAK)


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
    incident: Incident  # With an id that stays the same.
    since: float
    seen: float = 0.0
    lead: float | None = None  # Of our clock over the run's, if it had ended before we first looked.
    decision: Decision | None = None
    notice: Notice | None = None

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.incident, self.since, self.seen, self.lead is not None, self.decision)

    @property
    def is_final(self) -> bool:
        return self.decision is not None and self.incident.settled and not self.incident.ongoing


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
        if not (changed or self._entries) and self.outbox.is_empty and not self.notices:
            return []
        self._drop_provisional(changed, judged)
        for incident in changed:
            self._take(incident, now, lead)
        self._withdraw_unconfirmed(now)
        entries, told, plan = list(self._entries.values()), [], None
        if changed or judged or not all(entry.is_final for entry in entries):
            expired = self.outbox.history(without={entry.incident.id for entry in entries})
            clock = Clock(now, ended is not None, suspensions)
            plan = decide([entry.candidate for entry in entries] + expired, self.outbox.repeat_window, clock=clock)
            for entry, decision in zip(entries, plan.decisions, strict=False):
                if decision.is_new:
                    self._tell(entry, decision, now, noticed)
                    told.append(decision.incident)
        for key, entry in list(self._entries.items()):
            if entry.notice is not None and entry.notice.expires < now and not entry.incident.ongoing:
                del self._entries[key]
        self.notices = tuple(entry.notice for entry in self._entries.values() if entry.notice)
        self.outbox.update(now, ended, plan)
        return told

    def _take(self, incident: Incident, now: float, lead: float | None) -> None:
        if (entry := self._entries.get(key := self._key(incident))) is None:
            # After a false alarm, the real stall that has its number must not pass for it.
            name, again = incident.id or key, self._withdrawals[key]
            entry = self._entries[key] = _Entry(replace(incident, id=identity(name, again) if again else name), now)
        if incident.is_serious and not entry.incident.is_serious:
            entry.since = now
        entry.incident = replace(incident, id=entry.incident.id)
        entry.seen, entry.lead = now, None if incident.ongoing else lead

    def _drop_provisional(self, changed: list[Incident], judged: frozenset[str]) -> None:
        """The verdicts on an episode come together, and replace those that it had before, also if there are none."""
        keys = {incident.key for incident in changed}
        episodes = judged | {incident.key.partition("/")[0] for incident in changed if incident.kind in _OF_SPIKES}
        if not episodes:
            return
        for key, entry in list(self._entries.items()):
            if key not in keys and key.partition("/")[0] in episodes:
                if entry.notice is None:
                    del self._entries[key]
                else:
                    entry.incident = replace(entry.incident, ongoing=False, settled=True)

    def _withdraw_unconfirmed(self, now: float) -> None:
        """Silence suggested it, but the probe speaks again and knows nothing of it."""
        for key, entry in list(self._entries.items()):
            if entry.incident.ongoing and not entry.incident.confirmed and now - entry.seen > _CONFIRMATION_SECONDS:
                self._withdraw(key, now, is_wrong=self.death is None)

    @property
    def death(self) -> Incident | None:
        entry = self._entries.get(DEATH_KEY)
        return entry.incident if entry else None

    def withdraw_death(self, now: float) -> None:
        self._withdraw(DEATH_KEY, now, is_wrong=True)

    def _withdraw(self, key: str, now: float, is_wrong: bool) -> None:
        entry = self._entries.pop(key)
        if entry.notice is not None:
            self._withdrawals[key] += 1
            self.outbox.withdraw(entry.incident, now, is_wrong)

    def _key(self, incident: Incident) -> str:
        """Older recordings do not number their stalls, and one seen from outside differs a little in its start."""
        if incident.kind == Kind.STALL:
            for key, entry in self._entries.items():
                if entry.incident.kind == Kind.STALL and entry.incident.ongoing and overlap(entry.incident, incident):
                    return key
        return incident.key

    def _tell(self, entry: _Entry, decision: Decision, now: float, noticed: float | None) -> None:
        incident, before = decision.incident, entry.notice
        timestamp = noticed if incident.kind in DEATHS and noticed else incident.started
        lead = now - incident.ended if entry.lead is None else entry.lead
        expires = (now if entry.lead is None else max(timestamp, incident.ended) + lead) + EXPIRY_SECONDS
        if before is None:
            self.counts[incident.kind, incident.cause] += 1
            entry.notice = Notice(incident, round(incident.started * 1000), timestamp, expires, decision.part_of)
        else:
            entry.notice = Notice(
                incident, before.number, before.timestamp, expires, decision.part_of, before.revision + 1
            )
        entry.decision = decision
        if decision.to_send is not None:
            self.outbox.put(decision.to_send, lead, expires)
        else:
            self.outbox.discard(incident)
