"""Splits the time for which the event loop is blocked by where it went.

A timer on the event loop measures the loop's lag to within 0.1 s, or 0.3 s if the scheduler was idle. While the loop
is late, another thread samples its stack. During a garbage collection that thread cannot run either. The exporter
then goes by the last record and by the state of the process. On Linux it can also tell when only the disk hangs. A
stall that the probe does not confirm afterwards is withdrawn.
"""

from __future__ import annotations

import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

from dask_vitals.common.host import cgroup, process
from dask_vitals.model import (
    BUILD_STEPS,
    OFF_LOOP_STEPS,
    RUN_ON_SCHEDULER,
    SERIALISATION,
    Activity,
    Place,
    Run,
    Share,
    Source,
    Stall,
    Status,
)
from dask_vitals.scheduler.core.bus import Bus, LoopBlocked
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.ledger import Ledger, Snapshot, brief, wall_time
from dask_vitals.scheduler.core.loop_timer import BLOCKED_SECONDS, LoopTimer
from dask_vitals.scheduler.core.signal import Signal, Tick
from dask_vitals.scheduler.core.stacks import Places, describe, stacks
from dask_vitals.scheduler.taps.garbage import Garbage
from dask_vitals.scheduler.taps.handlers import Handlers

_WAKINGS_PER_SECOND = 100
_DARK_SECONDS = 0.5  # A tick this long means that the watcher could not run either.
Spot = tuple[str, str | None, str | None]  # place, subject, client
_UNKNOWN: Spot = (Place.UNKNOWN, None, None)


@dataclass(frozen=True)
class Clocks:
    now: float
    gc: float
    cpu: float
    loop_cpu: float | None
    faults: int
    switches: int


class Blockage:
    def __init__(self, start: float, cpu_wait: float, tasks: int = 0) -> None:
        self.tasks = tasks
        self.start = self.until = start
        self.started_wall = wall_time(start)
        self.id: int | None = None
        self.seconds: defaultdict[Spot, float] = defaultdict(float)
        self.stacks: dict[Spot, tuple[str, ...]] = {}
        self.last_place = _UNKNOWN
        self.graph: Activity | None = None
        self.cpu = 0.0
        self.cpu_wait_before = cpu_wait
        self.faults = 0


class Stalls(Signal):
    """Create it on the event loop's thread; everything else runs on the watcher's."""

    name, provides = "stalls", "the causes of stalls"

    def __init__(
        self,
        scheduler: Any,
        ledger: Ledger,
        episodes: Episodes,
        loop_timer: LoopTimer,
        handlers: Handlers,
        garbage: Garbage,
        run: Run,
        bus: Bus,
    ) -> None:
        super().__init__()
        self.number = 1  # Of the present or next stall.
        self.blocked: dict[str, float] = dict.fromkeys(Place, 0.0)
        self._scheduler, self._ledger = scheduler, ledger
        self._episodes, self._loop_timer, self._timers = episodes, loop_timer, handlers.timers
        self._gc_seconds, self._threshold = garbage.seconds, run.stall_threshold
        self._gaps: deque[LoopBlocked] = deque(maxlen=1000)
        bus.listen(LoopBlocked, self._gaps.append)
        self._loop_thread, self._loop_native_id = threading.get_ident(), threading.get_native_id()
        self._loop_clock = process.thread_clock(self._loop_thread)
        self._cpu_cgroup = cgroup.find("cpu")
        self._before: Clocks | None = None
        self._current: Blockage | None = None
        self._ended_start = 0.0
        self._tasks = 0  # At the tick before, since a stall may be the release of them all.

    def install(self) -> None:
        self._places = Places(self._scheduler)

    def on_tick(self, tick: Tick) -> None:
        # Another thread may have taken the GIL since the tick began. Its CPU time must fall in the same interval as
        # its wall time, or the process would seem to have been stopped.
        works, due, gaps = tick.works, self._loop_timer.due, len(self._gaps)
        loop_cpu, now, cpu = process.thread_seconds(self._loop_clock), time.monotonic(), time.process_time()
        clocks = Clocks(now, self._gc_seconds(), cpu, loop_cpu, tick.faults, tick.switches)
        before, self._before = self._before or clocks, clocks
        for _ in range(gaps):
            gap = self._gaps.popleft()
            blockage = self._account(gap.start, gap.end, before, clocks, works, over=True)
            if loop_cpu is None:
                self._excuse_an_idle_loop(blockage, gap.cpu_seconds)
            self._report(blockage, ongoing=False)
            self._ended_start, self._current = gap.start, None
        if now - due >= BLOCKED_SECONDS and due > self._ended_start:
            self._report(self._account(due, now, before, clocks, works, over=False), ongoing=True)
        self._tasks = len(self._scheduler.tasks)

    def _cpu_wait(self) -> float:
        return max(process.run_queue_seconds(self._loop_native_id), cgroup.throttled_seconds(self._cpu_cgroup))

    def _account(
        self, start: float, end: float, before: Clocks, after: Clocks, works: list[Snapshot], over: bool
    ) -> Blockage:
        if self._current is None or self._current.start != start:
            self._current = Blockage(start, self._cpu_wait(), self._tasks)
        blockage = self._current
        seconds, blockage.until = max(0.0, end - blockage.until), end
        elapsed, cpu = after.now - before.now, after.cpu - before.cpu
        blockage.cpu += min(cpu, seconds)
        blockage.faults += after.faults - before.faults

        lasting = [work for work in works if (work.ended or end) - max(work.started, end - seconds) > seconds / 2]
        graphs = [work for work in lasting if work.source == Source.GRAPH and work.step in BUILD_STEPS]
        graph = min(graphs, key=lambda work: (work.step in OFF_LOOP_STEPS, work.started), default=None)
        in_call = any(work.source == Source.HANDLER for work in lasting)
        if graph is not None and not in_call:
            blockage.graph = graph.activity()

        dark = elapsed > _DARK_SECONDS
        # Threads that wait for the GIL keep waking, and those of a stopped process do not.
        gil_was_held = after.switches - before.switches > _WAKINGS_PER_SECOND * elapsed
        unaccounted = dark and cpu < elapsed / 10 and not (in_call or gil_was_held)
        halted = max(0.0, seconds - cpu) if unaccounted and blockage.last_place[0] != Place.IMPORTS else 0.0
        collecting = max(0.0, min(seconds - halted, after.gc - before.gc))
        loop_cpu = cpu if after.loop_cpu is None else after.loop_cpu - (before.loop_cpu or 0.0)
        if graph is not None and graph.step in OFF_LOOP_STEPS and cpu - loop_cpu < seconds / 10 and after.loop_cpu:
            graph = None  # Its thread hardly ran, so it is not what kept the loop waiting.
        if in_call:
            place: Spot = (Place.HANDLER, RUN_ON_SCHEDULER, None)
            if not over:
                self._look(blockage, graph)
        elif dark and loop_cpu < (cpu - collecting) / 2:
            place = _building(graph) if graph else (Place.OTHER_THREAD, None, None)
        elif dark and gil_was_held and cpu < elapsed / 10 and self._ledger.shared_process and graph is None:
            place = Place.OTHER_THREAD, None, None
        elif not over:
            place = self._look(blockage, graph)
        else:
            place = _building(graph) if graph and dark else blockage.last_place
        blockage.last_place = place
        parts: dict[Spot, float] = {(Place.NOT_RUNNING, None, None): halted, (Place.GC, None, None): collecting}
        for where, part in (parts | {place: seconds - halted - collecting}).items():
            blockage.seconds[where] += part
            self.blocked[where[0]] += part
        return blockage

    def _excuse_an_idle_loop(self, blockage: Blockage, loop_cpu: float) -> None:
        """macOS and Windows show a thread's CPU time only to that thread, so this is known only at the end."""
        if blockage.graph is None and 2 * loop_cpu < blockage.cpu - blockage.seconds[Place.GC, None, None]:
            for spot in [
                spot for spot in blockage.seconds if spot[0] not in (Place.GC, Place.NOT_RUNNING, Place.IMPORTS)
            ]:
                seconds = blockage.seconds.pop(spot)
                blockage.seconds[Place.OTHER_THREAD, None, None] += seconds

    def _look(self, blockage: Blockage, graph: Snapshot | None) -> Spot:
        stack = stacks().get(self._loop_thread, [])
        name, subject = self._places.of(stack)
        if graph is not None and (name in (Place.GRAPH_BUILD, Place.UNKNOWN) or subject == SERIALISATION):
            place = _building(graph)
        else:
            timer = self._timers.get(subject or "")
            place = name, subject, brief(timer.client) if timer else None
        blockage.stacks[place] = describe(stack)
        return place

    def _report(self, blockage: Blockage, ongoing: bool) -> None:
        if blockage.until - blockage.start < self._threshold:
            return
        blockage.id = blockage.id or self._episodes.new_id()
        ranked = sorted(blockage.seconds.items(), key=lambda item: -item[1])[:6]
        stall = Stall(
            id=blockage.id,
            started=blockage.started_wall,
            duration=round(blockage.until - blockage.start, 3),
            ongoing=ongoing,
            shares=tuple(Share(place, round(s, 3), subject, client) for (place, subject, client), s in ranked if s),
            cpu_seconds=round(blockage.cpu, 3),
            cpu_wait_seconds=round(self._cpu_wait() - blockage.cpu_wait_before, 3),
            major_faults=blockage.faults,
            graph=blockage.graph,
            number=self.number,
            tasks=max(blockage.tasks, len(self._scheduler.tasks)),
            stack=next((blockage.stacks[place] for place, _ in ranked if place in blockage.stacks), ()),
            shared_process=self._ledger.shared_process,
        )
        self._episodes.put(stall)
        self.number += not ongoing

    def report(self, status: Status) -> None:
        status.tables["event_loop_blocked_by_cause_seconds_total"] = self.blocked.copy()
        status.tables.setdefault("handler_seconds_total", {})[Place.DASHBOARD] = self.blocked[Place.DASHBOARD]


def _building(graph: Snapshot) -> Spot:
    return Place.GRAPH_BUILD, graph.step, brief(graph.client)
