"""Follows each worker's memory from one heartbeat to the next, so that a leak can be told from a fat task."""

from __future__ import annotations

from collections import Counter
from time import monotonic
from typing import Any

from dask_vitals.model import Footprint
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.core.slicing import Walk, batches
from dask_vitals.scheduler.tables.workers import memory_of

_STEP_SHARE = 0.02  # Of the limit.


class WorkerMemoryHistory:
    def __init__(self, worker: Any, stream: Any) -> None:
        self.worker = worker
        self.born = monotonic()
        self.prefixes: Counter[str] = Counter()  # Of the tasks under which memory rose.
        self._stream = stream
        self._heard = 0.0
        self._executing: set[Any] = set()
        self._messages = 0
        self._memory = (0, 0, 0)
        self._begin(None)

    def _begin(self, unmanaged: int | None) -> None:
        self._lowest = unmanaged
        self._mark = self._carried = self._previous = unmanaged or 0
        self._steps = 0
        self._shuffling = False
        self._sent_before = self._stream.byte_count, self._stream.message_count
        self.prefixes.clear()

    def update(self, shuffling: bool = False) -> None:
        worker = self.worker
        if worker.last_seen == self._heard or not worker.metrics.get("memory"):
            return
        executing, messages = {task.key for task in worker.executing}, self._stream.message_count
        turned_over = not self._executing <= executing or (not self._executing and messages != self._messages)
        self._heard, self._executing, self._messages, self._memory = (
            worker.last_seen,
            executing,
            messages,
            memory_of(worker),
        )
        unmanaged = self._memory[1]
        self._shuffling |= shuffling
        if self._lowest is None or unmanaged <= self._lowest + (self._mark - self._lowest) // 10:
            self._begin(unmanaged)
        elif turned_over:
            # The task that runs now may be a fat one, so only what the one before left behind counts.
            self._carried, self._previous = min(self._previous, unmanaged), unmanaged
            if unmanaged > self._mark + _STEP_SHARE * (worker.memory_limit or 0):
                self._mark, self._steps = unmanaged, self._steps + 1
                if len(self.prefixes) < 20:
                    self.prefixes.update({task.prefix.name for task in worker.executing or worker.processing})

    def footprint(self) -> Footprint:
        managed, unmanaged, spilled = self._memory
        return Footprint(
            limit=self.worker.memory_limit or 0,
            managed=managed,
            unmanaged=unmanaged,
            spilled=spilled,
            carried=max(0, self._carried - (self._lowest or 0)),
            steps=self._steps,
            sent_bytes=self._stream.byte_count - self._sent_before[0],
            sent_messages=self._stream.message_count - self._sent_before[1],
            shuffling=self._shuffling,
        )


class WorkerMemory(Signal):
    name, provides = "worker_memory", "what fills a worker's memory"
    period = 0.4

    def __init__(self, scheduler: Any) -> None:
        super().__init__()
        self.of: dict[str, WorkerMemoryHistory] = {}
        self._scheduler = scheduler

    def on_event(self, topic: str, event: dict[str, Any]) -> None:
        """A worker can come and die between two walks."""
        if event.get("action") in ("add-worker", "worker-status-change"):
            self._follow(topic)

    def _follow(self, address: str) -> WorkerMemoryHistory | None:
        worker, stream = self._scheduler.workers.get(address), self._scheduler.stream_comms.get(address)
        if worker is None or stream is None:
            return None
        if address not in self.of or self.of[address].worker is not worker:
            self.of[address] = WorkerMemoryHistory(worker, stream)
        return self.of[address]

    def walk(self) -> Walk:
        for addresses in batches(
            [*dict.keys(self._scheduler.workers), *(self.of.keys() - dict.keys(self._scheduler.workers))], 20
        ):
            for address in addresses:
                if history := self._follow(address):
                    history.update(internals.active_shuffles(self._scheduler) > 0)
                else:
                    self.of.pop(address, None)
            yield
