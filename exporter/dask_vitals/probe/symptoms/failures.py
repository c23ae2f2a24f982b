"""Notices runs in which tasks fail: some of them, or every one from the first on."""

from __future__ import annotations

from dask_vitals.model import Failures
from dask_vitals.probe.core.episodes import Episodes
from dask_vitals.probe.core.ledger import brief, wall_time
from dask_vitals.probe.core.signal import Signal
from dask_vitals.probe.tables.tasks import Tasks
from dask_vitals.probe.taps.handlers import Handlers
from dask_vitals.probe.taps.uploads import Uploads

_LEAST_FAILURES = 5
_ENOUGH_FAILURES = 100
_REST_SECONDS = 1.0  # This long without work separates two runs.
_CALM_SECONDS = 60.0
_PATIENCE_SECONDS = 10.0  # Failures are quick, and the first success may be slow.


class FailingRuns(Signal):
    name, provides = "failures", "runs in which tasks fail"

    def __init__(self, episodes: Episodes, handlers: Handlers, uploads: Uploads, tasks: Tasks) -> None:
        super().__init__()
        self._episodes, self._handlers, self._uploads, self._tasks = episodes, handlers, uploads, tasks
        self._finished = handlers.timers["task-finished"]
        self._seen = (0, 0)
        self._last_busy = 0.0
        self._begin()

    def install(self) -> None:
        if not self._handlers.hook.active:
            raise LookupError("finished tasks are not being counted")

    def _begin(self) -> None:
        self._finished_before, self._errors_before = self._finished.calls, self._uploads.failed_tasks
        self._bytes_before = self._uploads.error_bytes
        self._uploads.failures.clear()
        self._last_error = 0.0
        self._first_error: float | None = None
        self._record: Failures | None = None

    def on_beat(self, now: float) -> None:
        seen = self._finished.calls, self._uploads.failed_tasks
        if seen[1] != self._seen[1]:
            self._last_error = now
        if seen != self._seen or self._tasks.computing:
            self._seen, self._last_busy = seen, now
        errors, over = seen[1] - self._errors_before, now - self._last_busy > _REST_SECONDS
        if errors and self._first_error is None:
            self._first_error = now
        finished = seen[0] - self._finished_before
        # On a cluster that never rests, a time without errors ends the episode.
        calm = bool(errors and finished) and now - self._last_error > _CALM_SECONDS
        if self._first_error is not None:
            all_failed = errors >= _LEAST_FAILURES and (over or self._is_hopeless(errors, now - self._first_error))
            if finished or all_failed:
                self._report(errors, finished, self._first_error, ongoing=not (over or calm))
        if over or calm:
            self._begin()
            self._finished_before -= calm and not over  # The run goes on, and has had its successes.

    def _is_hopeless(self, errors: int, waited: float) -> bool:
        """A few quick failures among many slow tasks say nothing about the rest."""
        states = self._tasks.states
        return waited > _PATIENCE_SECONDS and errors >= min(states["processing"] + states["queued"], _ENOUGH_FAILURES)

    def _report(self, errors: int, finished: int, first: float, ongoing: bool) -> None:
        before = self._record
        if before is None or (before.tasks, bool(before.finished), before.ongoing) != (errors, bool(finished), ongoing):
            commonest = self._uploads.failures.most_common(1)
            prefix, client, exception = commonest[0][0] if commonest else (None, None, None)
            self._record = Failures(
                id=before.id if before else self._episodes.new_id(),
                started=before.started if before else wall_time(first),
                duration=round(self._last_error - first, 3),
                ongoing=ongoing,
                tasks=errors,
                mean_error_bytes=(self._uploads.error_bytes - self._bytes_before) // errors,
                prefix=brief(prefix, 80),
                client=brief(client),
                finished=finished,
                exception=exception,
            )
            self._episodes.put(self._record)
