"""The probe's own timer: it samples memory, runs the signals' ticks and posts the records."""

from __future__ import annotations

import time
from collections.abc import Callable
from time import monotonic

from dask_vitals.host import cgroup
from dask_vitals.host.process import OwnProcess
from dask_vitals.model import MOMENT_SECONDS, MiB, Moment, Run, Status
from dask_vitals.probe.core.ledger import Ledger
from dask_vitals.probe.core.scribe import Scribe
from dask_vitals.probe.core.signal import Step, Tick
from dask_vitals.recording import layout

TICK_SECONDS = 0.15  # Short enough for a spike of 200 ms. Waking up is most of what the probe costs.
_STATUS_SECONDS = 1.0


class Watcher:
    """It runs on a thread of its own, and waits for no disk, process or name server."""

    def __init__(
        self,
        run: Run,
        scribe: Scribe,
        process: OwnProcess,
        ledger: Ledger,
        on_tick: Callable[[Tick], None],
        report: Callable[[Status], None],
        moment: Callable[[int], Moment],
    ) -> None:
        self._scribe, self._process, self._ledger = scribe, process, ledger
        self._on_tick, self._report, self._moment = on_tick, report, moment
        self._now, self._rss, self._highest = monotonic(), process.rss(), process.usage()[0]
        self._oom_counter = cgroup.oom_counter(run.cgroup)
        self._moment_due = self._status_due = 0.0
        self._moment_rss = self._status_rss = 0

    def tick(self) -> None:
        since, self._now = self._now, monotonic()
        step, faults = self._sample_memory()
        self._on_tick(tick := Tick(self._now, since, step, faults, self._ledger.take(), self._process.switches()))
        if tick.eventful or self._now >= self._status_due or step.high > self._status_rss + 32 * MiB:
            self._post_status()
        if tick.eventful or self._now >= self._moment_due or abs(step.high - self._moment_rss) > 2 * MiB:
            self._moment_due, self._moment_rss = self._now + MOMENT_SECONDS - TICK_SECONDS / 2, step.high
            self._scribe.post(layout.MOMENT, self._moment(step.rss))
            self._scribe.wake()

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
        self._status_due, self._status_rss = self._now + _STATUS_SECONDS, self._rss
        status = Status(time.time(), closed, self._ledger.shared_process, cgroup.oom_kills(self._oom_counter))
        self._report(status)
        self._scribe.post(layout.STATUS, status)

    def finish(self) -> None:
        try:
            self.tick()
            self._post_status(closed=True)
        except Exception:
            self._scribe.post(layout.STATUS, Status(time.time(), closed=True))
