"""Notices a run in which every task fails, from the first one on."""

from __future__ import annotations

from dataclasses import replace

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
_PATIENCE_SECONDS = 10.0  # Failures are quick, and the first success may be slow.


class FailingRuns(Signal):
    name, provides = "failures", "runs in which every task fails"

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
        self._first_error: float | None = None
        self._record: Failures | None = None

    def on_beat(self, now: float) -> None:
        seen = self._finished.calls, self._uploads.failed_tasks
        if seen != self._seen or self._tasks.computing:
            self._seen, self._last_busy = seen, now
        errors, over = seen[1] - self._errors_before, now - self._last_busy > _REST_SECONDS
        if errors and self._first_error is None:
            self._first_error = now
        all_failed = errors >= _LEAST_FAILURES and seen[0] == self._finished_before
        if (
            self._first_error is not None
            and all_failed
            and (over or self._is_hopeless(errors, now - self._first_error))
        ):
            self._report(errors, self._last_busy - self._first_error, self._first_error, ongoing=not over)
        elif self._record and self._record.ongoing:
            self._record = replace(self._record, ongoing=False)
            self._episodes.put(self._record)
        if over:
            self._begin()

    def _is_hopeless(self, errors: int, waited: float) -> bool:
        """A few quick failures among many slow tasks say nothing about the rest."""
        states = self._tasks.states
        return waited > _PATIENCE_SECONDS and errors >= min(states["processing"] + states["queued"], _ENOUGH_FAILURES)

    def _report(self, errors: int, duration: float, first: float, ongoing: bool) -> None:
        before = self._record
        if before is None or (before.tasks, before.ongoing) != (errors, ongoing):
            prefix, client = self._uploads.last_error
            self._record = Failures(
                id=before.id if before else self._episodes.new_id(),
                started=before.started if before else wall_time(first),
                duration=round(duration, 3),
                ongoing=ongoing,
                tasks=errors,
                mean_error_bytes=(self._uploads.error_bytes - self._bytes_before) // errors,
                prefix=brief(prefix, 80),
                client=brief(client),
            )
            self._episodes.put(self._record)
