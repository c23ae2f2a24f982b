"""Work that fails."""

from __future__ import annotations

from dask_vitals.common.text import clock, code, count
from dask_vitals.model import Cause, Failures, Incident, Kind, Library, Rejection, Run, Stage
from dask_vitals.reader.diagnosis import phrases
from dask_vitals.reader.diagnosis.diagnoser import Alert, Diagnoser, Verdict, cause, unless
from dask_vitals.reader.diagnosis.task_needs import place_of

_FAILURES_FOR_EACH_SUCCESS = 50


def _evidence(failures: Failures) -> str:
    finished = f"{failures.finished:,}" if failures.finished else "none"
    evidence = f"Starting at {clock(failures.started)}, {count(failures.tasks, 'task')} failed and {finished} finished."
    if failures.prefix:
        raised = f"raised {code(failures.exception)}" if failures.exception else "failed"
        evidence += f" Most often, a {code(failures.prefix)} task {raised}."
    if failures.place and (place := place_of(failures.place)):
        evidence += f" That was {place}."
    if failures.module:
        workers = ", ".join(code(worker, 80) for worker in failures.workers)
        evidence += f" The module {code(failures.module, 80)} is missing, at least on {workers}."
    return evidence + phrases.came_from(failures.client, failures.job.site if failures.job else None)


def _advice(failures: Failures) -> str:
    return f"Install {code(failures.module, 80)} on every worker." if failures.module else ""


@cause(
    Cause.ALL_TASKS,
    'Run a small piece with `.compute(scheduler="synchronous")` to get a plain traceback. If that works, '
    "compare the workers' packages and files with yours.",
)
def _all_fail(run: Run, failures: Failures) -> Verdict | None:
    """At least 50 of a client's tasks failed for each one of its own that finished."""
    if failures.finished * _FAILURES_FOR_EACH_SUCCESS > failures.tasks:
        return None
    headline = "nearly every task is failing" if failures.finished else "every task is failing, from the first one on"
    is_seen = failures.job is not None and failures.job.is_attended
    minor = unless(not is_seen, "It was a quick call in a notebook or a terminal, where its error shows.")
    return Verdict(headline, _evidence(failures), _advice(failures), minor)


@cause(Cause.SOME_TASKS, "The call raised that error, and `dask-vitals jobs` says in which piece of the input.")
def _some_fail(run: Run, failures: Failures) -> Verdict | None:
    """Some of a client's tasks failed, and others finished."""
    if not failures.finished:
        return None
    raised = f" with {code(failures.exception)}" if failures.exception else ""
    minor = "Other tasks of that work finished, and its client gets the errors."
    advice = _advice(failures)
    if not advice and failures.job and failures.job.library == Library.FUTURES:
        advice = "Call `future.exception()` and `future.traceback()` on a failed one to see why."
    return Verdict(f"{count(failures.tasks, 'task')} failed{raised}", _evidence(failures), advice, minor)


@cause(
    Cause.GRAPH_REJECTED,
    "The client got the traceback. Give the scheduler the same packages and versions as the client.",
    Alert("DaskGraphRejected", "The scheduler cannot load a graph.", "workers"),
)
def _rejected(run: Run, rejection: Rejection) -> Verdict | None:
    """A graph raised an exception inside the scheduler, before any of its tasks ran."""
    unloadable, why, advice = rejection.step == Stage.DESERIALIZE, code(rejection.exception), ""
    if rejection.module:
        why += f" for {code(rejection.module, 80)}"
        advice = (
            "The scheduler unpickles every graph, so install that module there too, and not only on the workers. "
            "For a single file, `client.upload_file` does both."
        )
    elif not unloadable:
        advice = "The client got the traceback, which shows what is wrong with the graph."
    evidence = (
        f"Starting at {clock(rejection.started)}, {phrases.client(rejection.client)} sent "
        f"{count(rejection.graphs, 'graph')}. The scheduler failed while it was "
        f"{phrases.STEPS.get(rejection.step, 'building')} {'it' if rejection.graphs == 1 else 'them'}, so no task ran."
    )
    return Verdict(
        f"the scheduler cannot {'load' if unloadable else 'build'} a client's graphs: {why}",
        evidence + phrases.called_from(rejection.site),
        advice,
        unless(unloadable or rejection.module, "The fault is in the graph itself, and its client got the traceback."),
    )


def diagnose_rejection(run: Run, rejection: Rejection) -> list[Incident]:
    facts = {"client": rejection.client, "site": rejection.site, "subject": rejection.module}
    return DIAGNOSER.diagnose(run, rejection, settled=not rejection.ongoing, **facts)


def diagnose(run: Run, failures: Failures) -> list[Incident]:
    sites = {"site": failures.job and failures.job.site, "task_site": failures.place and failures.place.site}
    return DIAGNOSER.diagnose(run, failures, client=failures.client, tasks=failures.tasks, **sites)


DIAGNOSER = Diagnoser(
    Kind.TASK_FAILURE,
    causes=(_all_fail, _some_fail, _rejected),
    episodes={Rejection: diagnose_rejection, Failures: diagnose},
    alerts=(Alert("DaskTasksAllFailing", "Every task of a run fails.", "workers"),),
    sent="All or nearly all of a client's tasks fail, or the scheduler cannot load its graph.",
)
