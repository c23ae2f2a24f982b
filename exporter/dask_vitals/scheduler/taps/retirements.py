"""Notes which workers a cluster manager is about to stop.

A `SpecCluster`, such as dask-jobqueue's, names its jobs where the scheduler expects addresses. The scheduler then
retires nobody, and the workers die by a signal.
"""

from __future__ import annotations

import functools
from time import monotonic
from typing import Any

from dask_vitals.scheduler.core.signal import Signal

_VALID_SECONDS = 300.0


class Retirements(Signal):
    name, provides = "retirements", "which workers were scaled down"

    def __init__(self, scheduler: Any) -> None:
        super().__init__()
        self._scheduler = scheduler
        self._asked: dict[str, float] = {}

    def install(self) -> None:
        original, note = self._scheduler.handlers["retire_workers"], self.hook.safe(self._note)

        @functools.wraps(original)
        def retire_workers(*args: Any, **kwargs: Any) -> Any:
            note(kwargs.get("workers") or kwargs.get("names"))
            return original(*args, **kwargs)

        self.hook.put(self._scheduler.handlers, "retire_workers", retire_workers)

    def _note(self, asked: Any) -> None:
        now, workers = monotonic(), self._scheduler.workers
        self._asked = {address: when for address, when in self._asked.items() if now - when < _VALID_SECONDS}
        if names := {str(name) for name in asked or () if name not in workers}:
            for worker in dict.values(workers):
                # The workers of a job with several processes are NAME-0, NAME-1 and so on.
                if (name := str(worker.name)) in names or name.rpartition("-")[0] in names:
                    self._asked[worker.address] = now

    def was_planned(self, address: str) -> bool:
        asked = self._asked.get(address)
        return asked is not None and monotonic() - asked < _VALID_SECONDS
