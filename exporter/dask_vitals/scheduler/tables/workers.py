"""Workers' memory and threads as totals and the worst case, from what they already tell the scheduler."""

from __future__ import annotations

from statistics import median_low
from typing import Any

from dask_vitals.common.settings import Settings
from dask_vitals.model import Status
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.bus import Bus, WorkerLeft
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.core.slicing import Walk, batches

_TYPES = ("managed", "unmanaged", "spilled")


def memory_of(worker: Any) -> tuple[int, int, int]:
    """Managed, unmanaged and spilled bytes."""
    process, spilled = worker.metrics.get("memory", 0), worker.metrics.get("spilled_bytes", {})
    managed = min(process, max(0, worker.nbytes - spilled.get("memory", 0)))
    return managed, process - managed, spilled.get("disk", 0)


class Workers(Signal):
    name, provides = "workers", "workers' memory and threads"

    def __init__(self, scheduler: Any, settings: Settings, bus: Bus) -> None:
        super().__init__()
        self._retired = 0  # Since the number requested last changed or was reached.
        self.under_pressure = False
        self.rss = self.paused = 0
        self.fullness: tuple[float, ...] = ()  # Of the fullest and the median one, if they have limits.
        self.more_are_coming = False
        self._scheduler = scheduler
        self._expected = settings.expected_workers
        self._planned: int | None = None
        self._spilled: dict[str, int] = {}
        self._spill_total = 0
        self._values: dict[str, float] = {}
        self._tables: dict[str, dict[str, float]] = {}
        bus.listen(WorkerLeft, self._left)

    def _left(self, left: WorkerLeft) -> None:
        self._retired += left.planned

    def walk(self) -> Walk:
        totals, worst, worst_rank = [0, 0, 0], (0, 0, 0), (0.0, 0)
        limits = largest = paused = threads = most_threads = spill = worst_limit = 0
        per_thread, shares, spilled = [], [], {}
        workers = list(dict.values(self._scheduler.workers))  # Not through SortedDict, which is slow.
        for batch in batches(workers, 25):
            for worker in batch:
                memory, limit = memory_of(worker), worker.memory_limit or 0
                totals = [total + part for total, part in zip(totals, memory, strict=True)]
                used = memory[0] + memory[1]
                if (rank := (used / limit if limit else 0.0, used)) > worst_rank:
                    worst, worst_rank, worst_limit = memory, rank, limit
                limits, largest = limits + limit, max(largest, used)
                threads, most_threads = threads + worker.nthreads, max(most_threads, worker.nthreads)
                paused += worker.status.name == "paused"
                if limit:
                    per_thread.append(limit / max(1, worker.nthreads))
                    shares.append(used / limit)
                spilled[worker.address] = memory[2]
                spill += max(0, memory[2] - self._spilled.get(worker.address, memory[2]))
            yield
        self.fullness = (max(shares), median_low(shares)) if shares else ()
        self._spilled, self._spill_total = spilled, self._spill_total + spill
        self.under_pressure, self.rss, self.paused = bool(paused or spill), totals[0] + totals[1], paused
        values: dict[str, float] = {
            "workers_paused": paused,
            "worker_threads": threads,
            "worker_threads_max": most_threads,
            "worker_memory_limit_bytes": limits,
            "worker_worst_memory_limit_bytes": worst_limit,
            "worker_memory_skew_ratio": largest * len(workers) / max(1, totals[0] + totals[1]),
            "worker_memory_per_thread_bytes": min(per_thread, default=0),
            "worker_spilled_bytes_total": self._spill_total,
        }
        if (requested := self._requested(len(workers))) is not None:
            values["workers_requested"] = requested
        self.more_are_coming = (requested or 0) > len(workers)
        self._values = values
        self._tables = {
            "worker_memory_bytes": dict(zip(_TYPES, totals, strict=True)),
            "worker_worst_memory_bytes": dict(zip(_TYPES, worst, strict=True)),
        }

    def _requested(self, connected: int) -> int | None:
        planned = self._expected
        try:
            for cluster in list(internals.clusters_in_process()):
                if planned is None and getattr(cluster, "scheduler", None) is self._scheduler:
                    planned = len(cluster.plan)
        except RuntimeError:  # The user's thread is scaling it just now.
            planned = self._planned
        if planned != self._planned or connected >= (planned or 0):
            self._planned, self._retired = planned, 0
        return None if planned is None else max(0, planned - self._retired)

    def report(self, status: Status) -> None:
        status.values.update(self._values)
        status.tables.update(self._tables)
