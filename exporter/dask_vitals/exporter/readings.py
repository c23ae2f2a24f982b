"""One run's numbers as of now: the probe's last report, carried forward through its silence."""

from __future__ import annotations

import logging
import time
from collections import deque
from functools import lru_cache
from typing import NamedTuple

from dask_vitals.common.text import printable, task_name
from dask_vitals.exporter.catalog import CATALOG
from dask_vitals.model import PEAK_WINDOW_SECONDS, PHASES, Liveness, Phase, Place, Recording, Run, Source, Status
from dask_vitals.reader.diagnosis.silence import SILENT_SECONDS, lag, silent_shares
from dask_vitals.reader.observe.run import ObservedRun

Labels = tuple[str, ...]
Numbers = dict[str, dict[Labels, float]]  # By metric name, then by label values.

logger = logging.getLogger(__name__)

_ONLY_FOR_READERS = ("recording_bytes",)
_MOST_LABEL_VALUES = 64  # The longest table has a row for each hook.
_NO_STATUS = Status(0.0)
_CLOSED, _RUNNING, _FROZEN, _DEAD, _SILENT = range(5)


@lru_cache(maxsize=1000)
def _fits_the_catalog(name: str, labels: int) -> bool:
    fits = name in CATALOG and len(CATALOG[name].labels) == labels and not CATALOG[name].buckets
    if not fits and name not in _ONLY_FOR_READERS:
        logger.warning("The metric %s is left out. It is mistyped, or from a newer probe.", printable(name))
    return fits


class Reading(NamedTuple):
    """A run at one look, for another thread."""

    run: Run
    recording: Recording
    liveness: Liveness
    rss: int
    peak: int


@lru_cache(maxsize=4096)
def _label_values(name: str, labels: tuple[str, ...]) -> list[Labels]:
    plain = task_name if CATALOG[name].labels == ("prefix",) else printable
    return [(plain(label),) for label in labels]


def _table(name: str, table: dict[str, float]) -> dict[Labels, float]:
    numbers: dict[Labels, float] = {}
    for labels, value in zip(_label_values(name, tuple(table)[:_MOST_LABEL_VALUES]), table.values(), strict=False):
        numbers[labels] = numbers.get(labels, 0) + value
    return numbers


def _from_status(status: Status, before: Status = _NO_STATUS) -> Numbers:
    """What has changed, as far as the catalog knows it, and in the shape that it gives, whatever the file holds."""
    numbers: Numbers = {
        name: {(): value} for name, value in status.values.items() - before.values.items() if _fits_the_catalog(name, 0)
    }
    for name, table in status.tables.items():
        if table != before.tables.get(name) and _fits_the_catalog(name, 1):
            numbers[name] = _table(name, table)
    return numbers


class Readings:
    def __init__(self) -> None:
        self._status: Status | None = None
        self._reported: Numbers = {}
        self._counted: Numbers = {}
        self._peaks: deque[tuple[float, int]] = deque()

    def take(self, observed: ObservedRun) -> Reading:
        return Reading(observed.run, observed.recording, observed.liveness, observed.rss, self._peak(observed.rss))

    def update(self, observed: ObservedRun | Reading) -> Numbers:
        """The result shares its tables with earlier results, so none may be changed in place."""
        observed = observed if isinstance(observed, Reading) else self.take(observed)
        recording, liveness, run = observed.recording, observed.liveness, observed.run
        if liveness.unheard:
            return {"scheduler_up": {(): 0}, "scheduler_state": {(): _SILENT}}
        if not liveness.alive and recording.status is None:  # Only the status says whether it closed.
            return {"scheduler_up": {(): 0}}
        if not liveness.alive:
            return {"scheduler_up": {(): 0}, "scheduler_state": {(): _CLOSED if recording.closed else _DEAD}}
        if recording.status is not None and recording.status is not self._status:
            self._take_status(recording.status)
        live_state, collection = recording.live_state, recording.collection
        lagging = lag(live_state, liveness.silence)
        collecting = 0.0
        if live_state and collection and collection.running:
            collecting = max(0.001, live_state.time + liveness.silence - collection.started)
        shared = str(bool(self._status and self._status.shared_process)).lower()
        fresh: Numbers = {
            "scheduler_up": {(): 1},
            "scheduler_state": {(): _FROZEN if lagging >= run.stall_threshold else _RUNNING},
            "scheduler_info": {
                (printable(run.address, 100), printable(run.versions.get("distributed", "")), shared): 1
            },
            "cpu_seconds_total": {(): liveness.cpu_seconds or (live_state.cpu_seconds if live_state else 0.0)},
            "memory_resident_bytes": {(): observed.rss},
            "memory_peak_bytes": {(): max(observed.peak, self._value("memory_peak_bytes"))},
            "memory_limit_bytes": {(): run.memory_limit},
            "event_loop_lag_seconds": {(): max(lagging, collecting)},
            "gc_in_progress_seconds": {(): collecting},
        }
        if liveness.silence >= SILENT_SECONDS:
            fresh |= self._carried_forward(observed)
        self._never_fall(fresh)
        return self._reported | fresh

    def _take_status(self, status: Status) -> None:
        before, self._status = self._status or _NO_STATUS, status
        if (status.values.keys(), status.tables.keys()) != (before.values.keys(), before.tables.keys()):
            before, self._reported = _NO_STATUS, {}
        self._reported |= (changed := _from_status(status, before))
        self._never_fall(changed)

    def _value(self, name: str) -> float:
        return self._reported.get(name, {}).get((), 0.0)

    def _peak(self, rss: int) -> int:
        now, peaks = time.monotonic(), self._peaks
        while peaks and peaks[-1][1] <= rss:
            peaks.pop()
        peaks.append((now, rss))
        while peaks[0][0] < now - PEAK_WINDOW_SECONDS:
            peaks.popleft()
        return peaks[0][1]

    def _carried_forward(self, observed: Reading) -> Numbers:
        """Time counters go on counting in a freeze, or it would draw as nothing followed by a spike."""
        if self._status is None:
            return {}
        base, silence = _from_status(self._status), observed.liveness.silence
        blocked = lag(observed.recording.live_state, silence) - lag(observed.recording.live_state, 0)
        numbers: Numbers = {}

        def add(name: str, labels: Labels, seconds: float) -> None:
            table = numbers.setdefault(name, dict(base.get(name, {})))
            table[labels] = table.get(labels, 0.0) + seconds

        add("event_loop_blocked_seconds_total", (), blocked)
        for share in silent_shares(observed.recording, observed.liveness):
            add("event_loop_blocked_by_cause_seconds_total", (share.place,), share.seconds * blocked / silence)
            if share.place == Place.GC:
                add("gc_seconds_total", (), share.seconds)
        active = {phase for (phase,), on in base.get("phase_active", {}).items() if on}
        inflight = dict.fromkeys(PHASES, 0.0)
        for activity in observed.recording.activities:
            if phase := activity.phase:
                active = active - {Phase.IDLE} | {phase}
                inflight[phase] += activity.payload_bytes
                if activity.source == Source.GRAPH:
                    add("graph_step_seconds_total", (activity.step,), silence)
        for phase in active:
            add("phase_seconds_total", (phase,), silence)
        leading = max(
            sorted(active), key=lambda phase: (inflight.get(phase, 0), phase != Phase.COMPUTE), default=Phase.IDLE
        )
        numbers["phase_active"] = {(phase,): float(phase in active) for phase in PHASES}
        numbers["phase_inflight_bytes"] = {(phase,): nbytes for phase, nbytes in inflight.items()}
        peaks = base.get("phase_memory_peak_bytes", {})
        numbers["phase_memory_peak_bytes"] = peaks | {(leading,): max(observed.rss, peaks.get((leading,), 0))}
        return numbers

    def _never_fall(self, numbers: Numbers) -> None:
        """An estimate may overshoot, and Prometheus would read the step back as a restart."""
        for name, table in numbers.items():
            if name.endswith("_total"):
                before = self._counted.get(name, {})
                numbers[name] = {labels: max(value, before.get(labels, 0.0)) for labels, value in table.items()}
                self._counted[name] = numbers[name]
                if name in self._reported:
                    self._reported[name] = numbers[name]
