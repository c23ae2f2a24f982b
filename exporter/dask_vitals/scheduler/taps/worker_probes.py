"""Hands the workers their probe, takes its reports out of their heartbeats, and removes it again."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import threading
from collections import deque
from collections.abc import Sequence
from time import monotonic
from typing import Any

from dask_vitals.common.settings import Settings
from dask_vitals.common.text import printable
from dask_vitals.model import Status
from dask_vitals.scheduler.core import shipping
from dask_vitals.scheduler.core.asking import Questions, ask_once
from dask_vitals.scheduler.core.bus import Bus, TaskPeaked, TasksSampled, WorkerIdled, WorkerPeaked
from dask_vitals.scheduler.core.hooks import logger
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.core.slicing import Walk
from dask_vitals.worker import NAME

_REMOVED_AT_ONCE = 16
_MOST_AHEAD = 50


def is_overtaken(report: dict[str, Any], latest: dict[str, Any] | None) -> bool:
    """Early reports take another way than heartbeats. A count that is far behind is a new worker's at that address."""
    return latest is not None and "serial" in report and 0 < latest.get("serial", 0) - report["serial"] < _MOST_AHEAD


def dated(times: dict[str, Any], when: float) -> TasksSampled:
    """A worker gives its times from the moment of its report, since its clock is not ours."""
    steps = [(*step[:3], when + step[3], when + step[4]) for step in times["steps"]]
    dated: dict[str, Any] = {"first": when + times["first"], "last": when + times["last"], "steps": steps}
    return TasksSampled(**times | dated)


class WorkerProbes(Signal):
    name, provides = "worker_probes", "the memory, the time and the lines of tasks inside workers"
    period = 0.2

    def __init__(self, scheduler: Any, settings: Settings, bus: Bus) -> None:
        super().__init__()
        self.latest: dict[str, dict[str, Any]] = {}  # By address.
        self.removal: asyncio.Future[Any] | None = None
        self._scheduler, self.is_on, self._bus = scheduler, settings.watch_workers, bus
        self._arrived: deque[tuple[float, str, dict[str, Any]]] = deque(maxlen=5000)
        self._without: deque[str] = deque()  # Workers that were there before the probe.
        self._unanswered = 0
        self._errors: set[str] = set()

    def install(self) -> None:
        if not self.is_on:
            return
        original, arrived, latest = self._scheduler.handlers["heartbeat_worker"], self._arrived, self.latest

        @functools.wraps(original)
        def heartbeat_worker(**message: Any) -> Any:
            if type(metrics := message.get("metrics")) is dict and (report := metrics.pop(NAME, None)):
                if not is_overtaken(report, latest.get(message["address"])):
                    latest[message["address"]] = report
                arrived.append((monotonic(), message["address"], report))
            return original(**message)

        self._questions = Questions(self._scheduler, self.hook)
        self.hook.put(self._scheduler.handlers, "heartbeat_worker", heartbeat_worker)
        self.hook.put(self._scheduler.worker_plugins, NAME, shipping.plugin())
        self._without.extend(dict.keys(self._scheduler.workers))
        self.on_beat(0.0)

    def on_beat(self, now: float) -> None:
        while self._without and self._questions.ask(
            self._without[0], "plugin-add", self._answered, plugin=shipping.plugin(), name=NAME
        ):
            self._without.popleft()
            self._unanswered += 1

    def on_event(self, topic: str, event: dict[str, Any]) -> None:
        if topic == NAME and event.get("action") == "short-of-memory":
            address, report = event["address"], event["report"]
            if not is_overtaken(report, latest := self.latest.get(address)):
                self.latest[address] = (latest or {}) | report

    def is_handed_out(self) -> bool:
        return not (self._without or self._unanswered)

    def _answered(self, answer: object) -> None:
        self._unanswered -= 1

    def of(self, address: str) -> dict[str, Any] | None:
        report = self.latest.get(address)
        return report if report and "rss" in report and self.hook.active else None

    def unreachable_from(self, address: str) -> Sequence[str]:
        peers: Sequence[str] = self.latest.get(address, {}).get("unreachable", ())
        return peers

    def walk(self) -> Walk:
        workers = self._scheduler.workers
        for _ in range(len(self._arrived)):
            when, address, report = self._arrived.popleft()
            for part, error in report.get("errors", {}).items():
                self._note_error(printable(f"{part}: {error}"))
            if (worker := workers.get(address)) and "peak" in report:
                highest = report["peak"], report["peak_parts"], report.get("trims_at_once", False)
                self._bus.emit(WorkerPeaked(worker.memory_limit or 0, *highest))
                for peak in report["task_peaks"]:
                    self._bus.emit(TaskPeaked(**peak | {"fatal": report["fatal"], "midway": when + peak["midway"]}))
            for times in report.get("times", ()):
                self._bus.emit(dated(times | {"worker": address}, when))
            if "idle" in report:
                self._bus.emit(WorkerIdled(when, report.get("machine", 0), **report["idle"]))
            yield
        if len(self.latest) > len(workers):
            for address in self.latest.keys() - dict.keys(workers):
                del self.latest[address]

    def _note_error(self, error: str) -> None:
        if error not in self._errors and len(self._errors) < 10:
            self._errors.add(error)
            logger.warning(
                "dask-vitals: part of a worker's probe is off (%s). That worker's log has the traceback.", error
            )

    def on_close(self) -> None:
        """Workers close when this process ends, and one whose plugin we took meanwhile would log an error."""
        if self.is_on and self._scheduler.status.name == "running" and threading.main_thread().is_alive():
            self._scheduler.worker_plugins.pop(NAME, None)
            with contextlib.suppress(RuntimeError):  # The loop is frozen, and the process is ending.
                self.removal = asyncio.get_running_loop().create_task(self._remove(list(self._scheduler.workers)))

    async def _remove(self, addresses: list[str]) -> None:
        async def one_after_another() -> None:
            # A probe that is attached meanwhile replaces the plugin by itself.
            while addresses and NAME not in self._scheduler.worker_plugins:
                if (address := addresses.pop()) not in self._without:
                    await ask_once(self._scheduler, address, "plugin-remove", name=NAME)

        await asyncio.gather(*(one_after_another() for _ in range(_REMOVED_AT_ONCE)))

    def report(self, status: Status) -> None:
        status.values["workers_watched"] = sum("rss" in report for report in list(self.latest.values()))
