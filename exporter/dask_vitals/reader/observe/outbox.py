"""The messages that a run has on offer. Each keeps its first text, and stays long enough to outlast an outage."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from dask_vitals.common.capped import CappedDict
from dask_vitals.common.recording import layout
from dask_vitals.model import OUTAGE_MINUTES, Incident
from dask_vitals.reader.policy import Candidate, Clock, Decision, Plan, decide
from dask_vitals.reader.policy.repeats import Message, Summary, correction

EXPIRY_SECONDS = OUTAGE_MINUTES * 60.0


@dataclass
class Offer:
    message: Message
    since: float
    expires: float


@dataclass(frozen=True)
class _Told:
    incident: Incident
    lead: float  # Of our clock over the run's, when it was told.
    expires: float


class Outbox:
    def __init__(self, repeat_window: float) -> None:
        self.offers: dict[str, Offer] = {}
        self.repeat_window = repeat_window
        # A restarted exporter would not find more either.
        self._told: dict[str, _Told] = CappedDict(layout.EPISODES.cell_count)
        self._summaries: list[Summary] = []
        self._changed = False

    @property
    def is_empty(self) -> bool:
        return not (self.offers or self._summaries)

    def put(self, incident: Incident, lead: float, expires: float) -> None:
        self._told[incident.id], self._changed = _Told(incident, lead, expires), True

    def discard(self, incident: Incident) -> None:
        """It is no longer worth a message. One that is on offer stays."""
        self._changed |= self._told.pop(incident.id, None) is not None

    def withdraw(self, incident: Incident, now: float, is_wrong: bool) -> None:
        """If it ``is_wrong``, those who may have read it are told. Otherwise a later message has the rest."""
        self.discard(incident)
        sent = [offer.message for offer in self.offers.values() if offer.message.incident.id == incident.id]
        if is_wrong and sent:
            for message in sent:
                del self.offers[message.id]
            self._offer(correction(sent[-1].incident), now, now + EXPIRY_SECONDS)

    def history(self, without: Collection[str] = ()) -> list[Candidate]:
        """What was to be sent earlier, which the policy needs in order to know a repeat."""
        incidents = (told.incident for key, told in self._told.items() if key not in without)
        return [Candidate(incident, earlier=Decision(incident, to_send=incident)) for incident in incidents]

    def update(self, now: float, ended: float | None, plan: Plan | None = None) -> None:
        """``ended`` is when the run did, if it has. No more repeats can come then."""
        if self._changed:
            plan, self._changed = plan or decide(self.history(), self.repeat_window, clock=Clock(now)), False
            self._summaries = [summary for summary in plan.summaries if summary.incidents[-1].id in self._told]
            for message in plan.messages:
                if told := self._told.get(message.incident.id):
                    self._offer(message, now, told.expires)
        for summary in list(self._summaries):
            due = summary.due + self._told[summary.incidents[-1].id].lead
            if now >= (due := due if ended is None else min(due, ended)):
                self._summaries.remove(summary)
                self._offer(summary.message(), now, due + EXPIRY_SECONDS)
        for key, offer in list(self.offers.items()):
            told = self._told.get(offer.message.incident.id)
            if offer.expires < now and not (told and told.incident.ongoing):
                del self.offers[key]

    def _offer(self, message: Message, now: float, expires: float) -> None:
        if offer := self.offers.get(message.id):
            offer.expires = max(offer.expires, expires)
        elif expires > now:
            self.offers[message.id] = Offer(message, now, expires)
