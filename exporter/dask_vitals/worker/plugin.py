"""Runs the meters, and sends their reports with the heartbeats. A meter that fails switches off alone."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
import traceback
import weakref
from collections.abc import Callable
from functools import partial
from threading import get_ident
from time import monotonic, sleep
from typing import Any

import msgpack
import psutil
from distributed import WorkerPlugin

from . import NAME, internals, last_words, process
from .growth import RunningTask
from .idleness import IdleSampler
from .load_errors import LoadErrorListener
from .meter import BRIEF_SECONDS, Meter
from .timing import TimeSampler

logger = logging.getLogger("distributed.vitals")

_QUICK_SECONDS, _USUAL_SECONDS, _SLOW_SECONDS, _IDLE_SECONDS = 0.005, 0.025, 0.1, 1.0  # Between two samples.
_MOVING_SECONDS = 0.05
_WRITE_FROM, _SEND_FROM = 0.5, 0.7  # Of the limit.
_SENDING_SECONDS = 0.05
_EARLY_REPORTS = 6  # At once. After that it gets one for each second.


class WorkerProbe:
    """A task's thread never waits for it. If the meter is taken, that thread goes without its sample."""

    def __init__(self, worker: Any, leaves_last_words: bool = True) -> None:
        self._worker, self._keys = worker, worker.active_threads
        self._meter, self._measuring = Meter(worker), threading.Lock()
        self._running = self._meter.running
        self._timing, self._idleness = TimeSampler(self._running), IdleSampler(worker, self._running)
        self._facts = {"fatal": internals.fatal_level(worker), "machine": psutil.virtual_memory().total}
        self._facts["trims_at_once"] = os.environ.get("MALLOC_TRIM_THRESHOLD_") == "0"
        self._words: last_words.LastWords | None = None
        with contextlib.suppress(OSError):  # The heartbeats still go.
            self._words = last_words.LastWords(worker.id) if leaves_last_words else None
        self._sample_due = self._active_at = self._allowed_from = 0.0
        self._written = self._sent = 0.0
        self._long_task_at = monotonic()
        self._serial, self._last_rss = 0, (monotonic(), self._meter.rss)
        self._woken, self._idle = threading.Event(), False
        self._removed = threading.Event()
        self._errors: dict[str, str] = {}  # By part. A part that has one is off.
        if self._words is not None:  # Its first task may kill it before any heartbeat.
            self._words.write(self._state())
        self._task_lock = internals.TaskLock(worker, self.on_task_edge)
        self._stop_counting_rows = internals.watch_tables(self._timing.note_table)
        internals.set_metric(worker, NAME, self._report)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=partial(_forget_in_child, weakref.ref(self)))
        threading.Thread(target=self._watch, name="dask-vitals", daemon=True).start()

    def on_task_edge(self) -> None:
        try:
            thread, now = get_ident(), monotonic()
            key, task = self._keys.get(thread), self._running.get(thread)
            if task is not None and task.key is not key:
                if now - task.started >= BRIEF_SECONDS:
                    self._sample_due, self._long_task_at = 0.0, now
                    task.ended = now
                    self._attempt("memory", self._after_a_long_task, task)
                del self._running[thread]
            elif task is None and key is not None:
                task = RunningTask(key, thread, now)
                if now >= self._sample_due:
                    self._sample_due = now + _SLOW_SECONDS
                    self._attempt("memory", self._before_a_task, task)
                    if self._idle:  # Nothing shows yet what sort of tasks are coming.
                        self._long_task_at = now
                        self._woken.set()
                self._running[thread], self._active_at = task, now
        except Exception as error:
            self._switch_off("memory", error)
            self._switch_off("time", error)

    def _before_a_task(self, task: RunningTask) -> None:
        task.faults = process.page_faults(task.thread)
        if self._measuring.acquire(blocking=False):
            try:
                self._meter.between_tasks()
            finally:
                self._measuring.release()

    def _after_a_long_task(self, task: RunningTask) -> None:
        if not self._measuring.acquire(blocking=False):
            self._meter.late.append(task)
            return
        try:
            self._meter.sample(ending=task)
        finally:
            self._measuring.release()
        self._meter.note_peak(task)

    def _watch(self) -> None:
        with contextlib.suppress(OSError):
            last_words.remove_uncollected(psutil.pid_exists)
        while not self._removed.is_set():
            self._attempt("memory", self._sample_memory)
            self._attempt("time", self._timing.sample)
            self._attempt("idle", self._idleness.sample)
            self._rest(monotonic())
        # Only now, or it could use a descriptor that has passed to someone else.
        self._measuring.acquire()
        self._meter.close()
        if self._words is not None:
            self._words.close()

    def _sample_memory(self) -> None:
        # Amid tiny tasks, their own threads sample as often as this one would.
        if (now := monotonic()) >= self._sample_due or self._had_a_long_task(now):
            with self._measuring:
                self._meter.sample()
        if self._meter.locate() and self._meter.rss > _WRITE_FROM * self._meter.limit / 2:
            self._attempt("time", self._timing.note_steps)  # Its next sample may come too late.
        self._speak_if_memory_is_short()

    def _had_a_long_task(self, now: float) -> bool:
        runs_one = any(now - task.started > BRIEF_SECONDS for task in list(self._running.values()))
        return runs_one or now - self._long_task_at < _IDLE_SECONDS

    def _rest(self, now: float) -> None:
        if self._had_a_long_task(now):
            sleep(_QUICK_SECONDS if now - self._meter.moved_at < _MOVING_SECONDS else _USUAL_SECONDS)
        elif self._running or now - max(self._active_at, self._meter.moved_at) < _IDLE_SECONDS:
            sleep(_SLOW_SECONDS)
        else:
            self._idle = True
            self._woken.wait(_USUAL_SECONDS if self._running else _IDLE_SECONDS)
            self._woken.clear()
            self._idle = False

    def _speak_if_memory_is_short(self) -> None:
        """The file survives the worker. Only a report that was sent ahead survives its machine."""
        meter, now = self._meter, monotonic()
        wanted = meter.rss + meter.untouched.nbytes
        (then, before), self._last_rss = self._last_rss, (now, meter.rss)
        head_start = _SENDING_SECONDS * max(0, meter.rss - before) / max(now - then, _QUICK_SECONDS)
        if wanted < _WRITE_FROM * meter.limit:
            self._written = self._sent = 0.0
            return
        mark = wanted + meter.rss  # It changes with a new allocation, and as that is filled.
        if self._words is not None and abs(mark - self._written) > meter.step:
            self._written = mark
            self._words.write(self._state())
        # Sending needs several turns at the GIL, so a task that fills fast gets a head start.
        if (
            wanted + head_start > _SEND_FROM * meter.limit
            and mark > self._sent + 5 * meter.step
            and now >= self._allowed_from
        ):
            self._sent, self._allowed_from = mark, max(self._allowed_from, now - _EARLY_REPORTS) + 1
            # As an event, since a heartbeat that overlaps one of Dask's own closes the worker.
            event = {"action": "short-of-memory", "address": self._worker.contact_address, "report": self._state()}
            self._worker.log_event(NAME, event)
        self._sent = min(self._sent, mark)

    def _state(self) -> dict[str, Any]:
        self._serial += 1
        return {"serial": self._serial, **self._facts, **self._meter.state()}

    def _report(self, worker: Any) -> dict[str, Any]:
        """On the loop, for each heartbeat."""
        report: dict[str, Any] = {}

        def add(read: Callable[[], dict[str, Any]]) -> None:
            msgpack.dumps(readings := read())  # Dask closes a worker if this fails.
            report.update(readings)

        self._attempt("memory", add, lambda: self._state() | self._meter.take_peaks())
        self._attempt("time", add, self._timing.take)
        self._attempt("idle", add, self._idleness.take)
        self._attempt("peers", add, lambda: {"unreachable": internals.unreachable_peers(worker)})
        return report | {"errors": self._errors.copy()}

    def _attempt(self, part: str, function: Callable[..., None], *arguments: Any) -> None:
        if part not in self._errors:
            try:
                function(*arguments)
            except Exception as error:
                self._switch_off(part, error)

    def _switch_off(self, part: str, error: Exception) -> None:
        if part not in self._errors and not self._removed.is_set():
            self._errors[part] = type(error).__name__
            # As text, since a log record would keep the traceback's frames alive.
            text = traceback.format_exc()
            logger.warning("dask-vitals no longer measures %s in this worker, and Dask carries on.\n%s", part, text)

    def remove(self) -> None:
        self._task_lock.remove()
        self._stop_counting_rows()
        if self._words is not None:
            self._words.remove()
        self._removed.set()
        self._woken.set()

    def forget(self) -> None:
        if self._words is not None:
            self._words.let_go()


def _forget_in_child(reference: weakref.ref[WorkerProbe]) -> None:
    if (probe := reference()) is not None:
        probe.forget()


class VitalsPlugin(WorkerPlugin):  # type: ignore[misc]
    name = NAME
    probe: WorkerProbe | None = None
    load_errors: LoadErrorListener | None = None

    def setup(self, worker: Any) -> None:
        try:
            if internals.has_its_process_to_itself(worker):
                self.probe, self.load_errors = WorkerProbe(worker), LoadErrorListener()
        except Exception as error:
            report = {"errors": dict.fromkeys(("memory", "time"), type(error).__name__)}
            internals.set_metric(worker, NAME, lambda worker: report)
            logger.warning("dask-vitals is off in this worker, and Dask carries on.\n%s", traceback.format_exc())

    async def teardown(self, worker: Any) -> None:
        probe, load_errors, self.probe, self.load_errors = self.probe, self.load_errors, None, None
        internals.set_metric(worker, NAME, None)
        if probe is not None:
            probe.remove()
        if load_errors is not None:
            load_errors.remove()
            await load_errors.tell(worker)
