"""Why a job did not finish. The last cause takes whatever the others leave, so every such job has a reason."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from dask_vitals.common.text import code, count, printable, size, span, task_name
from dask_vitals.model import (
    CUTTERS,
    GUARD,
    PICKLING_PACKAGES,
    Cause,
    Failure,
    GivenUp,
    Idle,
    Incident,
    Job,
    JobEnd,
    Kind,
    Library,
    Outcome,
    Raiser,
    Reason,
)
from dask_vitals.reader.diagnosis import fixes, memory_advice, pending, phrases
from dask_vitals.reader.diagnosis.diagnoser import Verdict, cause
from dask_vitals.reader.diagnosis.jobs import local
from dask_vitals.reader.diagnosis.task_needs import place_of
from dask_vitals.worker.owners import DASK

# What code raises when it meets objects, messages or calls of another version.
_OF_ANOTHER_VERSION = ("AttributeError", "ImportError", "ModuleNotFoundError", "TypeError", "UnpicklingError")
_LOOP = "If that line is in a loop, check that the loop ends for every input. Otherwise give each task less to do."
_CLIENT_STAGES: dict[str, tuple[str, str]] = {
    Raiser.CLIENT_BUILD: (
        "building its graph",
        "Your traceback shows the step. Check the columns, shapes and arguments of the calls that built it.",
    ),
    Raiser.CLIENT_SEND: ("pickling its graph", fixes.UNPICKLABLE),
    Raiser.CLIENT_FETCH: (
        "fetching or unpickling its result",
        "Return plain data from the task, or give the client the same packages as the workers.",
    ),
    Raiser.LOCAL: (
        "running on a scheduler inside the client, which bypassed the cluster",
        "Your traceback shows the error. To use the cluster, remove `scheduler=` from the call and from Dask's config.",
    ),
}


def _failure(job: Job, *raisers: str) -> Failure | None:
    failure = job.end.failure if job.end else None
    return failure if failure and failure.raiser in raisers else None


def _given_up(job: Job, *ways: str) -> JobEnd | None:
    return job.end if job.end and job.end.given_up in ways else None


def _raised(failure: Failure) -> str:
    return code(failure.exception) if failure.exception else "an exception"


def _task(failure: Failure) -> str:
    function = failure.place.function if failure.place else None
    if failure.built and not function:
        return f"a task of {phrases.operation(failure.built)}"
    return f"a {code(function or task_name(failure.prefix or '?'))} task" if function or failure.prefix else "a task"


def _piece(job: Job, failure: Failure) -> str:
    """A sentence after a space, if it is known."""
    files = ", ".join(map(code, failure.files))
    if not failure.index or len(failure.files) > 1:  # Dask numbers partitions anew where it joins files.
        return f" Its input is {files}." if files else ""
    number = failure.index[0] if len(failure.index) == 1 else failure.index
    return f" It was on {memory_advice.piece_of(job.library) or 'piece'} {number}{f', from {files}' if files else ''}."


def _details(job: Job, failure: Failure) -> str:
    details = f" That was {place}." if failure.place and (place := place_of(failure.place)) else ""
    if failure.error_text:
        details += f" It said: {printable(failure.error_text, 200)}."
    return (details + _piece(job, failure)).strip()


def _how_to_reproduce(job: Job, failure: Failure) -> str:
    numbers = ", ".join(map(str, failure.index))
    if job.library == Library.FUTURES:
        return "Call `future.exception()` and `future.traceback()` on a failed future, and try its input locally."
    if len(failure.files) > 1:
        return (
            'Mend the code or that input. To debug it, read each of those files alone, with `scheduler="synchronous"`.'
        )
    if job.library == Library.DATAFRAME and numbers:
        piece = f"`.partitions[{numbers}]` of that step"
    elif job.library == Library.ARRAY and numbers:
        piece = f"`.blocks[{numbers}]` of that step"
    else:
        piece = "that piece"
    return f'Mend the code or that input. To debug it, compute {piece} with `scheduler="synchronous"`.'


@cause(Cause.VERSION_MISMATCH, "Give the client, the scheduler and every worker the same versions.")
def _version_mismatch(job: Job) -> Verdict | None:
    """The client has the name that a worker lacked, or workers could not load or run Dask's own code."""
    if (end := job.end) is None:
        return None
    failure, suspects = _failure(job, Raiser.TASK), list[str]()
    if failure and failure.known_to_client:
        suspects = [failure.known_to_client]
    elif failure and failure.exception in _OF_ANOTHER_VERSION and not (failure.place and failure.place.function):
        suspects = list(PICKLING_PACKAGES) if failure.raised_in == DASK else [failure.raised_in or ""]
    elif end.could_not_load and not failure:
        suspects = list(PICKLING_PACKAGES)
    if not (named := sorted((name for name in suspects if name in end.versions), key=lambda name: name == "python")):
        return None
    what = f"{_task(failure)} raised {_raised(failure)}" if failure else "workers could not load its tasks"
    differences = [
        f"Workers have {printable(name)} {printable(theirs)}, and the client has {printable(ours)}."
        for name in named
        for theirs, ours, *_ in [end.versions[name]]
    ]
    evidence = " ".join([*differences, _details(job, failure) if failure else ""])
    advice = (
        f"Install {code(f'{named[0]}=={end.versions[named[0]][1]}')} on the workers, or their version on the client."
    )
    return Verdict(f"{what}, because the workers' {printable(named[0])} differs", evidence, advice)


@cause(
    Cause.KILLED_WORKER, "`dask-vitals explain` says why the workers died. Run that task's input in your own process."
)
def _killed_worker(job: Job) -> Verdict | None:
    """Dask gave a task up after its workers had died under it."""
    if not (failure := _failure(job, Raiser.SCHEDULER)) or failure.exception != "KilledWorker":
        return None
    headline = f"{count(failure.deaths, 'worker')} died under {_task(failure)}, so Dask raised `KilledWorker`"
    return Verdict(headline, _details(job, failure))


@cause(Cause.INPUT_TOO_LARGE, "Make the pieces smaller, or reduce them before they are joined.")
def _input_too_large(job: Job) -> Verdict | None:
    """Dask refused a task whose inputs together exceed its worker's limit."""
    if not (failure := _failure(job, Raiser.SCHEDULER)) or failure.exception != "MemoryError":
        return None
    headline = (
        f"{_task(failure)} needs {size(failure.input_bytes)} of input, and workers have {size(failure.worker_limit)}"
    )
    evidence = f"Dask refused to run it, and raised `MemoryError`.{_piece(job, failure)}"
    # It holds its inputs and its result at once.
    times = fixes.times_fewer(2 * failure.input_bytes, memory_advice.PAUSE_SHARE * failure.worker_limit / 2)
    if not failure.index and (failure.built is None or failure.built.call in ("compute", "persist")):
        advice = "It joins the whole result in one worker. Reduce it first, or write it with `to_zarr` or `to_parquet`."
    elif job.library in (Library.ARRAY, Library.XARRAY):
        advice = (
            f"Make that chunk {times} times smaller. If one axis must be whole, cut the others in the same call, "
            'with `"auto"` or a size.'
        )
        if failure.built and failure.built.call in CUTTERS:
            advice += " If none must be, as for a `mean`, a `sum` or a `max`, remove that call."
    else:
        advice = (
            f"Make that {memory_advice.piece_of(job.library) or 'input'} {times} times smaller, where it is joined."
        )
    return Verdict(headline, evidence, advice)


@cause(Cause.UNMET_REQUIREMENT, "Start a worker that fits, or raise `distributed.scheduler.no-workers-timeout`.")
def _no_worker(job: Job) -> Verdict | None:
    """Dask or the client gave up waiting for a worker that could run a task."""
    if job.end and job.end.unmet and job.end.given_up and not job.end.failure:
        advice = "Start a worker that fits, or correct `resources=` or `workers=` in the call."
        return Verdict(f"its tasks cannot run without {pending.wanted(job.end.unmet)}", "Its client gave up.", advice)
    if not (failure := _failure(job, Raiser.SCHEDULER)) or "WorkerError" not in (failure.exception or ""):
        return None
    return Verdict(f"no worker could run {_task(failure)}", f"Dask gave up waiting, and raised {_raised(failure)}.")


@cause(
    Cause.SHUFFLE_FAILED,
    "Check that the workers' `local_directory` has room, and that every partition has the columns and types of its "
    '`meta`. `shuffle_method="tasks"` or `method="tasks"` avoids P2P.',
)
def _shuffle_failed(job: Job) -> Verdict | None:
    """Dask's P2P code raised."""
    if not (failure := _failure(job, Raiser.TASK)) or not failure.is_in_shuffle:
        return None
    return Verdict(f"a P2P shuffle failed with {_raised(failure)}, in {_task(failure)}", _details(job, failure))


@cause(Cause.TASK_ERROR, "Mend the code or its input.")
def _task_error(job: Job) -> Verdict | None:
    """A task raised, and had no retries left."""
    if not (failure := _failure(job, Raiser.TASK)):
        return None
    evidence, advice = _details(job, failure), _how_to_reproduce(job, failure)
    if failure.module:
        evidence = f"The worker lacks the module {code(failure.module, 80)}. {evidence}"
        advice = f"Install {code(failure.module, 80)} on every worker, or send it with `client.upload_file`."
    elif failure.exception == "BrokenProcessPool":
        advice = f"{fixes.MAIN_GUARD} If it is there already, a process crashed or ran out of memory."
        return Verdict("a process of its pool died", "Python raised `BrokenProcessPool`.", advice)
    elif failure.exception in ("MemoryError", "ArrayMemoryError", "_ArrayMemoryError"):
        advice = "It asked for more memory than its machine has. Make its piece smaller, or check the shapes there."
    return Verdict(f"{_task(failure)} raised {_raised(failure)}", evidence, advice)


@cause(
    Cause.GRAPH_REJECTED, "Your traceback shows what is wrong. Give the scheduler the client's packages and versions."
)
def _graph_rejected(job: Job) -> Verdict | None:
    """The scheduler raised while it took the graph in, or the guard refused it."""
    if not (failure := _failure(job, Raiser.GRAPH)):
        return None
    if failure.raised_in == GUARD:
        return Verdict("the guard refused its graph", "", "The `MemoryError` that the call raised gives the ways out.")
    advice = f"Install {code(failure.module, 80)} on the scheduler too." if failure.module else ""
    return Verdict(f"the scheduler raised {_raised(failure)} as it took the graph in", _details(job, failure), advice)


@cause(Cause.CLIENT_ERROR, "Your traceback shows the error.")
def _client_error(job: Job) -> Verdict | None:
    """The call raised in a watched client, though no task did."""
    if not (failure := _failure(job, *_CLIENT_STAGES)):
        return None
    doing, advice = _CLIENT_STAGES[Raiser.CLIENT_SEND if failure.exception == "TokenizationError" else failure.raiser]
    if failure.module:
        advice = f"Install {code(failure.module, 80)} in the client."
    elif failure.exception == "MemoryError":
        advice = "The error's own text gives the ways out. Keep large data on the workers."
    return Verdict(f"the call raised {_raised(failure)} while {doing}", _details(job, failure), advice)


@cause(
    Cause.LOST_DATA,
    "Keep the futures and persisted collections that a graph depends on, and use them only with the client that made "
    "them. Dask cannot compute scattered data again, so load that in a task, or scatter it with `broadcast=True`.",
)
def _lost_data(job: Job) -> Verdict | None:
    """It depends on scattered data that went with a worker, or on a future that is gone."""
    if not _given_up(job, GivenUp.LOST_DATA):
        return None
    return Verdict(
        "Dask cancelled it, because data that it depends on is gone",
        "It was released, or was scattered to a worker that left.",
    )


@cause(Cause.CLIENT_LEFT, "Wait for the futures before the program ends, or pass them to `fire_and_forget`.")
def _client_left(job: Job) -> Verdict | None:
    """Its client closed or vanished while it had work."""
    if not (end := _given_up(job, GivenUp.CLOSED, GivenUp.VANISHED)):
        return None
    left = count(job.tasks - job.finished_tasks, "task") if job.tasks > job.finished_tasks else "its work"
    if end.exception:
        headline = f"its program ended with {code(end.exception)}, and left {left} unfinished"
        return Verdict(headline, "Dask drops the work of a client that goes.", "Mend that error in the program.")
    if end.given_up == GivenUp.CLOSED:
        return Verdict(f"its client closed with {left} unfinished", "Dask drops the work of a client that closes.")
    return Verdict(
        f"its client vanished with {left} unfinished",
        "It did not close, so its process was killed or ended abruptly, or lost its connection.",
        "Look for a kill or a time limit on the client's machine, and wait for the futures before the program ends.",
    )


def _where_it_stood(job: Job) -> tuple[str, str]:
    """The evidence and the advice for a job whose user lost patience."""
    line = next((line for line in job.lines[:1] if line.seconds > job.threads * job.compute_seconds / 3), None)
    if job.idle.get(Idle.PAUSED, 0.0) > job.threads * job.compute_seconds / 2:
        return "Its workers were paused for lack of memory.", "Make it hold less, or raise their `memory_limit`."
    if line is None:
        return "", "If it was too slow, `dask-vitals jobs` shows where the time went."
    if line.blocked < line.seconds / 2:
        return f"Its tasks had run for {span(line.seconds)} at {code(line.site, 100)}.", _LOOP
    advice = "Check what that line waits for. If it is a lock, take that in a `with`, which always releases it."
    if not job.scheduler:
        advice += " If it is other tasks, wait inside `with worker_client():`, which frees the thread for them."
    return f"Its tasks had waited for {span(line.blocked)} at {code(line.site, 100)}.", advice


@cause(Cause.CANCELLED, "If that was not meant, keep the futures until you have their results.")
def _cancelled(job: Job) -> Verdict | None:
    """Its client cancelled it, was interrupted, or dropped its futures."""
    if not (end := _given_up(job, GivenUp.CANCEL, GivenUp.INTERRUPT, GivenUp.DROPPED)):
        return None
    at = f" at {code(end.site, 100)}" if end.site else ""
    if end.given_up == GivenUp.INTERRUPT:
        return Verdict(f"it was interrupted with Ctrl-C{at}", *_where_it_stood(job), facts={"task_site": end.site})
    if end.given_up == GivenUp.CANCEL and "Cancelled" in (end.exception or ""):
        return Verdict(
            f"a `cancel`{at} took results that the client then waited for",
            f"That wait raised {code(end.exception or '')}. A cancel also strikes the tasks that depend on those "
            "results, and a new request for the same keys.",
            "To free results, drop their futures or call `release()`, and do not cancel them.",
            facts={"task_site": end.site},
        )
    if end.given_up == GivenUp.CANCEL:
        advice = "If that was meant, there is nothing to do."
        return Verdict(f"its client called `cancel`{at}", "", advice, facts={"task_site": end.site})
    after = f" Its wait had ended with {code(end.exception)}." if end.exception else ""
    return Verdict("its client dropped its futures", f"Dask cancels work that no future refers to.{after}")


@cause(Cause.SCHEDULER_ENDED, "`dask-vitals explain` says how the scheduler ended. Wait for a job before closing it.")
def _scheduler_ended(job: Job) -> Verdict | None:
    """The scheduler stopped or died under it, or was no longer watched."""
    if job.state != Outcome.INTERRUPTED:
        return None
    if job.scheduler:
        advice = "Look for a time limit, a signal or a crash in a library."
        return Verdict("its process ended while it ran", "Its memory was not seen to run out.", advice)
    return Verdict("its scheduler ended, or was no longer watched, while it ran", "")


@cause(Cause.UNKNOWN, "Read the client's traceback and the workers' logs.")
def _unknown(job: Job) -> Verdict:
    failure = job.end.failure if job.end else None
    return Verdict(f"it failed with {_raised(failure)}" if failure else "why it ended was not recorded", "")


CAUSES = (
    _version_mismatch,
    _killed_worker,
    _input_too_large,
    _no_worker,
    _shuffle_failed,
    _task_error,
    _graph_rejected,
    _client_error,
    _lost_data,
    _client_left,
    _cancelled,
    local.out_of_memory,
    _scheduler_ended,
    _unknown,
)


def _progress(job: Job) -> str:
    if not job.tasks:
        return "No task had run."
    failed = job.end.failed_tasks if job.end else 0
    finished = max(0, min(job.finished_tasks, job.tasks - failed))  # Some ran twice if workers died.
    more = f", and {failed:,} failed" if failed else ""
    return f"After {span(job.duration)}, {finished:,} of its {count(job.tasks, 'task')} had finished{more}."


def reason_of(job: Job, struck: Sequence[Incident] = ()) -> Reason | None:
    """``struck`` are the incidents that name this job."""
    if job.state in (Outcome.RUNNING, Outcome.FINISHED):
        return None
    killer = next((i for i in reversed(struck) if i.kind == Kind.WORKER_LOSS and i.built_at), None)
    if killer and job.end and (failed := job.end.failure) and failed.exception == "KilledWorker":
        job = replace(job, end=replace(job.end, failure=replace(failed, prefix=None)))  # The incident names it better.
    record, verdict = next((record, verdict) for record in CAUSES if (verdict := record.test(job)))
    failure = job.end.failure if job.end else None
    task_site = verdict.facts.get("task_site") or (failure.place.site if failure and failure.place else None)
    evidence, advice = f"{verdict.evidence.strip()} {_progress(job)}".strip(), verdict.advice or record.advice
    built_at = failure.built.site if failure and failure.built else verdict.facts.get("built_at")
    troubles = [i for i in reversed(struck) if i.kind in (Kind.WORKER_LOSS, Kind.STUCK)]
    if incident := min(troubles, key=lambda i: i.cause == Cause.UNKNOWN, default=None):
        evidence += f" An incident struck it: {incident.headline}."
        if record.cause in (Cause.KILLED_WORKER, Cause.CANCELLED, Cause.CLIENT_LEFT, Cause.SCHEDULER_ENDED):
            advice, task_site = incident.advice, task_site or incident.task_site
            built_at = incident.built_at or built_at
    exception = failure.exception if failure else job.end.exception if job.end else None
    evidence += phrases.called_from(job.site)
    return Reason(record.cause, verdict.headline, evidence, advice, exception, job.site, task_site, built_at)
