"""Everything that the probe hooks on the event loop, and the readings that come of it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from dask_vitals.model import Collection, Run, Status
from dask_vitals.probe.core.episodes import Episodes
from dask_vitals.probe.core.heartbeat import Heartbeat
from dask_vitals.probe.core.hooks import Hook, Hooks
from dask_vitals.probe.core.ledger import Ledger
from dask_vitals.probe.core.slicing import Surveys
from dask_vitals.probe.remedies.guard import Guard
from dask_vitals.probe.remedies.relief import Relief
from dask_vitals.probe.symptoms.departures import Leavers
from dask_vitals.probe.symptoms.failures import FailingRuns
from dask_vitals.probe.symptoms.starvation import Queue
from dask_vitals.probe.tables.holders import Holders
from dask_vitals.probe.tables.progress import Progress
from dask_vitals.probe.tables.tasks import Tasks
from dask_vitals.probe.tables.workers import Workers
from dask_vitals.probe.taps import events
from dask_vitals.probe.taps.clients import Clients
from dask_vitals.probe.taps.garbage import Garbage
from dask_vitals.probe.taps.gathers import Gathers
from dask_vitals.probe.taps.graphs import Graphs
from dask_vitals.probe.taps.handlers import Handlers
from dask_vitals.probe.taps.uploads import Uploads
from dask_vitals.probe.taps.wire import Wire
from dask_vitals.settings import Settings


class Signals:
    def __init__(
        self,
        scheduler: Any,
        run: Run,
        settings: Settings,
        hooks: Hooks,
        ledger: Ledger,
        episodes: Episodes,
        announce: Callable[[Collection], None],
    ) -> None:
        self._scheduler, self._hooks, self._ledger, self._episodes = scheduler, hooks, ledger, episodes
        self._reports: list[Callable[[Status], object]] = []
        self._beats: list[Callable[[float], object]] = []
        self._surveys = Surveys()
        # First, since a hook that is placed may be called at once, and may ask for the lag.
        self.heartbeat = Heartbeat(self._on_beat)
        self._reports.append(self.heartbeat.report)
        hooks.add("heartbeat", "the event loop's lag").on_removal(self.heartbeat.stop)
        with self._hook("gc", "garbage collections") as hook:
            self.garbage = Garbage(announce, hook)
            self.garbage.install()
            self._follow(hook, self.garbage)
        self._hook_traffic()
        self._hook_tasks()
        self._hook_cluster(run, settings)
        self._hook_options(run, settings)

    def _hook(self, name: str, provides: str) -> AbstractContextManager[Hook]:
        return self._hooks.add(name, provides).guarded()

    def _follow(self, hook: Hook, signal: Any, period: float | None = None) -> None:
        """Connect whichever of ``report``, ``on_beat`` and ``on_event`` it has, and ``walk`` if given a period."""
        if hasattr(signal, "report"):
            self._reports.append(hook.safe(signal.report))
        if hasattr(signal, "on_beat"):
            self._beats.append(hook.safe(signal.on_beat))
        if hasattr(signal, "on_event"):
            events.listen(self._scheduler, hook, signal.on_event)
        if period is not None:
            self._surveys.add(hook, signal.walk, period)

    def _hook_traffic(self) -> None:
        scheduler, ledger = self._scheduler, self._ledger
        with self._hook("wire", "large messages before their handler runs") as hook:
            self._wire = Wire(scheduler, ledger, hook)
            self._wire.install()
        self._graphs = Graphs(scheduler, ledger)
        with self._hook("graph", "graph submissions") as hook:
            self._graphs.install(hook)
            self._follow(hook, self._graphs)
        with self._hook("graph_steps", "the steps and task counts of submissions") as hook:
            self._graphs.install_steps(hook)
        self._gathers = Gathers(scheduler, ledger, self._wire)
        with self._hook("gather", "result downloads") as hook:
            self._gathers.install(hook)
        self._uploads = Uploads(scheduler, ledger)
        with self._hook("uploads", "scattered and published data, and task errors") as hook:
            self._uploads.install(hook)
        self.handlers = Handlers(scheduler, ledger)
        with self._hook("handlers", "loop time by handler, and finished tasks") as hook:
            self.handlers.install(hook)
            self._follow(hook, self.handlers)
        self._counting_finishes = hook.active

    def _hook_tasks(self) -> None:
        self.tasks = Tasks(self._scheduler)
        with self._hook("tasks", "task, worker and client counts") as hook:
            self._follow(hook, self.tasks, period=0.4)
        self.holders = Holders(self._scheduler, self.tasks, self._uploads)
        with self._hook("holders", "what holds the memory in a leak") as hook:
            self._follow(hook, self.holders, period=2.0)
        with self._hook("progress", "progress by task prefix") as hook:
            self._follow(hook, Progress(self._scheduler), period=2.0)
        with self._hook("failures", "runs in which every task fails") as hook:
            if not self._counting_finishes:
                raise LookupError("finished tasks are not being counted")
            finished = self.handlers.timers["task-finished"]
            self._follow(hook, FailingRuns(self._episodes, finished, self._uploads, self.tasks))

    def _hook_cluster(self, run: Run, settings: Settings) -> None:
        scheduler, episodes = self._scheduler, self._episodes
        workers = Workers(scheduler, settings.expected_workers)
        with self._hook("workers", "workers' memory and threads") as hook:
            self._follow(hook, workers, period=1.0)
        with self._hook("departures", "lost workers") as hook:
            self._follow(hook, Leavers(scheduler, episodes, workers))
        with self._hook("queue", "starved queues and shuffles") as hook:
            self._follow(hook, Queue(scheduler, episodes, workers), period=0.05)
        with self._hook("clients", "slow clients and the lines that they call from") as hook:
            self._follow(hook, Clients(scheduler, self._ledger, episodes, run.stall_threshold))

    def _hook_options(self, run: Run, settings: Settings) -> None:
        if settings.guard_max_result_size or settings.guard_max_tasks:
            with self._hook("guard", "or refuses oversized work") as hook:
                guard = Guard(self._scheduler, self._ledger, self._episodes, settings, run.memory_limit)
                self._graphs.check = hook.safe(guard.check_tasks)
                if settings.guard_max_result_size:
                    self._gathers.check = hook.safe(guard.check_keys)
                    self._wire.check = hook.safe(guard.check_result)
        if settings.gc_relief:
            with self._hook("gc_relief", "or shortens collections") as hook:
                relief = Relief(self._scheduler, self._ledger, self._graphs, hook)
                relief.install()
                self._follow(hook, relief)

    def _on_beat(self, now: float) -> None:
        with self._wire.hook.guarded():
            self._wire.sweep()
        for beat in self._beats:
            beat(now)
        self._surveys.start_due(now)

    def report(self, status: Status) -> None:
        """Called on the watcher thread, so reports read plain numbers and finished tables only."""
        for report in self._reports:
            report(status)
