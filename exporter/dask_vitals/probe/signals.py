"""The list of signals, and the calls that drive them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from dask_vitals.host.process import OwnProcess
from dask_vitals.model import Run, Status
from dask_vitals.probe.core.episodes import Episodes
from dask_vitals.probe.core.hooks import Hooks
from dask_vitals.probe.core.ledger import Ledger
from dask_vitals.probe.core.loop_timer import LoopTimer
from dask_vitals.probe.core.pace import Pace
from dask_vitals.probe.core.signal import Signal, Tick
from dask_vitals.probe.core.slicing import Walks
from dask_vitals.probe.core.writer_thread import WriterThread
from dask_vitals.probe.jobs import Jobs
from dask_vitals.probe.remedies.guard import Guard
from dask_vitals.probe.remedies.relief import Relief
from dask_vitals.probe.symptoms.departures import WorkerLossDetector
from dask_vitals.probe.symptoms.failures import FailingRuns
from dask_vitals.probe.symptoms.interruptions import Interruptions
from dask_vitals.probe.symptoms.memory import Leaks, Memory, Timeline
from dask_vitals.probe.symptoms.overloads import Overloads
from dask_vitals.probe.symptoms.pending import PendingWorkFinder
from dask_vitals.probe.symptoms.rejections import Rejections
from dask_vitals.probe.symptoms.stalls import Stalls
from dask_vitals.probe.symptoms.starvation import Queue
from dask_vitals.probe.symptoms.stuck import StuckDetector
from dask_vitals.probe.tables.batch import BatchJobs
from dask_vitals.probe.tables.holders import Holders
from dask_vitals.probe.tables.progress import Progress
from dask_vitals.probe.tables.resources import Resources
from dask_vitals.probe.tables.tasks import Tasks
from dask_vitals.probe.tables.worker_memory import WorkerMemory
from dask_vitals.probe.tables.workers import Workers
from dask_vitals.probe.taps import events
from dask_vitals.probe.taps.callers import Callers
from dask_vitals.probe.taps.clients import Clients
from dask_vitals.probe.taps.garbage import Garbage
from dask_vitals.probe.taps.gathers import Gathers
from dask_vitals.probe.taps.graphs import GraphContents, Graphs, GraphSteps
from dask_vitals.probe.taps.handlers import Handlers
from dask_vitals.probe.taps.retirements import Retirements
from dask_vitals.probe.taps.sharing import Sharing
from dask_vitals.probe.taps.uploads import Uploads
from dask_vitals.probe.taps.waiting import Waiting
from dask_vitals.probe.taps.wire import Wire
from dask_vitals.recording import layout
from dask_vitals.settings import Settings

_RESTING_SECONDS = 1.5  # Between two looks at an idle scheduler's tables.


class Signals:
    def __init__(
        self,
        scheduler: Any,
        run: Run,
        settings: Settings,
        ledger: Ledger,
        episodes: Episodes,
        writer_thread: WriterThread,
        process: OwnProcess,
        pace: Pace,
    ) -> None:
        self._scheduler, self._pace = scheduler, pace
        self._state: object = None
        self._rests_until = 0.0
        self.loop_timer = loop_timer = LoopTimer(self._on_beat, pace)
        # They are installed and called in this order.
        self.all: list[Signal] = [
            loop_timer,
            events.Events(scheduler, self._on_event),
            Sharing(ledger),
            garbage := Garbage(partial(writer_thread.write_now, layout.COLLECTION)),
            wire := Wire(scheduler, ledger),
            graphs := Graphs(scheduler, ledger),
            GraphSteps(graphs),
            GraphContents(graphs),
            callers := Callers(scheduler, run, ledger, episodes),
            gathers := Gathers(scheduler, ledger, wire),
            uploads := Uploads(scheduler, ledger),
            handlers := Handlers(scheduler, ledger),
            Clients(scheduler, ledger, episodes, run.stall_threshold),
            tasks := Tasks(scheduler),
            holders := Holders(scheduler, tasks, uploads, graphs),
            worker_memory := WorkerMemory(scheduler),
            waiting := Waiting(scheduler),
            progress := Progress(scheduler),
            workers := Workers(scheduler, settings.expected_workers),
            jobs := Jobs(scheduler, graphs, gathers, episodes, writer_thread),
            Resources(scheduler, process),
            stalls := Stalls(
                scheduler, ledger, episodes, loop_timer, handlers.timers, garbage.seconds, run.stall_threshold
            ),
            memory := Memory(scheduler, ledger, episodes, tasks, holders, run.spike_threshold),
            Leaks(scheduler, ledger, episodes, holders, run.spike_threshold),
            Timeline(scheduler, memory, loop_timer, workers, jobs, writer_thread.post_point),
            FailingRuns(episodes, handlers, uploads, tasks),
            Rejections(episodes, graphs),
            batch := BatchJobs(scheduler, run),
            retirements := Retirements(scheduler),
            losses := WorkerLossDetector(scheduler, episodes, workers, worker_memory, gathers, batch, retirements),
            Interruptions(scheduler, run, episodes, tasks, handlers.timers["task-finished"], batch),
            Overloads(scheduler, run, episodes, loop_timer, waiting, handlers, progress),
            stuck := StuckDetector(
                episodes,
                loop_timer,
                run.stuck_threshold,
                PendingWorkFinder(scheduler, run, ledger, handlers, workers, worker_memory, losses),
            ),
            Queue(scheduler, episodes, workers),
        ]
        self.stalls, self.stuck, self.jobs = stalls, stuck, jobs
        if settings.guard_max_result_size or settings.guard_max_tasks or settings.guard_max_graph_size:
            self.all.append(
                Guard(scheduler, ledger, episodes, settings, run.memory_limit, (wire, graphs, gathers, callers))
            )
        if settings.gc_relief:
            self.all.append(Relief(scheduler, ledger, graphs))
        self._beats, self._ticks = self._calls(Signal.on_beat), self._calls(Signal.on_tick)
        self._reports, self._listeners = self._calls(Signal.report), self._calls(Signal.on_event)
        self._walks = Walks()

    def _calls(self, method: Callable[..., Any]) -> list[Callable[..., object]]:
        return [s.hook.safe(getattr(s, method.__name__)) for s in self.all if _overrides(s, method)]

    def install(self, hooks: Hooks) -> None:
        self._hooks = hooks
        for signal in self.all:
            hooks.all.append(signal.hook)
            try:
                signal.install()
            except Exception as error:
                signal.hook.fail(error, for_good=True)
            if _overrides(signal, Signal.walk):
                self._walks.add(signal.hook, signal.walk, signal.period)

    def _on_beat(self, now: float) -> None:
        scheduler = self._scheduler
        state = scheduler.transition_counter, len(scheduler.workers), len(scheduler.client_comms)
        if state != self._state or self.jobs.jobs:
            self._state = state
            self._pace.rouse()
        if self._pace.resting and now < self._rests_until:
            return
        self._rests_until = now + _RESTING_SECONDS
        for beat in self._beats:
            beat(now)
        self._walks.start_due(now)

    def _on_event(self, topic: str, event: dict[str, Any]) -> None:
        self._pace.rouse()
        for listener in self._listeners:
            listener(topic, event)

    def on_tick(self, tick: Tick) -> None:
        for call in self._ticks:
            call(tick)

    def on_close(self) -> None:
        self.loop_timer.stop()
        for close in self._calls(Signal.on_close):
            close()

    def report(self, status: Status) -> None:
        for report in self._reports:
            report(status)
        status.tables["probe_hook_active"] = self._hooks.states()
        status.values["probe_errors_total"] = sum(hook.errors for hook in self._hooks.all)


def _overrides(signal: Signal, method: Callable[..., Any]) -> bool:
    """Most signals use few of the methods, and the others need not be called."""
    return getattr(type(signal), method.__name__) is not method
