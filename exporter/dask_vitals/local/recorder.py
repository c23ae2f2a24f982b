"""Follows the computations of this process that have no cluster, and keeps their recording."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import sys
import threading
import time
from collections import deque
from dataclasses import replace
from time import monotonic
from types import SimpleNamespace
from typing import Any

import dask.local
from dask.callbacks import Callback

from dask_vitals.client import calls
from dask_vitals.client.origins import ORIGINS
from dask_vitals.common import settings
from dask_vitals.common.recording import folder, layout
from dask_vitals.common.recording.writer import Writer
from dask_vitals.common.text import printable
from dask_vitals.local.computation import CLIENT, Computation
from dask_vitals.local.tasks import LocalWorker
from dask_vitals.model import (
    LOCAL,
    LONG_JOB_SECONDS,
    Job,
    JobFailure,
    LiveState,
    OpenEpisodes,
    OpenJobs,
    Run,
    Status,
    TimelinePoint,
)
from dask_vitals.scheduler.core.bus import Bus
from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.scheduler.core.writer_thread import file_job
from dask_vitals.scheduler.jobs.samples import TaskSamples
from dask_vitals.scheduler.lifecycle import describe_run
from dask_vitals.scheduler.taps.task_sites import TaskSites

_BUSY_SECONDS, _WRITE_SECONDS, _FAREWELL_SECONDS = 0.1, 1.0, 2.0
_SHORT_OF_MEMORY = 0.5  # Of the limit.
_MOST_REMEMBERED = 100


class Recorder:
    """Only its own thread touches the disk. Dask's callbacks cover one computation at a time."""

    def __init__(self, cluster: str | None) -> None:
        self.ended: deque[Job] = deque(maxlen=_MOST_REMEMBERED)
        self._settings, self._hook = settings.load()[0], Hook("local", "computations that have no cluster")
        name = printable(cluster or self._settings.cluster or calls.who()["script"], 60)
        self.run: Run = replace(describe_run(LOCAL, self._settings, ""), cluster=name, is_unnamed=False)
        self._sites = TaskSites(SimpleNamespace(watched={}), Bus())  # type: ignore[arg-type]
        self._samples, self._new_id = TaskSamples(self._sites), itertools.count(1).__next__
        self._lock, self._woken, self._closing = threading.RLock(), threading.Event(), False
        self._worker: LocalWorker | None = None
        self._present: Computation | None = None
        self._unfiled: deque[Job] = deque(maxlen=layout.JOBS.cell_count)
        self._failures: deque[Job] = deque(maxlen=_MOST_REMEMBERED)
        self._last_error: tuple[int, Job] | None = None
        self._began: dict[Any, float] = {}
        self._filed = self._episodes = self._rss = 0
        self._thread = threading.Thread(target=self._hook.safe(self._keep), name="dask-vitals-local", daemon=True)
        safe = self._hook.safe
        self._callback = (safe(self._start), safe(self._begin), self._before, self._after, safe(self._finish))
        Callback.active.add(self._callback)
        ORIGINS.add_reader(self)
        atexit.register(self.close)

    def _start(self, graph: Any) -> None:
        if os.getpid() != self.run.pid or self._present is not None:
            return
        frame: Any = sys._getframe()
        while frame.f_code is not dask.local.get_async.__code__:
            frame = frame.f_back
        scope = frame.f_locals
        scheduler = "threads" if scope["dumps"] is dask.local.identity else "processes"
        scheduler = "synchronous" if frame.f_back.f_code.co_name == "get_sync" else scheduler
        if self._worker is None:
            self._worker = LocalWorker(self.run.memory_limit, self._on_short_memory, self._hook)
            self._thread.start()
        with self._lock:
            self._sites.built.add(CLIENT, ORIGINS.take(self))
            self._worker.ended.clear()
            self._worker.heartbeat()
            self._worker.is_wanted = scheduler != "processes"
            self._present = Computation(self._new_id(), scheduler, scope["num_workers"], self._sites, self._samples)

    def _begin(self, graph: Any, state: dict[str, Any]) -> None:
        if self._present is not None:
            with self._lock:
                self._present.begin(graph, state)
            self._woken.set()

    def _before(self, key: Any, graph: Any, state: Any) -> None:
        """Another process runs its tasks, so these two time them from outside."""
        if self._present is not None and self._present.scheduler == "processes":
            self._began[key] = monotonic()

    def _after(self, key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
        if self._began and self._worker is not None and (began := self._began.pop(key, None)):
            self._worker.ended.append((key, monotonic() - began, None, 0, False))  # type: ignore[arg-type]

    def _finish(self, graph: Any, state: Any, failed: bool) -> None:
        if (present := self._present) is None or self._worker is None:
            return
        error = sys.exc_info()[1] if failed else None
        with self._lock:
            try:
                self._look()
            finally:
                self._present, self._worker.is_wanted = None, False
                self._began.clear()
            present.finish(error, self._settings.error_text)
            self.ended.append(job := present.record())
            self._unfiled.append(job)
            if job.end and job.duration >= LONG_JOB_SECONDS:
                self._failures.append(job)
            elif job.end:
                self._last_error = id(error), job

    def _look(self) -> None:
        if (present := self._present) is None or (worker := self._worker) is None:
            return
        for _ in range(len(worker.ended)):
            present.task_ended(*worker.ended.popleft())
        worker.state.nbytes = present.held_bytes
        present.look(report := worker.heartbeat(), self.run.memory_limit)
        self._rss, present.memory = report.get("rss", 0), None
        if self._rss > _SHORT_OF_MEMORY * self.run.memory_limit:
            present.note_memory(report)

    def _on_short_memory(self, report: dict[str, Any]) -> None:
        self._woken.set()

    def _keep(self) -> None:
        writer, written = Writer(self._settings.directory, self.run, self._hook.fail), 0.0
        with contextlib.suppress(OSError):
            folder.expire(self._settings.directory, self._settings.keep_runs, self._settings.keep_age)
        while True:
            is_last, is_urgent = self._closing, self._woken.is_set() or bool(self._unfiled)
            self._woken.clear()
            with self._lock:
                self._hook.safe(self._look)()
                is_short = self._present is not None and self._present.memory is not None
                is_due = is_last or is_short or monotonic() - written > (_BUSY_SECONDS if is_urgent else _WRITE_SECONDS)
                running = self._hook.safe(self._present.record)() if self._present and is_due else None
            if is_due:
                self._write(writer, running, is_last)
                written = monotonic()
            if is_last:
                return writer.close()
            self._woken.wait(
                _BUSY_SECONDS / (4 if is_short else 1) if self._present or self._unfiled else _WRITE_SECONDS
            )

    def _write(self, writer: Writer, running: Job | None, is_last: bool) -> None:
        """A running job is also written as a failure, which counts only if this process is found dead."""
        while self._unfiled:
            file_job(writer, self._unfiled.popleft())
            self._filed += 1
        while self._failures:
            job = self._failures.popleft()
            self._episodes += writer.write(layout.EPISODES, JobFailure.of(job.id, job))
        failing = (JobFailure.of(running.id, running, ongoing=True),) if running else ()
        writer.write(layout.OPEN, OpenEpisodes(failing, self._episodes))
        writer.write(layout.OPEN_JOBS, OpenJobs((running,) if running else (), self._filed))
        writer.write(layout.TIMELINE, TimelinePoint(time.time(), self._rss, "compute" if running else "idle", 0, 0.0))
        writer.write(layout.LIVE_STATE, LiveState(time.time(), self._rss))
        writer.write(layout.STATUS, Status(time.time(), closed=is_last, shared_process=True))

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._last_error and self._last_error[0] == id(getattr(sys, "last_value", None)):
            job = self._last_error[1]
            self._failures.append(replace(job, end=job.end and replace(job.end, ended_program=True)))
        self._closing = True
        self._woken.set()
        if self._thread.is_alive():
            self._thread.join(_FAREWELL_SECONDS)
        self._hook.remove()
        Callback.active.discard(self._callback)
        ORIGINS.remove_reader(self)


present: Recorder | None = None


def start(cluster: str | None = None) -> Recorder:
    global present
    present = present or Recorder(cluster)
    return present


def stop() -> bool:
    global present
    stopped, present = present, None
    if stopped is not None:
        stopped.close()
    return stopped is not None
