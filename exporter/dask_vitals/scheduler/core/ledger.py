"""What the scheduler is doing right now. The event loop writes it and the watcher thread reads it."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from time import monotonic
from typing import NamedTuple

from dask_vitals.common.text import shorten
from dask_vitals.model import PHASES, STEP_PHASES, Activity, Contents, MiB

NOTABLE_BYTES = 8 * MiB
NOTABLE_TASKS = 2000
_SLOW_SECONDS = 0.05
Key = tuple[str, str | None]  # source, client


class Work:
    """One transfer, graph or call, as sizes and names, never the payload. Only taps write it, on the loop."""

    # Class-level defaults keep creating one cheap, which happens twice for every submit().result().
    client: str | None = None
    subject: str | None = None
    site: str | None = None
    step = ""
    phase: str | None = None
    nbytes = 0
    small_bytes = 0  # Of results that were too small to be measured as they arrived.
    tasks: int | None = None
    rss_before = 0
    unpacked_bytes = 0  # RSS growth measured around deserialisation.
    contents: Contents | None = None
    graphs = 0  # A client sends its graphs in batches.
    identifier: Callable[[Work], object] | None = None  # Put off, since most gathers stay too small to matter.
    ended: float | None = None
    light = False  # Nothing is kept of it but its totals, unless it proves large or slow.
    messages = 1
    refusal: str | None = None  # The guard's latest answer about it.

    def __init__(self, source: str, now: float) -> None:
        self.source = source
        self.started = self.step_started = now

    @property
    def notable(self) -> bool:
        return self.nbytes >= NOTABLE_BYTES or (self.tasks or 0) >= NOTABLE_TASKS

    def identify(self) -> None:
        identifier, self.identifier = self.identifier, None
        if identifier is not None:
            identifier(self)


class Snapshot(NamedTuple):
    """Work as it stood at one moment, for other threads: the loop may change the work itself at any time."""

    work: Work  # Only to tell it from other work.
    source: str
    client: str | None
    subject: str | None
    site: str | None
    step: str
    phase: str | None
    nbytes: int
    tasks: int | None
    unpacked_bytes: int
    rss_before: int
    notable: bool
    started: float
    step_started: float
    ended: float | None
    contents: Contents | None
    messages: int = 1

    @property
    def key(self) -> Key:
        return self.source, self.client

    def activity(self) -> Activity:
        return Activity(
            source=self.source,
            started=wall_time(self.started),
            step=self.step,
            client=brief(self.client),
            payload_bytes=self.nbytes,
            tasks=self.tasks,
            subject=brief(self.subject, 80),
            site=self.site,
            rss_before=self.rss_before,
            contents=self.contents,
        )


# The work of the running asyncio task. A gather's fetches inherit it, which ties replies to their gather.
current_work: ContextVar[Work | None] = ContextVar("dask_vitals_work", default=None)


def wall_time(when: float) -> float:
    return round(time.time() - (monotonic() - when), 3)


def brief(name: object, limit: int = 200) -> str | None:
    return None if name is None else shorten(str(name), limit)


class PhaseClock:
    """Time during which at least one piece of work was in a phase."""

    def __init__(self) -> None:
        self.depth = 0
        self.since = 0.0
        self.total = 0.0

    def seconds(self, now: float) -> float:
        return self.total + (max(0.0, now - self.since) if self.depth else 0.0)


class Ledger:
    def __init__(self, rss: Callable[[], int], publish: Callable[[int], None]) -> None:
        self.rss = rss
        self.open: dict[Work, None] = {}
        self.closed: deque[Work] = deque(maxlen=20_000)
        self.edge_rss: deque[int] = deque(maxlen=1000)
        self.clocks = {phase: PhaseClock() for phase in PHASES}
        self.step_seconds = dict.fromkeys(STEP_PHASES, 0.0)
        self.sites: dict[Key, str | None] = {}  # Where watched clients last gathered or scattered from.
        self.origins: dict[Key, Contents] = {}  # The library that they did so through.
        self.last_graphs: dict[str | None, Snapshot] = {}  # By client, of large ones.
        self.waits: dict[str, tuple[float, float]] = {}  # By client: when it was last heard building, and for how long.
        self.baselines: dict[Work, int] = {}  # From the watcher: the memory before small work that then grew.
        self.client_growth = 0
        self.shared_process = False
        self._publish = publish
        self._tallies: dict[object, Work] = {}  # By client and line, the light graphs since the last take().

    def begin(self, source: str, step: str = "", client: str | None = None) -> Work:
        work = Work(source, now := monotonic())
        work.client = client
        self._enter(work, step, now)
        self.open[work] = None
        return work

    def begin_light(self, source: str, step: str, phase: str) -> Work:
        """For one submit() or a gather. Others see that it is under way, but its steps are not followed."""
        work = Work(source, monotonic())
        work.step, work.phase, work.light = step, phase, True
        clock = self.clocks[phase]
        if not clock.depth:
            clock.since = work.started
        clock.depth += 1
        self.open[work] = None
        return work

    def end_light(self, work: Work) -> None:
        now, clock = monotonic(), self.clocks[work.phase or ""]
        if now - work.started > _SLOW_SECONDS or self.baselines or work.rss_before:
            self.end(work)
            return
        del self.open[work]
        work.ended, work.identifier = now, None
        self.step_seconds[work.step] += now - work.step_started
        clock.depth -= 1
        if not clock.depth:
            clock.total += now - clock.since
        if work.tasks:
            self.tally(work)

    def tally(self, graph: Work) -> None:
        """Very many small graphs can fill the memory too."""
        if (tally := self._tallies.setdefault((graph.client, graph.site), graph)) is not graph:
            tally.nbytes += graph.nbytes
            tally.tasks = (tally.tasks or 0) + (graph.tasks or 0)
            tally.messages += graph.messages

    def advance(self, work: Work, step: str) -> None:
        self._enter(work, step, monotonic())
        if work.rss_before or work.notable or work in self.baselines:
            self.mark(work)

    def end(self, work: Work) -> None:
        if work.ended is None:
            last = work.step, work.phase
            self._enter(work, "", now := monotonic())
            work.step, work.phase = last
            work.ended = now
            if work.identifier is None:
                self.closed.append(work)
            work.identifier = None
            del self.open[work]
            if work.rss_before or work in self.baselines:
                self.mark(work)

    def note_growth(self, works: list[Work], rss_before: int) -> None:
        """On the watcher thread, for a small message that turns out to be a large graph."""
        known = {work: rss for work, rss in self.baselines.items() if work.ended is None}
        self.baselines = dict.fromkeys(works, rss_before) | known

    def site_of(self, work: Work) -> str | None:
        return work.site or self.sites.get((work.source, work.client))

    def contents_of(self, work: Work) -> Contents | None:
        if (origin := self.origins.get((work.source, work.client))) is None:
            return work.contents
        return replace(work.contents or origin, library=origin.library, collection=origin.collection)

    def mark(self, work: Work) -> None:
        """Write down the present moment, because what comes next may freeze or kill the process."""
        self.edge_rss.append(rss := self.rss())
        work.rss_before = work.rss_before or self.baselines.get(work, rss)
        work.site = self.site_of(work)
        self._publish(rss)

    def _enter(self, work: Work, step: str, now: float) -> None:
        if work.phase:
            self.step_seconds[work.step] += now - work.step_started
        phase = STEP_PHASES.get(step)
        if phase != work.phase:
            if work.phase:
                clock = self.clocks[work.phase]
                clock.depth -= 1
                if not clock.depth:
                    clock.total += now - clock.since
            if phase:
                clock = self.clocks[phase]
                if not clock.depth:
                    clock.since = now
                clock.depth += 1
        work.step, work.phase, work.step_started = step, phase, now

    def snapshot(self, work: Work) -> Snapshot:
        return Snapshot(
            *(work, work.source, work.client, work.subject, self.site_of(work), work.step, work.phase),
            *(work.nbytes, work.tasks, work.unpacked_bytes, work.rss_before or self.baselines.get(work, 0)),
            *(work.notable, work.started, work.step_started, work.ended),
            contents=self.contents_of(work),
            messages=work.messages,
        )

    def take(self) -> list[Snapshot]:
        """For the watcher: all work that is open, or has ended since the last call."""
        works, tallies, self._tallies = self.open.copy(), self._tallies, {}
        works.update(dict.fromkeys(tallies.copy().values()))
        while self.closed:
            works[self.closed.popleft()] = None
        return [self.snapshot(work) for work in works]

    def activities(self) -> tuple[Activity, ...]:
        baselines = self.baselines
        works = sorted(self.open.copy(), key=lambda w: (not (w.rss_before or w in baselines), -w.nbytes, w.started))
        return tuple(self.snapshot(work).activity() for work in works[:6])
