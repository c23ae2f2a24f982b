"""Notices tasks that fail, and counts them against the tasks of the same client that finish."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from dask_vitals.common.text import shorten
from dask_vitals.model import Failures, JobFacts, TaskPlace
from dask_vitals.scheduler.core.bus import Bus, TaskFailed
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.ledger import brief, wall_time
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.jobs import Jobs
from dask_vitals.scheduler.tables.tasks import Tasks
from dask_vitals.scheduler.taps.handlers import Handlers
from dask_vitals.scheduler.taps.task_sites import TaskSites
from dask_vitals.worker.frames import in_traceback

_LEAST_FAILURES = 5
_ENOUGH_FAILURES = 100
_REST_SECONDS = 1.0  # This long without work separates two runs.
_CALM_SECONDS = 60.0
_PATIENCE_SECONDS = 10.0  # Failures are quick, and the first success may be slow.
_MOST_CLIENTS, _MOST_SORTS = 8, 50
_NAMED_WORKERS = 3
_TRACEBACK_CHARACTERS = 20_000


@dataclass
class _Example:
    """The first failure of its sort."""

    frames: dict[str, Any]
    module: str | None
    workers: dict[str, None] = field(default_factory=dict)  # On which that module is missing.


@dataclass
class _Streak:
    first: float
    last: float
    busy: float  # When its client last had work.
    tasks: int = 0
    nbytes: int = 0
    sorts: Counter[tuple[str, str | None]] = field(default_factory=Counter)  # By prefix and exception.
    examples: dict[tuple[str, str | None], _Example] = field(default_factory=dict)
    finished: dict[int | None, float] = field(default_factory=dict)  # By job, or under None in the whole cluster.
    job: JobFacts | None = None
    record: Failures | None = None


class FailingRuns(Signal):
    name, provides = "failures", "runs in which tasks fail"

    def __init__(
        self, episodes: Episodes, handlers: Handlers, tasks: Tasks, jobs: Jobs, sites: TaskSites, bus: Bus
    ) -> None:
        super().__init__()
        self._sites = sites
        self._episodes, self._handlers, self._tasks, self._jobs = episodes, handlers, tasks, jobs
        self._finishes = handlers.timers["task-finished"]
        self._streaks: dict[str | None, _Streak] = {}
        self._seen = self._finished_at_rest = 0
        self._last_busy = 0.0
        bus.listen(TaskFailed, self.hook.safe(self._failed))

    def install(self) -> None:
        if not self._handlers.hook.active:
            raise LookupError("finished tasks are not being counted")

    def _failed(self, failure: TaskFailed) -> None:
        now = self._last_busy = monotonic()
        client = failure.client if failure.client in self._streaks or len(self._streaks) < _MOST_CLIENTS else None
        streak = self._streaks.get(client) or self._streaks.setdefault(client, _Streak(now, now, now))
        streak.last = streak.busy = now
        if not streak.tasks:
            streak.job = self._jobs.only_one_of(client)
        streak.tasks, streak.nbytes = streak.tasks + 1, streak.nbytes + failure.nbytes
        if (sort := (failure.prefix, failure.exception)) in streak.sorts or len(streak.sorts) < _MOST_SORTS:
            streak.sorts[sort] += 1
            if (example := streak.examples.get(sort)) is None:
                frames = in_traceback(failure.traceback[-_TRACEBACK_CHARACTERS:])
                example = streak.examples[sort] = _Example(frames, failure.module)
                self._place(client, streak, example)  # So that the client has answered by the time that it counts.
            if example.module and failure.module == example.module and len(example.workers) < _NAMED_WORKERS:
                example.workers[shorten(str(failure.worker), 80)] = None

    def _place(self, client: str | None, streak: _Streak, example: _Example) -> TaskPlace | None:
        return self._sites.place(example.frames, client, streak.job.site if streak.job else None)

    def on_beat(self, now: float) -> None:
        if self._finishes.calls != self._seen or self._tasks.computing:
            self._seen, self._last_busy = self._finishes.calls, now
        for client, streak in list(self._streaks.items()):
            finished = self._count_finished(client, streak, now)
            # A client that never rests has its episode ended by a time without errors.
            over = now - streak.busy > _REST_SECONDS or (finished > 0 and now - streak.last > _CALM_SECONDS)
            over = over and not self._sites.awaits(client)
            is_clear = over or finished * 10 > streak.tasks or self._is_hopeless(streak, now)
            if is_clear and (finished or streak.tasks >= _LEAST_FAILURES):
                self._report(client, streak, finished, ongoing=not over)
            if over:
                del self._streaks[client]
        if now - self._last_busy > _REST_SECONDS:
            self._finished_at_rest = self._seen

    def _count_finished(self, client: str | None, streak: _Streak, now: float) -> int:
        """Where its jobs are not known, every success in the cluster counts."""
        own = [job for job in self._jobs.jobs if job.client == client] if client and self._jobs.hook.active else []
        for job in own:
            if job.failed and (job.computed is None or job.ended > streak.first - _REST_SECONDS):
                streak.finished[job.id] = job.finished_tasks
            if job.computed is None:
                streak.busy = now
        if not streak.finished.keys() - {None}:
            streak.finished[None], streak.busy = self._seen - self._finished_at_rest, self._last_busy
        return round(sum(streak.finished.values()))

    def _is_hopeless(self, streak: _Streak, now: float) -> bool:
        """A few quick failures among many slow tasks say nothing about the rest."""
        pending = self._tasks.states["processing"] + self._tasks.states["queued"]
        return now - streak.first > _PATIENCE_SECONDS and streak.tasks >= min(pending, _ENOUGH_FAILURES)

    def _report(self, client: str | None, streak: _Streak, finished: int, ongoing: bool) -> None:
        before = streak.record
        if before and (before.tasks, before.ongoing) == (streak.tasks, ongoing) and finished <= 2 * before.finished:
            return
        prefix, exception = streak.sorts.most_common(1)[0][0]
        example = streak.examples[prefix, exception]
        streak.record = Failures(
            id=before.id if before else self._episodes.new_id(),
            started=before.started if before else wall_time(streak.first),
            duration=round(streak.last - streak.first, 3),
            ongoing=ongoing,
            tasks=streak.tasks,
            mean_error_bytes=streak.nbytes // streak.tasks,
            prefix=brief(prefix, 80),
            client=brief(client),
            finished=finished,
            exception=exception,
            job=streak.job,
            place=self._place(client, streak, example),
            module=example.module,
            workers=tuple(example.workers),
        )
        self._episodes.put(streak.record)
