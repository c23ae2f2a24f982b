"""Shares out among the jobs what workers say in their heartbeats."""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import islice
from time import monotonic
from typing import Any, NamedTuple

from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.scheduler.core.inputs import inputs_of
from dask_vitals.scheduler.core.slicing import Walk
from dask_vitals.scheduler.jobs.groups import Groups
from dask_vitals.scheduler.jobs.totals import OTHER, JobTotals, OperationTotals

_CPU, _WAITING, _FAILED, _SPILL, _SPILLED = range(5)
_MEASURES = {
    **{(label, "seconds"): _CPU for label in ("thread-cpu", "p2p-shard-partition-cpu", "p2p-get-output-cpu")},
    **{(f"{start}-noncpu", "seconds"): _WAITING for start in ("thread", "p2p-shard-partition", "p2p-get-output")},
    ("failed", "seconds"): _FAILED,
    ("disk-read", "seconds"): _SPILL,
    ("disk-write", "seconds"): _SPILL,
    ("disk-write", "bytes"): _SPILLED,
}
_SPILLING = ("memory-monitor", "gather-dep", "get-data")  # Where a worker spills outside any task.
_PACKING = ("serialize", "compress", "decompress")  # Inside a task, these serve a spill.
_MOST_TASKS_OF_A_WORKER = 256
_LONG_TASK_SECONDS = 1.0  # A shorter one holds no job up.


class _Running(NamedTuple):
    job: JobTotals
    age: float
    totals: OperationTotals
    group: str
    key: Any


class WorkerHeartbeats:
    def __init__(self, scheduler: Any, groups: Groups) -> None:
        self.wanted = False
        self.busy = 0
        self._interval = 5.0  # The longest that Dask asks for, until a reply says.
        self._scheduler, self._groups = scheduler, groups
        self._arrived: deque[tuple[float, dict[str, Any], Any]] = deque(maxlen=5000)
        self._running: dict[str, tuple[float, list[_Running]]] = {}  # By worker, as of its last word.
        self._stored: dict[str, int] = {}  # By worker.
        self._all_stored = 0
        self._unshared: defaultdict[str | None, list[float]] = defaultdict(lambda: [0.0] * 5)  # By prefix.

    def install(self, hook: Hook) -> None:
        original = self._scheduler.handlers["heartbeat_worker"]

        @functools.wraps(original)
        def heartbeat_worker(**message: Any) -> Any:
            reply = original(**message)
            if self.wanted:
                self._arrived.append((monotonic(), message, reply))
            return reply

        hook.put(self._scheduler.handlers, "heartbeat_worker", heartbeat_worker)

    def patience(self) -> float:
        return 1 + 2 * self._interval

    def rest(self) -> None:
        self.wanted, self.busy, self._all_stored = False, 0, 0
        for table in (self._arrived, self._running, self._unshared, self._stored):
            table.clear()

    def take(self, jobs: Sequence[JobTotals]) -> Walk:
        for _ in range(len(self._arrived)):
            when, message, reply = self._arrived.popleft()
            self._interval = reply.get("heartbeat-interval", self._interval)
            self._note_running(
                message["address"], when, message.get("executing") or {}, message["metrics"].get("cpu", 0)
            )
            self._note_memory(message["address"], when, message["metrics"], jobs)
            self._note_digests(message["metrics"].get("digests_total_since_heartbeat", {}))
            yield
        if len(self._running) > len(self._scheduler.workers):
            for address in self._running.keys() - self._scheduler.workers.keys():
                heard, owners = self._running[address]
                for job, age, totals, group, _ in owners:
                    job.cut_short += (seconds := age + min(monotonic() - heard, self._interval) / 2)
                    totals.note_killed(group, seconds)
                self._all_stored -= self._stored.pop(address, 0)
                self._note_running(address, 0.0, {})
                del self._running[address]
        for prefix in list(self._unshared):
            self._share_out(prefix, jobs)
            yield

    def _note_running(self, address: str, when: float, executing: dict[Any, float], cpu_percent: float = 0) -> None:
        heard, before = self._running.get(address, (when - 0.5, []))
        owners = []
        for key, age in islice(executing.items(), _MOST_TASKS_OF_A_WORKER):
            if seen := self._groups.seen_running(key, when - heard):
                job, totals = seen[0], seen[0].totals(seen[1].prefix.name)
                if age > max(totals.longest, _LONG_TASK_SECONDS) and key != totals.longest_key:
                    totals.longest_key, totals.longest_inputs = key, inputs_of(seen[1])
                totals.note_times(when - age, when)
                totals.longest, job.first_run = max(totals.longest, age), min(job.first_run, when - age)
                job.running, job.running_starts = job.running + 1, job.running_starts + when - age
                owners.append(_Running(job, age, totals, seen[1].group.name, key))
        cancelled = executing.keys() - {one.key for one in owners} if before else ()
        for job, age, totals, _, key in before:
            job.running, job.running_starts = job.running - 1, job.running_starts - (heard - age)
            if key not in cancelled:
                totals.running = max(0.0, totals.running - age)
        for job, age, totals, *_ in owners:
            totals.running += age
            job.process_cpu += cpu_percent / 100 * (when - heard) / len(executing)
        self.busy += len(owners) - len(before)
        self._running[address] = when, owners

    def _note_memory(self, address: str, when: float, metrics: dict[str, Any], jobs: Sequence[JobTotals]) -> None:
        rss, worker = metrics.get("memory", 0), self._scheduler.workers.get(address)
        held, stored = rss + metrics.get("spilled_bytes", {}).get("memory", 0), metrics.get("managed_bytes", 0)
        self._all_stored, self._stored[address] = self._all_stored + stored - self._stored.get(address, 0), stored
        for job in jobs:
            if job.computed is None or when < job.computed + 0.5:
                job.worker_held, job.stored = max(job.worker_held, held), max(job.stored, self._all_stored)
                if rss > job.worker_peak or not job.worker_limit:
                    job.worker_peak = max(job.worker_peak, rss)
                    job.worker_limit = (worker.memory_limit or 0) if worker else 0

    def _note_digests(self, digests: dict[Any, float]) -> None:
        spilling, packing = set(), defaultdict[str | None, float](float)
        for key, value in digests.items():
            if type(key) is not tuple or (key[0] != "execute" and key[0] not in _SPILLING):
                continue
            prefix = key[1] if key[0] == "execute" else None
            measure = _MEASURES.get(key[-2:])
            if measure is not None and (prefix is not None or measure >= _SPILL):
                self._unshared[prefix][measure] += value
                if measure == _SPILL:
                    spilling.add(prefix)
            elif key[-2] in _PACKING and key[0] in ("execute", "memory-monitor"):
                packing[prefix] += value
        for prefix in spilling:
            self._unshared[prefix][_SPILL] += packing[prefix]

    def _share_out(self, prefix: str | None, jobs: Sequence[JobTotals]) -> None:
        """To the jobs whose finished tasks are not yet explained, which keeps two jobs in a row apart."""
        found = self._unshared[prefix]
        takers: list[tuple[JobTotals, OperationTotals | None, float]]
        if prefix is None:
            takers = [(job, None, job.running + 0.1) for job in jobs if job.computed is None]
        else:
            pairs = [(job, job.operations.get(prefix) or job.operations.get(OTHER)) for job in jobs]
            takers = [(job, totals, totals.unexplained + 1e-9) for job, totals in pairs if totals]
        owed, ran = sum(weight for *_, weight in takers), found[_CPU] + found[_WAITING]
        # A heartbeat can overtake the word that its task has finished. That part waits for the next round.
        portion = min(1.0, owed * 1.05 / ran) if ran else 1.0
        for job, totals, weight in takers:
            share = weight / owed
            if totals is not None:
                totals.cpu += found[_CPU] * share * portion
                totals.waiting += found[_WAITING] * share * portion
                job.explained_seconds += ran * share * portion
                job.is_blended |= 0.1 < share < 0.9 and ran * portion > 0.1 * job.busy_seconds
            job.failed_seconds += found[_FAILED] * share
            job.spill += found[_SPILL] * share
            job.spilled_bytes += found[_SPILLED] * share
        left = (1 - portion) * 0.9  # What no job ever claims must fade, or a later one would get it.
        self._unshared[prefix] = [found[_CPU] * left, found[_WAITING] * left, 0.0, 0.0, 0.0]
        if ran * left < 0.001:
            del self._unshared[prefix]
