"""The true peak of the fullest worker, which usually falls between two heartbeats."""

from __future__ import annotations

from time import monotonic

from dask_vitals.model import PEAK_WINDOW_SECONDS, MemoryPart, Status
from dask_vitals.scheduler.core.bus import Bus, WorkerPeaked
from dask_vitals.scheduler.core.signal import Signal

_PARTS = [part for part in MemoryPart if part != MemoryPart.ALLOCATOR]


def _fullness(peak: WorkerPeaked) -> tuple[float, int]:
    return peak.rss / peak.limit if peak.limit else 0.0, peak.rss


class WorkerPeaks(Signal):
    name, provides = "worker_peaks", "the peaks of workers' memory"

    def __init__(self, bus: Bus) -> None:
        super().__init__()
        self._fullest: dict[int, WorkerPeaked] = {}  # By second.
        bus.listen(WorkerPeaked, self.hook.safe(self._peaked))

    def _peaked(self, peak: WorkerPeaked) -> None:
        if (second := int(monotonic())) not in self._fullest:
            self._fullest = {when: old for when, old in self._fullest.items() if when >= second - PEAK_WINDOW_SECONDS}
        self._fullest[second] = max(self._fullest.get(second, peak), peak, key=_fullness)

    def latest_share(self) -> float:
        """Of the fullest worker's limit, in about the last second."""
        now = int(monotonic())
        return max(
            (_fullness(peak)[0] for second in (now - 1, now) if (peak := self._fullest.get(second))), default=0.0
        )

    def report(self, status: Status) -> None:
        since = monotonic() - PEAK_WINDOW_SECONDS - 1
        recent = (peak for second, peak in self._fullest.copy().items() if second >= since)
        if peak := max(recent, key=_fullness, default=None):
            parts: dict[str, float] = {part: peak.parts.get(part, 0) for part in _PARTS}
            # A peak that no sample saw came and went within one call of a task.
            parts[MemoryPart.TASKS] += max(0, peak.rss - sum(parts.values()))
            status.tables["worker_peak_memory_bytes"] = parts
            status.values["worker_peak_memory_limit_bytes"] = peak.limit
