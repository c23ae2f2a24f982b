"""Work that waits for workers that are silent, paused or not starting it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from dask_vitals.common.text import shorten
from dask_vitals.model import PendingWork, Shape, Source
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.ledger import Ledger, brief
from dask_vitals.scheduler.core.slicing import batches
from dask_vitals.scheduler.symptoms.pending.samples import PendingSample, PendingSamples, about, silence_of, starts
from dask_vitals.scheduler.symptoms.pending.silence import LastWord
from dask_vitals.scheduler.symptoms.splits import assigned_task, split_of
from dask_vitals.scheduler.tables.worker_memory import WorkerMemory
from dask_vitals.scheduler.taps.task_sites import TaskSites
from dask_vitals.scheduler.taps.worker_probes import WorkerProbes

_SAMPLE = 50
_MOST_LOOKED_AT = 5
_SPILL_STEP = 2**20


class PendingOnWorkers:
    def __init__(
        self, scheduler: Any, ledger: Ledger, worker_memory: WorkerMemory, probes: WorkerProbes, sites: TaskSites
    ) -> None:
        self._scheduler, self._ledger, self._worker_memory = scheduler, ledger, worker_memory
        self._probes, self._sites = probes, sites
        self._leaders: dict[str, str] = {}
        self._words: dict[str, LastWord] = {}  # By address.

    def find(self) -> PendingSamples:
        scheduler, silent, paused, idle = self._scheduler, list[Any](), list[Any](), list[Any]()
        words, self._words = self._words, {}
        for workers in batches(list(dict.values(scheduler.workers)), 20):
            for worker in workers:
                if silence_of(scheduler, worker):
                    silent.append(worker)
                    word = words.get(worker.address)
                    self._words[worker.address] = word.update(worker) if word else LastWord(scheduler, worker)
                elif worker.status.name == "paused":
                    paused.append(worker)
                elif worker.processing and not worker.executing:
                    idle.append(worker)
            yield None
        if paused:
            yield self._paused(self._leader_first("paused", paused))
        if silent:  # Then that is why other workers get no data, and why a gather has no answer.
            yield self._silent(self._longest_silent(silent))
            return
        if idle:
            cut_off = [worker for worker in idle[:_SAMPLE] if self._unreachable_from(worker)]
            yield self._not_started(self._leader_first("idle", cut_off or idle))
        yield self._gather()

    def _leader_first(self, group: str, workers: list[Any]) -> list[Any]:
        """One worker stands for them all, for as long as it is one of them."""
        workers.sort(key=lambda worker: (worker.address != self._leaders.get(group), not worker.processing))
        self._leaders[group] = workers[0].address
        return workers

    def _longest_silent(self, workers: list[Any]) -> list[Any]:
        """With those that have been silent for at least half as long."""
        workers.sort(key=lambda worker: self._words[worker.address].time)
        halfway = (self._words[workers[0].address].time + internals.clock()) / 2
        return workers[:1] + [worker for worker in workers[1:] if self._words[worker.address].time <= halfway]

    def _silent(self, workers: list[Any]) -> PendingSample:
        scheduler, waiting, requests = self._scheduler, list[Any](), list[str]()
        for worker in workers[:_MOST_LOOKED_AT]:
            waiting += islice(worker.processing, _SAMPLE)
            for held in islice(worker.has_what, _SAMPLE):
                if len(held.who_has or ()) == 1:
                    waiting += (task for task in islice(held.waiters or (), 5) if task.state == "processing")
            requests += (str(comm.name) for comm in islice(scheduler.rpc.occupied.get(worker.address, ()), 5))
        if any(worker.has_what for worker in workers):
            # A request may also wait for its handshake, or for another worker that fetches from this one.
            requests += (
                "get_data" for work in islice(self._ledger.open, _SAMPLE) if work.source == Source.RESULT_GATHER
            )
        if internals.is_connecting(scheduler):
            requests.append("connect")
        if internals.is_replicating(scheduler):
            requests.append("replicate")
        address, word = workers[0].address, self._words[workers[0].address]
        heard = word.time
        pending_work = PendingWork(
            Shape.SILENT_WORKER,
            seconds=internals.clock() - heard,
            tasks=max(len(set(waiting)), sum(len(worker.processing) for worker in workers)),
            requests=tuple(dict.fromkeys(name.rpartition(".")[2][:40] for name in requests)),
            worker_ttl=scheduler.worker_ttl or 0.0,
            **about(scheduler, waiting[0] if waiting else None, workers),
        )

        def has_spoken() -> bool:
            return max(word.time, getattr(scheduler.workers.get(address), "last_seen", 0)) > heard

        return PendingSample("silent", pending_work, has_spoken, (address, heard))

    def _paused(self, workers: list[Any]) -> PendingSample | None:
        scheduler, first = self._scheduler, workers[0]
        waiting = sum(len(worker.processing) for worker in workers)
        task = next(iter(first.processing), None)
        if not scheduler.running:
            waiting += len(scheduler.queued) + len(scheduler.unrunnable)
            task = task or (scheduler.queued.peek() if scheduler.queued else next(iter(scheduler.unrunnable), None))
        elif task is None:
            pinned = (
                t for t in islice(scheduler.unrunnable, _SAMPLE) if first.address in (t.worker_restrictions or ())
            )
            waiting += (task := next(pinned, None)) is not None
        history = self._worker_memory.of.get(first.address)
        if task is None or history is None:
            return None
        facts, footprint = about(scheduler, task, workers), history.footprint()
        if report := self._probes.of(first.address):
            assigned = [assigned_task(running) for running in islice(first.executing, 8)]
            locate = partial(self._sites.place, client=facts["client"], near=None)
            footprint = replace(footprint, split=split_of(report, assigned, first.nthreads, locate))
        if history.prefixes:  # What ran as it filled, rather than what is next.
            facts["prefix"] = brief(history.prefixes.most_common(1)[0][0], 80)
        pending_work = PendingWork(
            Shape.PAUSED_WORKERS, tasks=waiting, footprint=footprint, running=len(first.executing), **facts
        )
        return PendingSample(
            "paused",
            pending_work,
            starts(task),
            (first.address, footprint.spilled // _SPILL_STEP, len(first.executing)),
        )

    def _unreachable_from(self, worker: Any) -> list[str]:
        """A fetch also fails from a worker that has died."""
        return [peer for peer in self._probes.unreachable_from(worker.address) if peer in self._scheduler.workers]

    def _not_started(self, workers: list[Any]) -> PendingSample | None:
        first = workers[0]
        if (task := next(iter(first.processing), None)) is None:
            return None
        transfer = first.metrics.get("transfer", {})
        transfers = transfer.get("incoming_count", 0)
        pending_work = PendingWork(
            Shape.NOT_STARTED,
            tasks=len(first.processing),
            transfers=transfers,
            # A worker counts a cancelled fetch with its cancelled tasks.
            cancelled=0 if transfers else first.metrics.get("task_counts", {}).get("cancelled", 0),
            unreachable=tuple(shorten(peer, 80) for peer in self._unreachable_from(first)[:3]),
            **about(self._scheduler, task, [first]),
        )
        # A fetch that is tried again is no progress.
        fetches = None if pending_work.unreachable else transfer.get("incoming_count_total")
        return PendingSample("not started", pending_work, starts(task), (task.run_id, fetches))

    def _gather(self) -> PendingSample | None:
        """One to which no large reply has begun. A large one may simply be slow."""
        for work in islice(self._ledger.open, _SAMPLE):
            if work.source == Source.RESULT_GATHER and not work.nbytes:
                work.identify()
                pending_work = PendingWork(Shape.GATHER_WAIT, prefix=brief(work.subject, 80), client=brief(work.client))
                return PendingSample("gather", pending_work, lambda: True, work.started)
        return None
