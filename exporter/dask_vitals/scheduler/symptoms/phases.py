"""Time, growth, bytes and recent peaks for each phase."""

from __future__ import annotations

from collections import deque

from dask_vitals.model import GRAPH_STEPS, PEAK_WINDOW_SECONDS, PHASE_PEAK_WINDOW_SECONDS, PHASES, Phase, Source, Status
from dask_vitals.scheduler.core.ledger import Key, Ledger
from dask_vitals.scheduler.core.signal import Step
from dask_vitals.scheduler.symptoms.growth import GrowthShare

_TRANSFER_PHASES: dict[str, str] = {
    Source.GRAPH: Phase.GRAPH_RECEIVE,
    Source.RESULT_GATHER: Phase.RESULT_GATHER,
    Source.SCATTER: Phase.SCATTER,
}


class Phases:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._background: dict[str, float] = {Phase.IDLE: 0.0, Phase.COMPUTE: 0.0}
        self._growth: dict[str, float] = dict.fromkeys(PHASES, 0)
        self._moved: dict[str, float] = dict.fromkeys(_TRANSFER_PHASES.values(), 0)
        self._peaks: deque[tuple[int, dict[str, int]]] = deque(maxlen=PEAK_WINDOW_SECONDS + 1)
        self._resting: str = Phase.IDLE

    def tick(self, now: float, since: float, step: Step, claims: dict[Key, GrowthShare], computing: bool) -> str:
        """Return the phase that best describes the tick."""
        waiting_for_client = self._ledger.clocks[Phase.CLIENT_BUILD].depth
        self._resting = Phase.COMPUTE if computing else Phase.CLIENT_BUILD if waiting_for_client else Phase.IDLE
        leading: str = self._resting
        unclaimed, weight = step.high - step.before, -1
        for (source, _), claim in claims.items():
            phase = (claim.lasting or claim.largest).phase
            if source in _TRANSFER_PHASES:
                self._moved[_TRANSFER_PHASES[source]] += claim.nbytes
            if phase:
                self._growth[phase] += claim.growth
                unclaimed -= claim.growth
                if (claim.notable or claim.lasting) and claim.growth + claim.inflight > weight:
                    leading, weight = phase, claim.growth + claim.inflight
        self._growth[self._resting] += max(0, unclaimed)
        if computing or leading == Phase.IDLE:
            self._background[self._resting] += now - since

        if not self._peaks or self._peaks[-1][0] != int(now):
            self._peaks.append((int(now), {}))
        peaks = self._peaks[-1][1]
        peaks[leading] = max(peaks.get(leading, 0), step.high)
        return leading

    def report(self, status: Status, now: float) -> None:
        clocks, works = self._ledger.clocks, self._ledger.open.copy()
        active = {phase: float(clock.depth > 0) for phase, clock in clocks.items()}
        if self._resting == Phase.COMPUTE or not any(active.values()):
            active[self._resting] = 1.0
        inflight: dict[str, float] = dict.fromkeys(PHASES, 0)
        steps = self._ledger.step_seconds.copy()
        for work in map(self._ledger.snapshot, works):
            if phase := work.phase:
                inflight[phase] += work.nbytes
                steps[work.step] = steps.get(work.step, 0.0) + max(0.0, now - work.step_started)
        by_phase: dict[str, float] = dict.fromkeys(PHASES, 0)
        for second, peaks in list(self._peaks)[-PHASE_PEAK_WINDOW_SECONDS - 1 :]:
            if second < int(now) - PHASE_PEAK_WINDOW_SECONDS:
                continue
            for phase, peak in peaks.items():
                by_phase[phase] = max(by_phase[phase], peak)
        recent = (max(peaks.values()) for second, peaks in self._peaks if second >= int(now) - PEAK_WINDOW_SECONDS)
        status.values["memory_peak_bytes"] = max(recent, default=0)
        status.tables.update(
            phase_active=active,
            phase_seconds_total={phase: clock.seconds(now) for phase, clock in clocks.items()} | self._background,
            phase_memory_growth_bytes_total=self._growth | {Phase.CLIENT_BUILD: self._ledger.client_growth},
            phase_memory_peak_bytes=by_phase,
            phase_inflight_bytes=inflight,
            phase_bytes_total=self._moved.copy(),
            graph_step_seconds_total={step: steps[step] for step in GRAPH_STEPS},
        )
