"""Times the work that is pending, and makes an episode of whatever stands still for long."""

from __future__ import annotations

from dataclasses import dataclass, replace
from time import monotonic

from dask_vitals.model import PendingWork, Run, Shape, Status, StuckEpisode
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.ledger import wall_time
from dask_vitals.scheduler.core.loop_timer import LoopTimer
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.core.slicing import Walk
from dask_vitals.scheduler.jobs import Jobs
from dask_vitals.scheduler.symptoms.pending import PendingWorkFinder
from dask_vitals.scheduler.symptoms.pending.samples import PendingSample

_GRACE_SECONDS = 3.0  # Pending work may be missed in one look, and work that moves takes a moment to show it.
_LONGEST_HEAD_START = 3.0  # Workers' own figures include any sleep of the machine.
_SHOWN_FROM_SECONDS = 2.0
_MOST_SHOWN = 8
_MOST_EPISODES = 8


@dataclass
class _Watch:
    sample: PendingSample
    since: float
    seen: float
    started: float
    record: StuckEpisode | None = None

    @property
    def pending_work(self) -> PendingWork:
        return replace(self.sample.pending_work, seconds=round(self.seen - self.since, 1))


def _was_given_up(before: PendingWork, now: PendingWork) -> bool:
    """What waited has been cancelled. The record keeps its evidence, or the incident would vanish from it."""
    waited, waits = (bool(pending_work.tasks or pending_work.requests) for pending_work in (before, now))
    return (waited and not waits) or (before.running > 0 and now.running == 0)


class StuckDetector(Signal):
    name, provides = "stuck_work", "work that is stuck"

    def __init__(
        self, episodes: Episodes, loop_timer: LoopTimer, run: Run, finder: PendingWorkFinder, jobs: Jobs
    ) -> None:
        super().__init__()
        self._episodes, self._loop_timer, self._finder = episodes, loop_timer, finder
        self._threshold, self._jobs = run.stuck_threshold, jobs
        self._watches: dict[str, _Watch] = {}
        self.pending: dict[str, PendingWork] = {}
        self._longest: dict[str, float] = {}

    def install(self) -> None:
        self._finder.install(self.hook)

    def walk(self) -> Walk:
        began = self._loop_timer.running_time()
        for sample in self._finder.find():
            if sample is not None:
                self._see(sample, self._loop_timer.running_time())
            yield
        now = self._loop_timer.running_time()
        for key, watch in list(self._watches.items()):
            if watch.seen < began and now - watch.seen > _GRACE_SECONDS:
                self._end(self._watches.pop(key))
        present = sorted(
            (watch.pending_work for watch in self._watches.values() if watch.seen >= began), key=lambda h: -h.seconds
        )
        least = min(_SHOWN_FROM_SECONDS, self._threshold)  # Whatever is reported as stuck is listed.
        shown = [pending_work for pending_work in present if pending_work.seconds >= least][:_MOST_SHOWN]
        self.pending = {str(rank): pending_work for rank, pending_work in enumerate(shown)}
        self._longest = dict.fromkeys(Shape, 0.0) | {
            pending_work.shape: pending_work.seconds for pending_work in reversed(present)
        }

    def _see(self, sample: PendingSample, now: float) -> None:
        watch = self._watches.get(sample.key)
        if watch is None or watch.sample.mark != sample.mark:
            head_start = 0.0 if watch else min(sample.pending_work.seconds, _LONGEST_HEAD_START)
            if watch is not None:
                self._end(watch)
            watch = self._watches[sample.key] = _Watch(
                sample, now - head_start, now, wall_time(monotonic() - head_start)
            )
        watch.sample, watch.seen = sample, now
        if now - watch.since < self._threshold or not (watch.record or (sample.worth_recording and self._has_room())):
            return
        number, pending_work = watch.record.id if watch.record else self._episodes.new_id(), watch.pending_work
        if watch.record is not None and _was_given_up(watch.record.holdup, pending_work):
            pending_work = replace(watch.record.holdup, seconds=pending_work.seconds)
        job = self._jobs.only_one_of(pending_work.client) or (watch.record.job if watch.record else None)
        watch.record = StuckEpisode(number, watch.started, pending_work.seconds, True, pending_work, job=job)
        self._episodes.put(watch.record)

    def _has_room(self) -> bool:
        return sum(watch.record is not None for watch in self._watches.values()) < _MOST_EPISODES

    def _end(self, watch: _Watch) -> None:
        if watch.record is not None:
            self._episodes.put(replace(watch.record, ongoing=False, moved=watch.sample.has_moved()))

    def report(self, status: Status) -> None:
        status.pending.update(self.pending)
        status.tables["pending_seconds"] = self._longest
