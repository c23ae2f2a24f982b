"""The jobs of this process that have no cluster. Any thread may compute, so each method takes the lock."""

from __future__ import annotations

import itertools
import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import monotonic
from types import SimpleNamespace
from typing import Any

from distributed.worker import thread_state

from dask_vitals.client import errors
from dask_vitals.client.origins import ORIGINS
from dask_vitals.common.recording import layout
from dask_vitals.local import callbacks
from dask_vitals.local.computation import CLIENT, Computation, own_call
from dask_vitals.local.tasks import LocalWorker, PoolTimer
from dask_vitals.model import LONG_JOB_SECONDS, Job
from dask_vitals.scheduler.core.built import BuiltLines
from dask_vitals.scheduler.core.bus import TaskPeaked
from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.scheduler.jobs.peaks import TaskPeaks
from dask_vitals.scheduler.jobs.samples import TaskSamples
from dask_vitals.scheduler.jobs.table import LONGEST_BURST_SECONDS, MOST_OPEN, RAPID_SECONDS
from dask_vitals.scheduler.taps.task_sites import TaskSites
from dask_vitals.scheduler.taps.worker_probes import dated

_SHORT_OF_MEMORY = 0.5  # Of the limit.
_MOST_REMEMBERED = 100


class LocalJobs:
    def __init__(self, limit: int, keeps_text: bool, hook: Hook, wake: Callable[[], object]) -> None:
        self.unfiled: deque[Job] = deque(maxlen=layout.JOBS.cell_count)
        self.failures: deque[Job] = deque(maxlen=_MOST_REMEMBERED)  # That may need a message.
        self.rss, self.is_short_of_memory = 0, False
        self._limit, self._keeps_text, self._hook, self._wake = limit, keeps_text, hook, wake
        self._sites = TaskSites(SimpleNamespace(watched={}), BuiltLines())  # type: ignore[arg-type]
        self._samples, self._peaks, self._new_id = TaskSamples(self._sites), TaskPeaks(), itertools.count(1).__next__
        self._lock, self._worker = threading.RLock(), LocalWorker(limit, wake, hook)
        self._running: list[Computation] = []
        self._paused: list[Computation] = []  # Their lines may compute again at once, as in a loop.
        self._ended: deque[Job] = deque(maxlen=_MOST_REMEMBERED)
        self._last_error: tuple[int, Job] | None = None

    @property
    def are_running(self) -> bool:
        return bool(self._running)

    @property
    def are_open(self) -> bool:
        return bool(self._running or self._paused or self.unfiled)

    def callbacks_for(self, scheduler: str, threads: int, reader: object) -> callbacks.Callbacks | None:
        """On the thread that computes. What a task computes is part of that task."""
        if threading.get_ident() in self._worker.active_threads or getattr(thread_state, "key", None):
            return None
        call = own_call()
        with self._lock:
            if len(self._running) >= MOST_OPEN:
                return None
            self._sites.built.add(CLIENT, ORIGINS.take(reader))
            if not self._running:
                self._worker.ended.clear()
                self._worker.heartbeat()
            if one := next((one for one in self._paused if one.goes_on_with(call, scheduler, threads)), None):
                self._paused.remove(one)
            else:
                one = Computation(self._new_id(), call, scheduler, threads, self._sites, self._samples)
            self._running.append(one)
            self._worker.is_wanted = any(known.scheduler != "processes" for known in self._running)
        safe = self._hook.safe
        before, after = self._timers(threads) if scheduler == "processes" else (None, None)
        return None, safe(partial(self._begin, one, call)), before, after, self._hook.always(partial(self._finish, one))

    def _timers(self, processes: int) -> tuple[Any, Any]:
        timer, safe = PoolTimer(processes), self._hook.safe
        return safe(lambda key, *_: timer.start(key)), safe(lambda key, *_: self._worker.ended.append(timer.end(key)))

    def _begin(self, one: Computation, call: Any, graph: Any, state: dict[str, Any]) -> None:
        with self._lock:
            one.begin(call, graph, state)
        if one.totals.submissions == 1:  # The recorder is awake for a loop's later turns.
            self._wake()

    def _finish(self, one: Computation, graph: Any, state: Any, failed: bool) -> None:
        error = sys.exc_info()[1] if failed else None
        if error is not None:
            errors.explained_elsewhere.append(id(error))
        if isinstance(error, KeyboardInterrupt):  # A second one often follows at once, so the next look ends it.
            one.was_interrupted = True
            self._wake()
            return
        with self._lock:
            try:
                self.look()
            finally:
                self._end(one, error)

    def _end(self, one: Computation, error: BaseException | None) -> None:
        self._running.remove(one)
        self._worker.is_wanted = any(known.scheduler != "processes" for known in self._running)
        one.finish(error, self._keeps_text)
        if error is None:
            self._paused.append(one)
        elif (job := self._file(one)).duration >= LONG_JOB_SECONDS:
            self.failures.append(job)
        elif not one.was_interrupted:
            self._last_error = id(error), job

    def _file(self, one: Computation) -> Job:
        self._ended.append(job := one.record())
        self.unfiled.append(job)
        return job

    def _file_paused(self, seconds: float) -> None:
        now = monotonic()
        for one in list(self._paused):
            is_over = now - one.totals.ended >= seconds or now - one.totals.started > LONGEST_BURST_SECONDS
            if is_over or len(self._paused) > MOST_OPEN:
                self._paused.remove(one)
                self._file(one)

    def look(self) -> None:
        with self._lock:
            self._file_paused(RAPID_SECONDS)
            self.is_short_of_memory = False
            if self._running:
                self._look_at_the_running()
            for one in [one for one in self._running if one.was_interrupted]:
                self._end(one, KeyboardInterrupt())

    def _look_at_the_running(self) -> None:
        worker, running, now = self._worker, self._running, monotonic()
        for _ in range(len(worker.ended)):
            task = worker.ended.popleft()
            if owner := next((one for one in running if one.has(task.key)), None):
                owner.task_ended(task)
        worker.state.nbytes = sum(one.count_held() for one in running)
        report = worker.heartbeat()
        for times in report.get("times", ()):
            self._samples.add(dated(times, now))
        for peak in report.get("task_peaks", ()):
            self._peaks.add(TaskPeaked(**peak | {"fatal": self._limit, "midway": now + peak["midway"]}))
        self.rss = report.get("rss", 0)
        self.is_short_of_memory = self.rss > _SHORT_OF_MEMORY * self._limit
        for one in running:
            one.look(report, self._limit, self.is_short_of_memory)
        totals = [one.totals for one in running]
        for _ in itertools.chain(self._samples.take(totals), self._peaks.take(totals)):
            pass

    def open_records(self) -> tuple[Job, ...]:
        with self._lock:
            return tuple(one.record() for one in (*self._paused, *self._running))

    def ended(self) -> list[Job]:
        with self._lock:
            self.look()
            self._file_paused(0.0)
            return list(self._ended)

    def close(self) -> None:
        self.ended()
        if self._last_error and self._last_error[0] == id(getattr(sys, "last_value", None)):
            job = self._last_error[1]
            self.failures.append(replace(job, end=job.end and replace(job.end, ended_program=True)))
