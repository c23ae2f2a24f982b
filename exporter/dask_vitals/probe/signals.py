"""Everything that the probe hooks on the event loop, and the readings that come of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dask_vitals.model import Collection, Status
from dask_vitals.probe.garbage import Garbage
from dask_vitals.probe.gathers import Gathers
from dask_vitals.probe.graphs import Graphs
from dask_vitals.probe.handlers import Handlers
from dask_vitals.probe.heartbeat import Heartbeat
from dask_vitals.probe.holders import Holders
from dask_vitals.probe.hooks import Hook, Hooks
from dask_vitals.probe.ledger import Ledger
from dask_vitals.probe.surveys import Surveys
from dask_vitals.probe.tasks import Tasks
from dask_vitals.probe.uploads import Uploads
from dask_vitals.probe.wire import Wire


class Signals:
    def __init__(
        self, scheduler: Any, hooks: Hooks, ledger: Ledger, announce: Callable[[Collection], None]
    ) -> None:
        self._hooks = hooks
        self._reports: list[Callable[[Status], object]] = []
        self._surveys = Surveys()

        with self._hook("gc", "garbage collections") as hook:
            self.garbage = Garbage(announce, hook)
            self.garbage.install()
            self._reports_to(hook, self.garbage.report)
        with self._hook("wire", "large messages before their handler runs") as hook:
            self.wire = Wire(scheduler, ledger, hook)
            self.wire.install()
        self.graphs = Graphs(scheduler, ledger)
        with self._hook("graph", "graph submissions") as hook:
            self.graphs.install(hook)
            self._reports_to(hook, self._report_graphs)
        with self._hook("graph_steps", "the steps and task counts of submissions") as hook:
            self.graphs.install_steps(hook)
        with self._hook("gather", "result downloads") as hook:
            Gathers(scheduler, ledger, self.wire).install(hook)
        uploads = Uploads(scheduler, ledger)
        with self._hook("uploads", "scattered and published data, and task errors") as hook:
            uploads.install(hook)
        self.handlers = Handlers(scheduler, ledger)
        with self._hook("handlers", "loop time by handler, and finished tasks") as hook:
            self.handlers.install(hook)
            self._reports_to(hook, self._report_handlers)
        self.tasks = Tasks(scheduler)
        with self._hook("tasks", "task, worker and client counts") as hook:
            self._surveys.add(hook, self.tasks.walk, period=0.4)
            self._reports_to(hook, self.tasks.report)
        self.holders = Holders(scheduler, self.tasks, uploads)
        with self._hook("holders", "what holds the memory in a leak") as hook:
            self._surveys.add(hook, self.holders.walk, period=2.0)
            self._reports_to(hook, self.holders.report)

        hook = hooks.add("surveys", "anything that is counted periodically")
        self.heartbeat = Heartbeat(hook.safe(self._on_beat))
        hook.on_removal(self.heartbeat.stop)
        self._reports.append(self.heartbeat.report)

    def _hook(self, name: str, provides: str) -> Any:
        return self._hooks.add(name, provides).guarded()

    def _reports_to(self, hook: Hook, report: Callable[[Status], None]) -> None:
        self._reports.append(hook.safe(report))

    def _on_beat(self, now: float) -> None:
        self.wire.sweep()
        self._surveys.start_due(now)

    def _report_graphs(self, status: Status) -> None:
        status.values.update(
            graphs_total=self.graphs.count,
            graph_tasks_total=self.graphs.tasks,
            graph_last_bytes=self.graphs.last_bytes,
            graph_last_tasks=self.graphs.last_tasks,
        )

    def _report_handlers(self, status: Status) -> None:
        timers = self.handlers.timers
        status.values["tasks_finished_total"] = timers["task-finished"].calls
        status.values["tasks_erred_total"] = timers["task-erred"].calls
        status.tables["handler_seconds_total"] = {op: timer.seconds for op, timer in timers.items()}

    def report(self, status: Status) -> None:
        """Called on the watcher thread, so reports read plain numbers and finished tables only."""
        for report in self._reports:
            report(status)
