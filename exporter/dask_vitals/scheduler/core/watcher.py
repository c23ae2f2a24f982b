"""The probe's own timer: it samples memory, runs the signals' ticks and posts the records."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from time import monotonic

from dask_vitals.common.host import cgroup
from dask_vitals.common.host.process import OwnProcess
from dask_vitals.common.recording import layout
from dask_vitals.model import LIVE_STATE_SECONDS, LiveState, MiB, Run, Status
from dask_vitals.scheduler.core.ledger import Ledger
from dask_vitals.scheduler.core.pace import TICK_SECONDS, Pace
from dask_vitals.scheduler.core.signal import Step, Tick
from dask_vitals.scheduler.core.writer_thread import WriterThread

_STATUS_SECONDS, _RESTING_STATUS_SECONDS = 1.0, 3.0


class Watcher:
    """It runs on a thread of its own, and waits for no disk, process or name server."""

    def __init__(
        self,
        run: Run,
        writer_thread: WriterThread,
        process: OwnProcess,
        ledger: Ledger,
        on_tick: Callable[[Tick], None],
        report: Callable[[Status], None],
        live_state: Callable[[int], LiveState],
        pace: Pace,
    ) -> None:
        self._pace = pace
        self._writer_thread, self._process, self._ledger = writer_thread, process, ledger
        self._on_tick, self._report, self._live_state = on_tick, report, live_state
        self._now, self._rss, self._highest = monotonic(), process.rss(), process.usage()[0]
        self._oom_counter = cgroup.oom_counter(run.cgroup)
        self._live_state_due = self._status_at = -math.inf
        self._live_state_rss = self._status_rss = 0

    def tick(self) -> None:
        since, self._now = self._now, monotonic()
        step, faults = self._sample_memory()
        self._on_tick(tick := Tick(self._now, since, step, faults, self._ledger.take(), self._process.switches()))
        if tick.eventful or tick.works or abs(step.high - step.before) > MiB:
            self._pace.rouse()
        else:
            self._pace.rest()
        period = _RESTING_STATUS_SECONDS if self._pace.resting else _STATUS_SECONDS
        if tick.eventful or self._now >= self._status_at + period or step.high > self._status_rss + 32 * MiB:
            self._post_status()
        if tick.eventful or self._now >= self._live_state_due or abs(step.high - self._live_state_rss) > 2 * MiB:
            self._live_state_due, self._live_state_rss = self._now + LIVE_STATE_SECONDS - TICK_SECONDS / 2, step.high
            self._writer_thread.post(layout.LIVE_STATE, self._live_state(step.rss))
            self._writer_thread.wake()

    def _sample_memory(self) -> tuple[Step, int]:
        before, edges = self._rss, self._ledger.edge_rss
        self._rss = self._process.rss()
        high = max(before, self._rss)
        while edges:
            high = max(high, edges.popleft())
        # A new lifetime high is exact, however briefly it lasted.
        highest, faults = self._process.usage()
        if highest > self._highest + 4 * MiB:
            high = max(high, highest)
        self._highest = highest
        return Step(before, high, self._rss), faults

    def _post_status(self, closed: bool = False) -> None:
        self._status_at, self._status_rss = self._now, self._rss
        status = Status(time.time(), closed, self._ledger.shared_process, cgroup.oom_kills(self._oom_counter))
        self._report(status)
        self._writer_thread.post(layout.STATUS, status)

    def finish(self) -> None:
        try:
            self.tick()
            self._post_status(closed=True)
        except Exception:
            self._writer_thread.post(layout.STATUS, Status(time.time(), closed=True))
