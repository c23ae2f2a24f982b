"""The only thread that touches the recording, so that a disk that hangs holds up nothing else."""

from __future__ import annotations

import contextlib
import threading
from _thread import LockType
from collections import deque
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from time import monotonic

from dask_vitals.common.recording import codec, layout
from dask_vitals.common.recording.layout import Track
from dask_vitals.common.recording.writer import Writer, path_for
from dask_vitals.model import Job, Run, Status, TimelinePoint, VitalsError
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.hooks import Hook, logger

PATIENCE_SECONDS = 0.04  # All that callers together wait for a disk, until it is quick again.
_QUICK_SECONDS = 0.002
_BRIEF_SECONDS = 2.0


class WriterThread(threading.Thread):
    """Its methods take no lock that another thread holds, so they are safe inside a GC callback."""

    def __init__(self, directory: Path, run: Run, episodes: Episodes, hook: Hook) -> None:
        super().__init__(name="dask-vitals-writer", daemon=True)
        self.path = path_for(directory, run)
        self.writer: Writer | None = None
        self.failure: str | None = None  # Why there is no recording.
        self._run, self._episodes, self._hook = run, episodes, hook
        self._latest: dict[Track, object] = {}
        self._points: deque[TimelinePoint] = deque(maxlen=layout.TIMELINE.cell_count)
        self._jobs: deque[Job] = deque(maxlen=layout.JOBS.cell_count)
        self._waiters: SimpleQueue[LockType | None] = SimpleQueue()
        self._patience = PATIENCE_SECONDS
        self._closing = False

    def post(self, track: Track, record: object) -> None:
        """Keep a record for the next round, in place of any that the track has waiting."""
        self._latest[track] = record

    def post_point(self, point: TimelinePoint) -> None:
        self._points.append(point)

    def post_job(self, job: Job) -> None:
        self._jobs.append(job)

    def wake(self) -> None:
        if self._waiters.empty():
            self._waiters.put(None)

    def write_now(self, track: Track, record: object) -> None:
        """For what must be on the disk before the caller goes on, since what follows may freeze or kill it."""
        self.post(track, record)
        if threading.get_ident() != self.ident:
            self.wait()
        elif self.writer is not None and self._patience > 0:  # A collection began on this very thread.
            self.writer.write(track, self._latest.pop(track, record))

    def wait(self) -> None:
        """Until all that was posted is written, or the patience is used up."""
        allowed, self._patience = self._patience, 0.0
        if allowed <= 0:
            self.wake()
            return
        written, started = threading.Lock(), monotonic()
        written.acquire()
        self._waiters.put(written)
        if written.acquire(timeout=allowed):
            self._patience = max(self._patience, allowed - (monotonic() - started))

    def close(self) -> None:
        """Write what is left and end. A well disk has it all by the time that this returns."""
        self._closing = True
        self.wait()

    def run(self) -> None:
        try:
            run = replace(self._run, writer_thread=threading.get_native_id())
            self.writer = writer = Writer(self.path.parent, run, self._on_write_error)
        except VitalsError as error:
            self.failure = str(error)
        except (OSError, ValueError) as error:
            self.failure = (
                f"Cannot write a recording in {self.path.parent}: {getattr(error, 'strerror', error)}. "
                "Set vitals.directory (DASK_VITALS__DIRECTORY) to a writable folder with 18 MiB free."
            )
        else:
            self._write_until_closed(writer)
            writer.close()
        self._patience = 0.0
        while not self._waiters.empty():
            if waiter := self._waiters.get():
                waiter.release()

    def _write_until_closed(self, writer: Writer) -> None:
        write, closing = self._hook.always(self._write), False
        while not closing:
            waiter = self._waiters.get()
            closing = self._closing and self._waiters.empty()
            write(writer)
            if waiter is not None:
                waiter.release()

    def _write(self, writer: Writer) -> None:
        # Episodes first: a reader that finds a fresh moment or a closing status must find them too.
        status = self._latest.pop(layout.STATUS, None)
        slots = [(track, self._latest.pop(track, None)) for track in (layout.COLLECTION, layout.LIVE_STATE)]
        if status is not None:
            writer.mend()
        self._episodes.flush(writer, retry=status is not None)
        for track, record in slots:
            started = monotonic()
            if record is not None and writer.write(track, record) and monotonic() - started < _QUICK_SECONDS:
                self._patience = PATIENCE_SECONDS
        while self._points:
            writer.write(layout.TIMELINE, self._points.popleft())
        if isinstance(status, Status):
            self._write_jobs(writer)
            status.values.update(recording_errors_total=writer.errors, recording_bytes=writer.size())
            writer.write(layout.STATUS, status)

    def _write_jobs(self, writer: Writer) -> None:
        # Taken first, so that it counts no job that is not yet in a ring.
        slot = self._latest.pop(layout.OPEN_JOBS, None)
        while self._jobs:
            file_job(writer, self._jobs.popleft())
        if slot is not None:
            writer.write(layout.OPEN_JOBS, slot)

    def _on_write_error(self, error: Exception) -> None:
        logger.warning(
            "dask-vitals: cannot write %s (%s), so some records will be missing. Free some space, or set "
            "vitals.directory to another folder. The scheduler is not affected.",
            *(self.path, str(error)),
        )


def file_job(writer: Writer, job: Job) -> None:
    writer.write(layout.BRIEF_JOBS if job.duration < _BRIEF_SECONDS else layout.JOBS, _fitted(job))


def _fitted(job: Job) -> Job:
    """A job's cell may lack room for all its detail, and its ending and its account matter more."""
    for shorter in (job, replace(job, lines=job.lines[:3])):
        with contextlib.suppress(ValueError):
            codec.encode(shorter, layout.JOBS.cell_size - layout.CELL_HEAD.size)
            return shorter
    return replace(job, lines=job.lines[:1], operations=job.operations[:2], at_once={})
