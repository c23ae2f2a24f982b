"""Keeps a large graph's objects out of full collections. Off unless ``vitals.gc-relief`` is set.

While a large graph arrives or lives, whatever survives a young collection is frozen, so young garbage is
still collected and the oldest generation stays small. Frozen cycles cannot be freed, so from time to time
everything is thawed and collected: when that is cheap, or when too much may have been lost.

Frozen objects are still freed by reference counting, but frozen cycles are not. So it thaws and collects when few
tasks are left, when graphs have brought in 64 MiB or a quarter of the resident memory, when three times the peak
number of tasks have been submitted, and after an hour. Python 3.14.0 to 3.14.4 leave many collections early, and
nothing is frozen after those.
"""

from __future__ import annotations

import gc
import sys
import weakref
from collections.abc import Callable
from time import monotonic
from typing import Any

from dask_vitals.common.host.process import is_free_threaded
from dask_vitals.common.settings import Settings
from dask_vitals.model import MiB, Status
from dask_vitals.scheduler.core.bus import Bus, GraphOrdered
from dask_vitals.scheduler.core.hooks import logger
from dask_vitals.scheduler.core.ledger import Ledger
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.remedies.ordering import Leftovers
from dask_vitals.scheduler.taps.graph_steps import GraphSteps
from dask_vitals.scheduler.taps.graphs import Graphs

_LARGE_TASKS = 20_000
_LARGE_OBJECTS = 200_000  # Allocated during one submission.
_SMALL_DEBT = 32 * MiB
_LARGE_DEBT = 64 * MiB
_TURNOVER = 3
_OLDEST_SECONDS = 3600.0
_REST_FACTOR = 10  # Thaws take a tenth of the time at most.


class _DeadCycle:
    """Young garbage, which shows whether a collection has done its work."""

    def __init__(self) -> None:
        self.itself = self


class Relief(Signal):
    name, provides = "gc_relief", "or shortens collections"

    def __init__(self, scheduler: Any, ledger: Ledger, graphs: Graphs, steps: GraphSteps, bus: Bus) -> None:
        super().__init__()
        self._scheduler, self._ledger, self._graphs, self._steps, self._bus = scheduler, ledger, graphs, steps, bus
        self._frozen = 0  # An estimate: gc.get_freeze_count() walks every object.
        self._young = self._during_submission = self._most_tasks = 0
        self._bytes_at_thaw = self._tasks_at_thaw = 0
        self._thawed_at = self._rested_at = monotonic()
        self._thaws = 0
        self._pause_seconds = self._longest_pause = 0.0
        self._said_so = False
        self._cycle: Callable[[], object] = lambda: None
        self._free_threaded = is_free_threaded()
        self._leftovers = Leftovers()

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return settings.gc_relief

    def install(self) -> None:
        callback = self.hook.safe(self._on_collection)
        gc.callbacks.append(callback)
        self._bus.listen(GraphOrdered, self.hook.safe(lambda _: self._leftovers.free()))
        self.hook.when_off(self.release)
        self.hook.on_removal(lambda: gc.callbacks.remove(callback))

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        if self._ledger.shared_process or self._free_threaded:
            return
        if phase == "start":
            self._cycle = weakref.ref(_DeadCycle())
            return
        allocated = gc.get_threshold()[0]
        self._young += allocated
        self._during_submission = self._during_submission + allocated if self._graphs.building else 0
        large = self._during_submission >= _LARGE_OBJECTS or len(self._scheduler.tasks) >= _LARGE_TASKS
        # An incremental collector, as in Python 3.14.0 to 3.14.4, may stop before it has freed any young garbage.
        if large and (info["generation"] or self._during_submission) and self._cycle() is None:
            self._freeze()
            if self._during_submission:
                self._leftovers.notice()

    def _freeze(self) -> None:
        self._frozen += self._young if self._frozen else max(1, sys.getallocatedblocks() * 2 // 3)
        self._young = 0
        gc.freeze()

    def release(self) -> None:
        if self._frozen:
            self._frozen = 0
            gc.unfreeze()

    def on_beat(self, now: float) -> None:
        if self._ledger.shared_process or self._free_threaded:
            self._stand_down()
            return
        if not self._graphs.building:
            self._leftovers.free()  # After a submission that failed or was refused.
        tasks = len(self._scheduler.tasks)
        self._most_tasks = max(self._most_tasks, tasks)
        if now >= self._rested_at and gc.isenabled() and self._should_thaw(now, tasks):
            self._thaw(tasks)

    def _stand_down(self) -> None:
        self.release()
        if not self._said_so:
            self._said_so = True
            why = (
                "on free-threaded Python, whose collector has no young generation to go by."
                if self._free_threaded
                else "while this scheduler shares a process with your program, whose objects it would freeze too. "
                "Run `dask scheduler` on its own to use it."
            )
            logger.warning("dask-vitals: vitals.gc-relief is ignored %s", why)

    def _should_thaw(self, now: float, tasks: int) -> bool:
        debt = self._graphs.nbytes - self._bytes_at_thaw  # Payloads that may be frozen garbage by now.
        cheap = tasks <= max(_LARGE_TASKS // 4, self._most_tasks // 20) and not self._graphs.building
        if cheap and (self._frozen or debt >= _SMALL_DEBT):
            return True
        # A scheduler that is never idle has to pay for a full collection now and then.
        turned_over = self._steps.tasks - self._tasks_at_thaw > _TURNOVER * max(self._most_tasks, _LARGE_TASKS)
        indebted = (
            debt - self._graphs.last_bytes >= max(_LARGE_DEBT, self._ledger.rss() // 4)
            if debt >= _LARGE_DEBT
            else False
        )
        due = indebted or (turned_over and not self._graphs.building) or now - self._thawed_at > _OLDEST_SECONDS
        return bool(self._frozen) and due

    def _thaw(self, tasks: int) -> None:
        started = monotonic()
        self.release()
        gc.collect()  # Its callback freezes the survivors again if there are many tasks.
        now = monotonic()
        self._thaws += 1
        self._pause_seconds += now - started
        self._longest_pause = max(self._longest_pause, now - started)
        self._thawed_at, self._rested_at = now, now + _REST_FACTOR * (now - started)
        self._bytes_at_thaw, self._tasks_at_thaw, self._most_tasks = (self._graphs.nbytes, self._steps.tasks, tasks)

    def report(self, status: Status) -> None:
        status.values.update(
            gc_frozen_objects=self._frozen,
            gc_relief_thaws_total=self._thaws,
            gc_relief_pause_seconds_total=self._pause_seconds,
            gc_relief_longest_pause_seconds=self._longest_pause,
        )
