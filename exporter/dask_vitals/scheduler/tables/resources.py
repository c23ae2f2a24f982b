"""The process's objects and file descriptors. Unlike the rest of this folder, it runs on the watcher thread."""

from __future__ import annotations

import contextlib
from time import monotonic
from typing import Any

from dask_vitals.common.host.process import OwnProcess
from dask_vitals.model import Status
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.tables.objects import ObjectCount

_OBJECTS_SECONDS = 5.0


class Resources(Signal):
    name, provides = "process", "objects and descriptors"

    def __init__(self, scheduler: Any, process: OwnProcess) -> None:
        super().__init__()
        self._scheduler, self._process = scheduler, process
        self._objects = ObjectCount()
        self._count = 0
        self._count_due = 0.0

    def report(self, status: Status) -> None:
        tasks = len(self._scheduler.tasks)
        if monotonic() >= self._count_due:
            self._count_due = monotonic() + _OBJECTS_SECONDS
            self._count = self._objects.estimate(self._process.rss(), tasks)
        status.values["objects"] = self._count
        status.values["objects_per_task"] = self._count / tasks if tasks >= 1000 else 0
        with contextlib.suppress(OSError):  # Counting needs a descriptor itself, and there may be none left.
            if descriptors := self._process.descriptors():
                status.values["open_fds"], status.values["max_fds"] = descriptors
