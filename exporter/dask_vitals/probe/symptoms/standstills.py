"""Times the work that is pending, and makes an episode of whatever stands still for long."""

from __future__ import annotations

from dataclasses import dataclass, replace
from time import monotonic

from dask_vitals.model import Holdup, Shape, Standstill, Status
from dask_vitals.probe.core.episodes import Episodes
from dask_vitals.probe.core.heartbeat import Heartbeat
from dask_vitals.probe.core.ledger import wall_time
from dask_vitals.probe.core.signal import Signal
from dask_vitals.probe.core.slicing import Walk
from dask_vitals.probe.symptoms.holdups import Holdups
from dask_vitals.probe.symptoms.holdups.signs import Sign

_GRACE_SECONDS = 3.0  # A sign may be missed in one look, and work that moves takes a moment to show it.
_LONGEST_HEAD_START = 3.0  # Workers' own figures include any sleep of the machine.
_SHOWN_FROM_SECONDS = 2.0
_MOST_SHOWN = 8
_MOST_EPISODES = 8


@dataclass
class _Watch:
    sign: Sign
    since: float
    seen: float
    started: float
    record: Standstill | None = None

    @property
    def holdup(self) -> Holdup:
        return replace(self.sign.holdup, seconds=round(self.seen - self.since, 1))


def _was_given_up(before: Holdup, now: Holdup) -> bool:
    """What waited has been cancelled. The record keeps its evidence, or the incident would vanish from it."""
    waited, waits = (bool(holdup.tasks or holdup.requests) for holdup in (before, now))
    return (waited and not waits) or (before.running > 0 and now.running == 0)


class Standstills(Signal):
    name, provides = "standstills", "work that is stuck"

    def __init__(self, episodes: Episodes, heartbeat: Heartbeat, threshold: float, holdups: Holdups) -> None:
        super().__init__()
        self._episodes, self._heartbeat, self._threshold, self._holdups = episodes, heartbeat, threshold, holdups
        self._watches: dict[str, _Watch] = {}
        self.pending: dict[str, Holdup] = {}
        self._longest: dict[str, float] = {}

    def install(self) -> None:
        self._holdups.install(self.hook)

    def walk(self) -> Walk:
        began = self._heartbeat.running_time()
        for sign in self._holdups.find():
            if sign is not None:
                self._see(sign, self._heartbeat.running_time())
            yield
        now = self._heartbeat.running_time()
        for key, watch in list(self._watches.items()):
            if watch.seen < began and now - watch.seen > _GRACE_SECONDS:
                self._end(self._watches.pop(key))
        present = sorted(
            (watch.holdup for watch in self._watches.values() if watch.seen >= began), key=lambda h: -h.seconds
        )
        shown = [holdup for holdup in present if holdup.seconds >= _SHOWN_FROM_SECONDS][:_MOST_SHOWN]
        self.pending = {str(rank): holdup for rank, holdup in enumerate(shown)}
        self._longest = dict.fromkeys(Shape, 0.0) | {holdup.shape: holdup.seconds for holdup in reversed(present)}

    def _see(self, sign: Sign, now: float) -> None:
        watch = self._watches.get(sign.key)
        if watch is None or watch.sign.mark != sign.mark:
            head_start = 0.0 if watch else min(sign.holdup.seconds, _LONGEST_HEAD_START)
            if watch is not None:
                self._end(watch)
            watch = self._watches[sign.key] = _Watch(sign, now - head_start, now, wall_time(monotonic() - head_start))
        watch.sign, watch.seen = sign, now
        if now - watch.since < self._threshold or not (watch.record or (sign.worth_recording and self._has_room())):
            return
        number, holdup = watch.record.id if watch.record else self._episodes.new_id(), watch.holdup
        if watch.record is not None and _was_given_up(watch.record.holdup, holdup):
            holdup = replace(watch.record.holdup, seconds=holdup.seconds)
        watch.record = Standstill(number, watch.started, holdup.seconds, True, holdup)
        self._episodes.put(watch.record)

    def _has_room(self) -> bool:
        return sum(watch.record is not None for watch in self._watches.values()) < _MOST_EPISODES

    def _end(self, watch: _Watch) -> None:
        if watch.record is not None:
            self._episodes.put(replace(watch.record, ongoing=False, moved=watch.sign.has_moved()))

    def report(self, status: Status) -> None:
        status.pending.update(self.pending)
        status.tables["pending_seconds"] = self._longest
