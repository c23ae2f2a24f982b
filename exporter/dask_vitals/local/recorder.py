"""Keeps the recording of the computations of this process that have no cluster."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import time
from dataclasses import replace
from time import monotonic

from dask_vitals.client import calls
from dask_vitals.client.origins import ORIGINS
from dask_vitals.common import settings
from dask_vitals.common.recording import folder, layout
from dask_vitals.common.recording.writer import Writer
from dask_vitals.common.text import printable
from dask_vitals.local import callbacks
from dask_vitals.local.jobs import LocalJobs
from dask_vitals.model import (
    LOCAL,
    Job,
    JobFailure,
    LiveState,
    OpenEpisodes,
    OpenJobs,
    Outcome,
    Run,
    Status,
    TimelinePoint,
)
from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.scheduler.core.writer_thread import file_job
from dask_vitals.scheduler.lifecycle import describe_run

_SHORT_SECONDS, _BUSY_SECONDS, _WRITE_SECONDS = 0.025, 0.1, 1.0  # Between two looks: short of memory, at work, idle.
_FAREWELL_SECONDS = 2.0


class Recorder:
    """Only its own thread touches the disk. Nothing starts before the first computation."""

    def __init__(self, cluster: str | None) -> None:
        self._settings, self._hook = settings.load()[0], Hook("local", "computations that have no cluster")
        name = printable(cluster or self._settings.cluster or calls.who()["script"], 60)
        self.run: Run = replace(describe_run(LOCAL, self._settings, ""), cluster=name, is_unnamed=False)
        self._jobs: LocalJobs | None = None
        self._starting, self._woken, self._closing = threading.Lock(), threading.Event(), False
        self._filed = self._episodes = 0
        self._thread: threading.Thread | None = None
        callbacks.install(self._hook, self._callbacks_for)
        ORIGINS.add_reader(self)
        atexit.register(self.close)

    def ended(self) -> list[Job]:
        return self._jobs.ended() if self._jobs else []

    def _callbacks_for(self, scheduler: str, threads: int) -> callbacks.Callbacks | None:
        if os.getpid() != self.run.pid:
            return None
        with self._starting:
            if (jobs := self._jobs) is None:
                jobs = LocalJobs(self.run.memory_limit, self._settings.error_text, self._hook, self._woken.set)
                keep = self._hook.safe(self._keep)
                self._jobs = jobs
                self._thread = threading.Thread(target=keep, args=(jobs,), name="dask-vitals-local", daemon=True)
                self._thread.start()
        return jobs.callbacks_for(scheduler, threads, self)

    def _keep(self, jobs: LocalJobs) -> None:
        writer, written, is_news = Writer(self._settings.directory, self.run, self._hook.fail), 0.0, False
        with contextlib.suppress(OSError):
            folder.expire(self._settings.directory, self._settings.keep_runs, self._settings.keep_age)
        was_running = False
        while True:
            is_last, is_news = self._closing, is_news or self._woken.is_set()
            self._woken.clear()
            self._hook.safe(jobs.look)()
            is_news = is_news or bool(jobs.unfiled) or was_running != jobs.are_running
            if (
                is_last
                or jobs.is_short_of_memory
                or monotonic() - written > (_BUSY_SECONDS if is_news else _WRITE_SECONDS)
            ):
                was_running = jobs.are_running
                self._hook.safe(self._write)(writer, jobs, is_last)
                written, is_news = monotonic(), False
            if is_last:
                return writer.close()
            if jobs.is_short_of_memory:
                self._woken.wait(_SHORT_SECONDS)
            else:
                self._woken.wait(_BUSY_SECONDS if jobs.are_open or is_news else _WRITE_SECONDS)

    def _write(self, writer: Writer, jobs: LocalJobs, is_last: bool) -> None:
        """A running job is also written as a failure, which counts only if this process is found dead."""
        still_open, now = jobs.open_records(), time.time()
        while jobs.unfiled:
            file_job(writer, jobs.unfiled.popleft())
            self._filed += 1
        while jobs.failures:
            job = jobs.failures.popleft()
            self._episodes += writer.write(layout.EPISODES, JobFailure.of(job.id, job))
        failing = tuple(JobFailure.of(job.id, job, ongoing=True) for job in still_open if job.state == Outcome.RUNNING)
        writer.write(layout.OPEN, OpenEpisodes(failing, self._episodes))
        writer.write(layout.OPEN_JOBS, OpenJobs(still_open, self._filed))
        writer.write(layout.TIMELINE, TimelinePoint(now, jobs.rss, "compute" if failing else "idle", 0, 0.0))
        writer.write(layout.LIVE_STATE, LiveState(now, jobs.rss))
        writer.write(layout.STATUS, Status(now, closed=is_last, shared_process=True))

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._jobs is not None and self._thread is not None and os.getpid() == self.run.pid:
            self._hook.safe(self._jobs.close)()
            self._closing = True
            self._woken.set()
            self._thread.join(_FAREWELL_SECONDS)
        self._hook.remove()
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
