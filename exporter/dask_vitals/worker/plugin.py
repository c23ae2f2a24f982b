"""Runs the meters, and sends their reports with the heartbeats. At its first error it switches itself off."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
import traceback
import weakref
from functools import partial
from threading import get_ident
from time import monotonic, sleep
from typing import Any

import msgpack
import psutil
from distributed import WorkerPlugin

from . import NAME, internals, last_words, process
from .growth import RunningTask
from .load_errors import LoadErrorListener
from .meter import BRIEF_SECONDS, Meter
from .timing import TimeSampler

logger = logging.getLogger("distributed.vitals")

_QUICK_SECONDS, _USUAL_SECONDS, _SLOW_SECONDS, _IDLE_SECONDS = 0.005, 0.025, 0.1, 1.0  # Between two samples.
_MOVING_SECONDS = 0.05
_WRITE_FROM, _SEND_FROM = 0.5, 0.7  # Of the limit.
_HEARTBEAT_SECONDS = 0.05
_EARLY_HEARTBEATS = 6  # At once. After that it gets one for each second.


class WorkerProbe:
    """A task's thread never waits for it. If the meter is taken, that thread goes without its sample."""

    def __init__(self, worker: Any) -> None:
        self._worker, self._keys = worker, worker.active_threads
        self._meter, self._measuring = Meter(worker), threading.Lock()
        self._running = self._meter.running
        self._timing = TimeSampler(self._running)
        self._facts = {"fatal": internals.fatal_level(worker), "machine": psutil.virtual_memory().total}
        self._words: last_words.LastWords | None = None
        with contextlib.suppress(OSError):  # The heartbeats still go.
            self._words = last_words.LastWords(worker.id)
        self._sample_due = self._active_at = self._allowed_from = 0.0
        self._written = self._sent = 0.0
        self._long_task_at = monotonic()
        self._serial, self._last_rss = 0, (monotonic(), self._meter.rss)
        self._woken, self._idle, self._stopped = threading.Event(), False, False
        self._removed = threading.Event()
        self._error: str | None = None
        if self._words is not None:  # Its first task may kill it before any heartbeat.
            self._words.write(self._state())
        self._task_lock = internals.TaskLock(worker, self._on_task_edge)
        worker.metrics[NAME] = self._report
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=partial(_forget_in_child, weakref.ref(self)))
        threading.Thread(target=self._watch, name="dask-vitals", daemon=True).start()

    def _on_task_edge(self) -> None:
        try:
            thread, now = get_ident(), monotonic()
            key, task = self._keys.get(thread), self._running.get(thread)
            if task is not None and task.key is not key:
                if now - task.started >= BRIEF_SECONDS:
                    self._after_a_long_task(task)
                del self._running[thread]
            elif task is None and key is not None:
                task = RunningTask(key, thread, now)
                if now >= self._sample_due:
                    self._before_a_task(task)
                self._running[thread], self._active_at = task, now
        except Exception as error:
            self._fail(error)

    def _before_a_task(self, task: RunningTask) -> None:
        self._sample_due, task.faults = task.started + _SLOW_SECONDS, process.page_faults(task.thread)
        if self._measuring.acquire(blocking=False):
            try:
                self._meter.between_tasks()
            finally:
                self._measuring.release()
        if self._idle:  # Nothing shows yet what sort of tasks are coming.
            self._long_task_at = task.started
            self._woken.set()

    def _after_a_long_task(self, task: RunningTask) -> None:
        self._sample_due, self._long_task_at = 0.0, monotonic()
        task.ended = self._long_task_at
        if self._measuring.acquire(blocking=False):
            try:
                self._meter.sample(ending=task)
            finally:
                self._measuring.release()
        self._meter.note_peak(task)

    def _watch(self) -> None:
        meter = self._meter
        try:
            last_words.remove_uncollected(psutil.pid_exists)
            while not self._stopped:
                with self._measuring:
                    meter.sample()
                meter.locate()
                self._speak_if_memory_is_short()
                meter.ask_the_allocator()
                self._timing.sample()
                self._rest(monotonic())
        except Exception as error:
            self._fail(error)
        # Only now, or it could use a descriptor that has passed to someone else.
        self._removed.wait()
        self._measuring.acquire()
        meter.close()
        if self._words is not None:
            self._words.close()

    def _rest(self, now: float) -> None:
        has_a_long_task = any(now - task.started > BRIEF_SECONDS for task in list(self._running.values()))
        if has_a_long_task or now - self._long_task_at < _IDLE_SECONDS:
            sleep(_QUICK_SECONDS if now - self._meter.moved_at < _MOVING_SECONDS else _USUAL_SECONDS)
        elif self._running or now - max(self._active_at, self._meter.moved_at) < _IDLE_SECONDS:
            sleep(_SLOW_SECONDS)
        else:
            self._idle = True
            self._woken.wait(_USUAL_SECONDS if self._running else _IDLE_SECONDS)
            self._woken.clear()
            self._idle = False

    def _speak_if_memory_is_short(self) -> None:
        """The file survives the worker. Only a heartbeat that was sent ahead survives its machine."""
        meter, now = self._meter, monotonic()
        wanted = meter.rss + meter.untouched.nbytes
        (then, before), self._last_rss = self._last_rss, (now, meter.rss)
        head_start = _HEARTBEAT_SECONDS * max(0, meter.rss - before) / max(now - then, _QUICK_SECONDS)
        if wanted < _WRITE_FROM * meter.limit:
            self._written = self._sent = 0.0
            return
        mark = wanted + meter.rss  # It changes with a new allocation, and as that is filled.
        if self._words is not None and abs(mark - self._written) > meter.step:
            self._written = mark
            self._words.write(self._state())
        # A heartbeat needs several turns at the GIL, so a task that fills fast gets a head start.
        if (
            wanted + head_start > _SEND_FROM * meter.limit
            and mark > self._sent + 5 * meter.step
            and now >= self._allowed_from
        ):
            self._sent, self._allowed_from = mark, max(self._allowed_from, now - _EARLY_HEARTBEATS) + 1
            self._worker.loop.add_callback(self._send_early)
        self._sent = min(self._sent, mark)

    async def _send_early(self) -> None:
        if self._worker.status.name in ("running", "paused"):
            await self._worker.heartbeat()

    def _state(self) -> dict[str, Any]:
        self._serial += 1
        return {"serial": self._serial, **self._facts, **self._meter.state()}

    def _report(self, worker: Any) -> dict[str, Any]:
        """On the loop, for each heartbeat."""
        try:
            if self._error is None:
                report = self._state() | self._meter.take_peaks() | self._timing.take()
                report["unreachable"] = internals.unreachable_peers(worker)
                msgpack.dumps(report)  # Dask closes a worker if this fails.
                return report
        except Exception as error:
            self._fail(error)
        return {"error": self._error}

    def _fail(self, error: Exception) -> None:
        if not self._stopped:
            self._error = type(error).__name__
            self._stop()
            # As text, since a log record would keep the traceback's frames alive.
            logger.warning("dask-vitals is off in this worker, and Dask carries on.\n%s", traceback.format_exc())

    def _stop(self) -> None:
        self._stopped = True
        self._task_lock.remove()
        self._woken.set()

    def remove(self) -> None:
        self._stop()
        if self._words is not None:
            self._words.remove()
        self._removed.set()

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
            report = {"error": type(error).__name__}
            worker.metrics[NAME] = lambda worker: report
            logger.warning("dask-vitals is off in this worker, and Dask carries on.\n%s", traceback.format_exc())

    async def teardown(self, worker: Any) -> None:
        probe, load_errors, self.probe, self.load_errors = self.probe, self.load_errors, None, None
        worker.metrics.pop(NAME, None)
        if probe is not None:
            probe.remove()
        if load_errors is not None:
            load_errors.remove()
            await load_errors.tell(worker)
