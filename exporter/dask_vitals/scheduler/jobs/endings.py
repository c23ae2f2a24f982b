"""Follows each job to its end, from what the scheduler, the workers and a watched client say of it."""

from __future__ import annotations

import importlib.metadata
import pickle
import sys
from dataclasses import dataclass, field, replace
from itertools import islice
from time import monotonic
from typing import Any

from dask_vitals.common.capped import CappedDict
from dask_vitals.common.text import error_text, printable, shorten
from dask_vitals.model import GUARD, Failure, GivenUp, Job, JobEnd, Library, Outcome, Program, Raiser, Requirement
from dask_vitals.scheduler.core.asking import Questions
from dask_vitals.scheduler.core.bus import ErrorFacts, TaskErred
from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.scheduler.core.owners import owner_of
from dask_vitals.scheduler.core.requirements import unmet
from dask_vitals.scheduler.jobs.totals import JobTotals
from dask_vitals.scheduler.tables.load_errors import differing
from dask_vitals.scheduler.taps.callers import Callers
from dask_vitals.scheduler.taps.endings import Endings
from dask_vitals.scheduler.taps.submissions import Submission
from dask_vitals.scheduler.taps.task_sites import TaskSites
from dask_vitals.worker.frames import of_an_error

_SAMPLED_KEYS = 16
_MOST_CLIENTS = _MOST_WORKERS = 200
_LAST_ACT_SECONDS = 5.0  # A client that goes this soon after an error went because of it.
_ONE_KEYPRESS_SECONDS = 3.0  # Ctrl-C also ends a program's own workers, and their word may come before the client's.
_CLOSING_SECONDS = 15.0  # A program's own cluster closes within this, also if its tasks hang.


@dataclass
class ClientNotes:
    is_attended: bool | None = None
    versions: dict[str, Any] = field(default_factory=dict)
    program: Program | None = None
    cancel_site: str | None = None
    left: tuple[str, float] | None = None  # How and when.
    exit_exception: str | None = None
    died_of_its_job: bool = False
    last_raised: int | None = None  # The job whose error it got last.
    early_error: tuple[float, ErrorFacts] | None = None  # From while its graph was still being taken in.


def _text(value: Any, limit: int = 100) -> str | None:
    """Any client can log anything to our topic."""
    return shorten(value, limit) if type(value) is str else None


def _program(hello: dict[str, Any]) -> Program | None:
    script, launch, packages = _text(hello.get("script"), 60), _text(hello.get("launch"), 30), hello.get("packages")
    if not (script and launch and type(packages) is dict):
        return None
    versions = {shorten(str(name), 20): shorten(str(version), 20) for name, version in islice(packages.items(), 10)}
    return Program(script, launch, versions, hello.get("attended") is not False)


def _frames(said: Any) -> dict[str, Any] | None:
    try:
        return of_an_error([(str(file), int(line), str(function)) for file, line, function in said[:100]])
    except (TypeError, ValueError):
        return None


class JobEndings:
    def __init__(
        self,
        scheduler: Any,
        tap: Endings,
        callers: Callers,
        sites: TaskSites,
        keeps_text: bool,
    ) -> None:
        self._scheduler, self._tap, self._callers, self._sites = scheduler, tap, callers, sites
        self._keeps_text = keeps_text
        self._clients: dict[str | None, ClientNotes] = CappedDict(_MOST_CLIENTS)
        self._versions: dict[str, dict[str, Any]] = CappedDict(_MOST_WORKERS)  # One that cannot load a task leaves.

    def install(self, hook: Hook) -> None:
        self._questions = Questions(self._scheduler, hook)
        for address in islice(self._scheduler.workers, _MOST_WORKERS):
            self.worker_came(address)

    def worker_came(self, address: Any) -> None:
        if worker := self._scheduler.workers.get(address):
            self._versions[address] = worker.versions

    def of_client(self, client: str | None) -> ClientNotes:
        if (notes := self._clients.get(client)) is None:
            notes = self._clients[client] = ClientNotes()
        if client in self._callers.watched:
            notes.is_attended = self._callers.watched[client]
        if state := self._scheduler.clients.get(client):
            notes.versions = state.versions
        return notes

    def task_erred(self, erred: TaskErred, job: JobTotals | None) -> None:
        if job is None:
            notes = self.of_client(owner_of(self._scheduler, erred.task))
            if notes.early_error is None or monotonic() - notes.early_error[0] > 1:
                notes.early_error = monotonic(), erred.describe()
            return
        job.end.failed_tasks += 1
        if job.end.error is None:
            self._fail(job, erred.describe())

    def _fail(self, job: JobTotals, error: ErrorFacts) -> None:
        job.end.error = error
        self._sites.place(error.frames, job.client, job.site)  # So that the client has answered when it counts.
        self._compare_versions(job, error.worker)

    def _compare_versions(self, job: JobTotals, address: Any) -> None:
        self.worker_came(address)
        if theirs := self._versions.get(address):
            ours = self.of_client(job.client).versions
            job.end.versions |= differing(theirs.get("packages", {}), theirs, ours)

    def graph_erred(self, client: str | None) -> None:
        """Dask's event has no detail, but it is logged while the exception is handled."""
        if (error := sys.exc_info()[1]) is not None:
            error = error.__cause__ or error
            failure = Failure(
                Raiser.GRAPH,
                exception=type(error).__name__[:60],
                error_text=error_text(error) if self._keeps_text else None,
                module=_text(error.name, 80) if isinstance(error, ImportError) else None,
            )
            self.of_client(client).early_error = monotonic(), ErrorFacts(failure)

    def submitted(self, job: JobTotals, submission: Submission) -> None:
        notes = self._clients.get(submission.client)
        if job.end.error is not None:
            return
        if submission.was_refused:
            self._fail(job, ErrorFacts(Failure(Raiser.GRAPH, "MemoryError", raised_in=GUARD)))
        elif notes and notes.early_error and notes.early_error[0] >= submission.entered:
            self._fail(job, notes.early_error[1])
        elif submission.rejected:  # Without an error, Dask has found that it depends on what is gone.
            job.end.given_up, job.end.was_cancelled_under_it = GivenUp.LOST_DATA, True
        else:
            self.look_for_errors(job, submission.keys)

    def look_for_errors(self, job: JobTotals, keys: Any) -> None:
        """A task can also fail with one that it depends on, which may be another job's."""
        for key in islice(keys, _SAMPLED_KEYS):
            if job.end.error is None and (task := self._scheduler.tasks.get(key)) and task.state == "erred":
                self._fail(job, self._tap.describe_earlier(task))

    def worker_could_not_load(self, address: Any, jobs: list[JobTotals]) -> None:
        for job in jobs:
            job.end.could_not_load = True
            self._compare_versions(job, address)

    def client_left(self, client: str, how: str) -> None:
        notes = self.of_client(client)
        notes.left = notes.left or (how, monotonic())

    def client_said(self, client: str, event: dict[str, Any]) -> None:
        notes = self.of_client(client)
        if event["action"] == "hello":
            notes.program = _program(event)
        elif event["action"] == "cancelling":
            notes.cancel_site = _text(event.get("site"))
        elif event["action"] == "exiting":
            if exception := _text(event.get("exception"), 60):
                notes.exit_exception, notes.died_of_its_job = exception, event.get("ours") is True
            self.client_left(client, GivenUp.CLOSED)

    def raised_in_client(self, job: JobTotals, event: dict[str, Any]) -> None:
        end, exception = job.end, _text(event.get("exception"), 60)
        end.exception, how = exception, event.get("how")
        if how in ("interrupted", "timed out") and not job.running:
            end.unmet = self._unmet(job)
        if how == "interrupted":
            end.given_up, end.site = end.given_up or GivenUp.INTERRUPT, _text(event.get("site"))
            end.interrupted_at = monotonic()
        elif how == "cancelled":
            end.was_cancelled_under_it = True
        elif how != "timed out" and end.error is None:
            frames = _frames(event.get("frames"))
            failure = Failure(
                how if how in tuple(Raiser) else Raiser.TASK,
                exception,
                error_text=error_text(event["text"]) if self._keeps_text and event.get("text") else None,
                raised_in=frames["innermost"] if frames else None,
                module=_text(event.get("module"), 80),
            )
            self._fail(job, ErrorFacts(failure, frames))
        if end.error is not None and how == Raiser.TASK:
            self._add_the_clients_view(job, end.error, exception, event.get("known"))

    def _unmet(self, job: JobTotals) -> Requirement | None:
        waiting = islice(self._scheduler.unrunnable, _SAMPLED_KEYS)
        own = next((task for task in waiting if owner_of(self._scheduler, task) == job.client), None)
        return unmet(self._scheduler, own) if own else None

    def _add_the_clients_view(self, job: JobTotals, error: ErrorFacts, exception: str | None, known: Any) -> None:
        """``known`` is the module, distribution and version of a package that has what the worker lacked."""
        error.failure = replace(error.failure, exception=error.failure.exception or exception)
        if type(known) not in (tuple, list) or len(known) != 3 or error.failure.exception != exception:
            return
        package, distribution, version = (shorten(str(part), 40) for part in known)
        error.failure = replace(error.failure, known_to_client=package)

        def hear(answer: Any) -> None:
            if isinstance(answer, dict) and answer.get("status") == "OK" and answer["result"] != version:
                job.end.versions[package] = printable(str(answer["result"]), 30), printable(version, 30)

        if error.worker in self._scheduler.workers:
            question = {"function": pickle.dumps(importlib.metadata.version), "args": pickle.dumps((distribution,))}
            self._questions.ask(error.worker or "", "run", hear, **question)

    def was_given_up(self, job: JobTotals) -> bool:
        """Before its scheduler closed. A program that ends closes its own cluster before its client."""
        left = self.of_client(job.client).left
        return job.end.given_up is not None or (left is not None and monotonic() - left[1] < _CLOSING_SECONDS)

    def _how_given_up(self, job: JobTotals, notes: ClientNotes) -> str:
        if job.end.given_up:
            return job.end.given_up
        if job.end.lost_scattered_data:
            return GivenUp.LOST_DATA
        if job.end.was_cancelled_under_it and notes.cancel_site:
            return GivenUp.CANCEL
        if notes.exit_exception == "KeyboardInterrupt":
            return GivenUp.INTERRUPT
        if notes.left and notes.left[1] < (job.computed or monotonic()) + 1:
            return notes.left[0]
        return GivenUp.DROPPED

    def ended_its_program(self, job: Job, ended: float) -> bool:
        """A watched client says so. Of another, it is likely only where the call itself must have raised."""
        notes = self.of_client(job.client)
        if notes.is_attended is not None:
            return notes.died_of_its_job
        went_at_once = notes.left is not None and notes.left[1] - ended < _LAST_ACT_SECONDS
        return went_at_once and job.state == Outcome.FAILED and job.library not in (None, Library.FUTURES)

    def complete(self, record: Job, job: JobTotals) -> Job:
        record = replace(record, program=self.of_client(job.client).program)
        if record.state in (Outcome.RUNNING, Outcome.FINISHED):
            return record
        end, notes, failure = job.end, self.of_client(job.client), None
        if end.error is not None:
            place, steps = self._sites.place(end.error.frames, job.client, job.site), end.error.steps
            # What Dask refuses for its inputs is the step that joins them.
            steps = steps[:1] if end.error.failure.exception == "MemoryError" and not place else steps
            built = self._sites.built.of_a_task(job.client, steps, place.function if place else None)
            failure = replace(end.error.failure, place=place, built=built)
        given_up = self._how_given_up(job, notes) if record.state == Outcome.CANCELLED else None
        ending = JobEnd(
            failure=failure,
            failed_tasks=end.failed_tasks,
            given_up=given_up,
            site=notes.cancel_site if given_up == GivenUp.CANCEL else end.site,
            exception=end.exception or notes.exit_exception,
            is_attended=notes.is_attended,
            lost_a_worker=any(when < end.interrupted_at - _ONE_KEYPRESS_SECONDS for when in end.lost_unasked.values()),
            unmet=end.unmet,
            could_not_load=end.could_not_load,
            versions=dict(islice(end.versions.items(), 5)),
        )
        return replace(record, end=ending)
