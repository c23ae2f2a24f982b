"""Cuts the memory curve into rises, and tallies what came through the scheduler during each.

The probe samples the scheduler's resident memory every 0.15 s, or every 0.3 s while it is idle. It also takes a
sample when a large message begins or ends. Each rise is divided among the work that was under way. No piece of work
gets more than its size can explain. For a result or a scatter, that is 2.5 times its bytes. For a graph it is 50
times its bytes, because Python objects grow when they are unpickled, plus an allowance for each task.
- Smaller messages are added up while memory reaches a new high every 10 s, for at most 90 s.
- Work as large as the threshold is recorded even if it only reuses memory that Python had kept.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from dask_vitals.model import RELAYED, Contribution, MemorySpike, MiB, Source, Stage, costs
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.ledger import NOTABLE_BYTES, Key, Snapshot, brief, wall_time
from dask_vitals.scheduler.core.signal import Step
from dask_vitals.scheduler.symptoms.growth import GrowthShare

_NOISE = 4 * MiB
_SETTLED_SECONDS = 1.0
_QUIET_SECONDS = 10.0
_LONGEST_SECONDS = 90.0  # Growth slower than the threshold in this time is a matter for the leak check.
_MOST_TALLIES = 2000
_MOST_CONTRIBUTIONS = 6


class Tally:
    def __init__(self, work: Snapshot, since: float) -> None:
        self.largest = work
        self.started = wall_time(max(work.started, since))
        self.lasting: Snapshot | None = None
        self.notable = False
        self.least = 0
        self.by_step: Counter[str] = Counter()
        self.held = self.growth = self.nbytes = self.inflight = self.messages = self.tasks = 0

    def add(self, claim: GrowthShare) -> None:
        self.held += claim.growth
        self.growth = max(self.growth, self.held)
        self.nbytes += claim.nbytes
        self.tasks += claim.tasks
        self.messages += claim.messages
        self.inflight = max(self.inflight, claim.inflight)
        self.lasting = claim.lasting
        if claim.lasting and claim.open_ended:
            self.by_step[claim.lasting.step] += claim.growth
        if not self.notable and (claim.notable or claim.growth >= NOTABLE_BYTES):
            self.started = wall_time(claim.largest.started)  # Not that of some small work before it.
        self.notable |= claim.notable or self.growth >= NOTABLE_BYTES
        if (least := costs.least(claim.largest.nbytes, claim.largest.tasks or 0)) >= self.least:
            self.largest, self.least = claim.largest, least

    def contribution(self, source: str, client: str | None) -> Contribution:
        building = self.lasting if source == Source.GRAPH else None
        work = building if building and building.tasks is None else self.largest
        return Contribution(
            source=source,
            started=self.started,
            client=brief(client),
            growth_bytes=self.growth,
            # The largest may have begun, and been counted, just before this rise did.
            total_bytes=max(self.nbytes, self.largest.nbytes),
            inflight_bytes=self.inflight,
            least_bytes=self.least,
            messages=max(1, self.messages),
            tasks=max(self.tasks, work.tasks) if source == Source.GRAPH and work.tasks is not None else None,
            step=building.step if building else "",
            subject=brief(work.subject, 80),
            site=work.site,
            contents=work.contents,
            materialize_bytes=min(self.growth, self.by_step[Stage.MATERIALIZE]),
            order_bytes=min(self.growth, self.by_step[Stage.ORDER]),
        )


class SpikeDetector:
    """``kept`` gives the bytes in Dask's log of sent messages, and the number of tasks."""

    def __init__(
        self,
        episodes: Episodes,
        threshold: int,
        rss: int,
        now: float,
        kept: Callable[[], tuple[int, int]] = lambda: (0, 0),
    ) -> None:
        self._kept = kept
        self._episodes = episodes
        self._threshold = threshold
        self._restart(rss, now)

    def _restart(self, rss: int, now: float) -> None:
        self._low = self._baseline = self._peak = self._mark = rss
        self._started = self._last_change = now
        self._started_wall = wall_time(now)
        self._growth = self._imported = 0
        self.shared_process = False  # At any time in this rise.
        self._tallies: dict[Key, Tally] = {}
        self._busy = False
        self._kept_before = self._kept()
        self._most_tasks = self._kept_before[1]
        self._reported: MemorySpike | None = None

    def tick(
        self, now: float, since: float, step: Step, claims: dict[Key, GrowthShare], imported: int, shared: bool = False
    ) -> None:
        # Without the wire hook a message is known only once it has arrived, so growth just before may be its own.
        attributed = any(tally.notable for tally in self._tallies.values())
        complete = self._reported and (attributed or since - self._last_change > _SETTLED_SECONDS / 2)
        if not self._busy and self._has_newcomer(claims) and (complete or self._growth < 4 * _NOISE):
            self.finish()
            self._restart(step.before, since)
        self.shared_process |= shared
        self._most_tasks = max(self._most_tasks, self._kept()[1])
        self._tally(claims, step)
        self._imported += imported
        self._peak = max(self._peak, step.high)
        if step.high - self._low > self._growth:
            self._growth, self._baseline = step.high - self._low, self._low
        self._low = min(self._low, step.rss)
        self._busy = any(tally.lasting and tally.notable for tally in self._tallies.values())
        if self._busy or step.high > self._mark + _NOISE:
            self._mark, self._last_change = max(self._mark, step.high), now

        if self._reported or self._crossed():
            self._report(ongoing=True, settled=now - self._last_change >= _SETTLED_SECONDS)
        if not self._busy and self._is_over(now, step):
            self.finish()
            self._restart(step.rss, now)

    def _has_newcomer(self, claims: dict[Key, GrowthShare]) -> bool:
        return any(
            (claim.notable or claim.growth >= NOTABLE_BYTES)
            and not (key in self._tallies and self._tallies[key].notable)
            for key, claim in claims.items()
        )

    def _tally(self, claims: dict[Key, GrowthShare], step: Step) -> None:
        for key, claim in claims.items():
            if claim.formerly in self._tallies and key not in self._tallies:
                self._tallies[key] = self._tallies.pop(claim.formerly)
            if key not in self._tallies and (len(self._tallies) < _MOST_TALLIES or claim.notable):
                self._tallies[key] = Tally(claim.largest, self._started)
        for key, tally in self._tallies.items():
            if key in claims:
                tally.add(claims[key])
            else:
                tally.lasting = None
        # Memory that was given back no longer counts against the finished work that took it.
        if freed := step.high - step.rss:
            finished = [tally for tally in self._tallies.values() if tally.held and not tally.lasting]
            held = sum(tally.held for tally in finished)
            for tally in finished:
                tally.held -= int(tally.held * min(1.0, freed / held))

    def _crossed(self) -> bool:
        # Large work counts without growth too: it may reuse memory that the allocator kept.
        if any(tally.least >= self._threshold for tally in self._tallies.values()):
            return True
        if self.shared_process:
            return sum(tally.growth for tally in self._tallies.values()) >= self._threshold
        return self._growth >= self._threshold

    def _is_over(self, now: float, step: Step) -> bool:
        fell_back = step.rss <= self._baseline + self._growth // 2 and bool(self._reported or self._growth > _NOISE)
        too_slow = now - self._started > _LONGEST_SECONDS and step.high - step.before < _NOISE
        return fell_back or too_slow or now - self._last_change > _QUIET_SECONDS

    def _report(self, ongoing: bool, settled: bool) -> None:
        def weight(item: tuple[Key, Tally]) -> int:
            return max(item[1].growth, item[1].least)

        ranked = sorted(self._tallies.items(), key=weight, reverse=True)
        contributions = [tally.contribution(*key) for key, tally in ranked[:_MOST_CONTRIBUTIONS]]
        contributions += _pooled(ranked[_MOST_CONTRIBUTIONS:])
        spike = MemorySpike(
            id=self._reported.id if self._reported else self._episodes.new_id(),
            started=self._started_wall,
            duration=round(self._last_change - self._started, 3),
            ongoing=ongoing,
            baseline_bytes=self._baseline,
            peak_bytes=self._peak,
            growth_bytes=self._growth,
            import_bytes=self._imported,
            settled=settled,
            shared_process=self.shared_process,
            contributions=tuple(contributions),
            logged_bytes=max(0, self._kept()[0] - self._kept_before[0]),
            tasks_gained=self._most_tasks - self._kept_before[1],
        )
        if spike != self._reported:
            self._episodes.put(spike)
        self._reported = spike

    def finish(self) -> None:
        if self._reported:
            self._report(ongoing=False, settled=True)
            self._reported = None


def _pooled(rest: list[tuple[Key, Tally]]) -> list[Contribution]:
    """The many small clients, added up for each source."""
    pooled = []
    for source in dict.fromkeys(key[0] for key, _ in rest):
        tallies = [tally for key, tally in rest if key[0] == source]
        inflight = [tally.inflight for tally in tallies]
        pooled.append(
            Contribution(
                source=source,
                started=min(tally.started for tally in tallies),
                growth_bytes=sum(tally.growth for tally in tallies),
                total_bytes=sum(tally.nbytes for tally in tallies),
                inflight_bytes=sum(inflight) if source in RELAYED else max(inflight),
                messages=sum(tally.messages for tally in tallies),
                tasks=sum(tally.tasks for tally in tallies) if source == Source.GRAPH else None,
            )
        )
    return pooled
