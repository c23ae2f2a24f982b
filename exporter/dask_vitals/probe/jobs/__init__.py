"""Accounts for jobs, from graph submissions, Dask's totals for each task group, and the workers' heartbeats.

A group's totals say at once how long its tasks ran. Heartbeats say later, by prefix, how much of that was CPU.
"""

from __future__ import annotations

import itertools
import time
from collections import deque
from itertools import islice
from time import monotonic
from typing import Any

from dask.system import CPU_COUNT

from dask_vitals.model import Job, OpenJobs, Outcome, Status
from dask_vitals.probe.core.episodes import Episodes
from dask_vitals.probe.core.ledger import Work
from dask_vitals.probe.core.scribe import Scribe
from dask_vitals.probe.core.signal import Signal, Tick
from dask_vitals.probe.core.slicing import Walk
from dask_vitals.probe.jobs.books import Book
from dask_vitals.probe.jobs.groups import Groups
from dask_vitals.probe.jobs.heartbeats import Heartbeats
from dask_vitals.probe.jobs.summary import summarise
from dask_vitals.probe.taps.gathers import Gathers
from dask_vitals.probe.taps.graphs import Graphs
from dask_vitals.probe.taps.submissions import Submission
from dask_vitals.recording import layout

_MOST_OPEN = 24  # Further clients and lines share one job that names no one.
_MOST_REMEMBERED = 100
_RAPID_SECONDS = 0.5
_RAPID_JOBS = 10  # From an unknown line, this many in a row make a burst.
_BURST_PAUSE_SECONDS = 2.0
_LONGEST_BURST_SECONDS = 600.0
_PENDING = frozenset(("waiting", "queued", "no-worker", "processing"))
Line = tuple[str | None, str | None]  # client, site


class Jobs(Signal):
    name, provides = "jobs", "jobs"
    period = 0.25

    def __init__(self, scheduler: Any, graphs: Graphs, gathers: Gathers, episodes: Episodes, scribe: Scribe) -> None:
        super().__init__()
        self.books: list[Book] = []
        self.ended: deque[Job] = deque(maxlen=_MOST_REMEMBERED)
        self._scheduler, self._callers, self._scribe = scheduler, episodes.callers, scribe
        self._graphs, self._gathers = graphs, gathers
        self._new_id = itertools.count(1).__next__
        self._latest: dict[Line, Book] = {}
        self._groups = Groups(scheduler)
        self._heartbeats = Heartbeats(scheduler, self._groups)
        self._downloads: deque[tuple[Any, Work]] = deque(maxlen=5000)
        self._highs: deque[tuple[float, int]] = deque(maxlen=1000)  # Each is higher than all after it.
        self._surveyed = monotonic()
        self._errors_until = time.time()
        self._filed = 0
        self._posted = self._current_as_of = 0.0

    def install(self) -> None:
        self._heartbeats.install(self.hook)
        self._graphs.on_submission = self.hook.safe(self._submitted)
        self._gathers.downloads = self._downloads

    def _submitted(self, submission: Submission) -> None:
        line: Line = submission.client, submission.site
        if line not in self._latest and len(self._latest) >= _MOST_OPEN:
            line = None, None
        book = self._latest.get(line)
        if book is None or not self._joins(book, submission):
            if not self.books:
                self._surveyed = submission.built
            rapid = book is not None and submission.started - book.last_built < _RAPID_SECONDS
            streak = book.streak + 1 if book and rapid else 0
            self._latest[line] = book = Book(self._new_id(), *line, submission, streak)
            self.books.append(book)
            self._heartbeats.wanted = True
        book.add(submission)
        self._groups.adopt(book, submission)

    def _joins(self, book: Book, submission: Submission) -> bool:
        if len(self.books) >= 2 * _MOST_OPEN:
            return True
        if submission.started - book.started > _LONGEST_BURST_SECONDS:
            return False
        if book.client is None:
            return True
        if book.single and submission.single:
            return book.computed is None or submission.started - book.ended < _BURST_PAUSE_SECONDS
        rapid = submission.started - book.last_built < _RAPID_SECONDS
        return rapid and (book.site is not None or book.streak >= _RAPID_JOBS)

    def walk(self) -> Walk:
        if not self.books:
            self._downloads.clear()
            return
        since, now = self._surveyed, monotonic()
        self._surveyed = now
        active = [book for book in self.books if book.computed is None]
        self._note_errors()
        yield from self._groups.settle(since)
        yield from self._heartbeats.take(self.books)
        for book in active:
            book.pass_time(now - max(since, book.first_built), active, self._scheduler.total_nthreads)
            book.note_cluster(len(self._scheduler.workers), self._scheduler.total_nthreads, self._local_cores())
            if self._is_done(book):
                book.finish(since, monotonic())
            yield
        yield from self._note_downloads()
        yield from self._file(now)
        self._current_as_of = now

    def _local_cores(self) -> int:
        hosts = self._scheduler.host_info
        return CPU_COUNT if len(hosts) == 1 and next(iter(hosts)) in (self._scheduler.ip, "127.0.0.1") else 0

    def _is_done(self, book: Book) -> bool:
        """Its groups tell, unless they also hold the tasks of another job."""
        if book.open_groups and (not book.shares_groups or (book.has_more_keys and book.running)):
            return False
        tasks = self._scheduler.tasks
        keys = islice(itertools.chain(*book.keys), None if book.open_groups else 16)
        return not any((task := tasks.get(key)) is not None and task.state in _PENDING for key in keys)

    def _note_errors(self) -> None:
        fresh = list(itertools.takewhile(lambda e: e.timestamp > self._errors_until, self._scheduler.erred_tasks))
        for error in fresh[:20]:
            if book := self._book_with(error.key) or self._groups.owner_by_key(error.key):
                book.failed = True
        self._errors_until = fresh[0].timestamp if fresh else self._errors_until

    def _book_with(self, key: Any, client: str | None = None) -> Book | None:
        for book in reversed(self.books):
            if (key in book.keys[0] or key in book.keys[1]) and client in (None, book.client):
                return book
        return None

    def _note_downloads(self) -> Walk:
        for _ in range(len(self._downloads)):
            key, work = download = self._downloads.popleft()
            sampled = (b for b in reversed(self.books) if b.has_more_keys and work.client in (None, b.client))
            if book := self._book_with(key, work.client) or next(sampled, None):
                if work.ended is None:
                    self._downloads.append(download)
                book.note_download(work.started, work.ended, work.nbytes or work.small_bytes, monotonic())
            yield

    def _file(self, now: float) -> Walk:
        settled = [book for book in self.books if self._is_settled(book, now)]
        for book in settled:
            self.books.remove(book)
            self._groups.release(book)
            self._end(self._record(book))
            yield
        if settled:
            self._latest = {line: book for line, book in self._latest.items() if book in self.books}
        if not self.books:
            self._heartbeats.rest()
        if settled or now - self._posted >= 1:
            self._posted, records = now, []
            for book in list(self.books):
                records.append(self._record(book))
                yield
            self._scribe.post(layout.OPEN_JOBS, OpenJobs(tuple(records), self._filed))

    def _is_settled(self, book: Book, now: float) -> bool:
        if book.computed is None or now - book.ended < _BURST_PAUSE_SECONDS:
            return False
        return not self._awaits_heartbeats(book, now)

    def _awaits_heartbeats(self, book: Book, now: float) -> bool:
        return book.unexplained_seconds > 0.02 * book.busy_seconds and now - book.ended < self._heartbeats.patience()

    def _end(self, job: Job) -> None:
        self.ended.append(job)
        self._scribe.post_job(job)
        self._filed += 1

    def _record(self, book: Book, unfinished: Outcome = Outcome.RUNNING) -> Job:
        peak = next((high for when, high in list(self._highs) if when >= book.started), 0)
        return summarise(book, monotonic(), unfinished, peak, self._callers.get(book.client or ""))

    def is_current(self, asked: float) -> bool:
        """Whether the records hold all that had happened by then."""
        ended = (book for book in self.books if book.computed is not None)
        return not self.books or (
            self._current_as_of > asked and not any(self._awaits_heartbeats(book, monotonic()) for book in ended)
        )

    def records(self) -> list[Job]:
        return [*self.ended, *map(self._record, self.books)]

    def on_tick(self, tick: Tick) -> None:
        while self._highs and self._highs[-1][1] <= tick.memory.high:
            self._highs.pop()
        self._highs.append((tick.now, tick.memory.high))

    def report(self, status: Status) -> None:
        status.values["worker_threads_busy"] = self._heartbeats.busy

    def on_close(self) -> None:
        """A script often closes its cluster a moment after its job."""
        books, since = list(self.books), self._surveyed
        for _ in itertools.chain(self._groups.settle(since), self._heartbeats.take(books)):
            pass
        self._note_errors()
        for book in books:
            if book.computed is None and self._is_done(book):
                book.finish(since, monotonic())
        for _ in self._note_downloads():
            pass
        for book in books:
            self._end(self._record(book, Outcome.INTERRUPTED))
        if books:
            self._scribe.post(layout.OPEN_JOBS, OpenJobs((), self._filed))

    @property
    def busy_share(self) -> float:
        return min(1.0, self._heartbeats.busy / max(1, self._scheduler.total_nthreads))
