"""Work that fails."""

from __future__ import annotations

from dask_vitals.diagnosis import phrases
from dask_vitals.diagnosis.diagnoser import Alert, Diagnoser
from dask_vitals.model import (
    Cause,
    Failures,
    Incident,
    KiB,
    Kind,
    Rejection,
    Run,
    Severity,
    Stage,
)
from dask_vitals.text import clock, code, count

_LARGE_EXCEPTION = 256 * KiB

ADVICE = {
    Cause.ALL_TASKS: (
        'Run a small piece with `.compute(scheduler="synchronous")` to get a plain traceback. If that works, '
        "compare the workers' packages and files with yours."
    ),
    Cause.SOME_TASKS: "`future.exception()` and `future.traceback()` of a failed one say why.",
    Cause.GRAPH_REJECTED: (
        "The client got the traceback. Give the scheduler the same packages and versions as the client."
    ),
}


def diagnose_rejection(run: Run, rejection: Rejection) -> list[Incident]:
    unloadable, advice = rejection.step == Stage.DESERIALIZE, ADVICE[Cause.GRAPH_REJECTED]
    why = code(rejection.exception)
    if rejection.module:
        why += f" for {code(rejection.module, 80)}"
        advice = (
            "The scheduler unpickles every graph, so install that module there too, and not only on the workers. "
            "For a single file, `client.upload_file` does both."
        )
    elif not unloadable:
        advice = "The client got the traceback, which shows what is wrong with the graph."
    evidence = phrases.sentence(
        f"{phrases.client(rejection.client)} sent {count(rejection.graphs, 'graph')} from {clock(rejection.started)}, "
        f"which failed while the scheduler was {phrases.STEPS.get(rejection.step, 'building')} them. "
        "No task of theirs ran"
    )
    incident = Incident(
        kind=Kind.TASK_FAILURE,
        cause=Cause.GRAPH_REJECTED,
        cluster=run.cluster,
        started=rejection.started,
        duration_seconds=rejection.duration,
        headline=f"the scheduler cannot {'load' if unloadable else 'build'} a client's graphs: {why}",
        evidence=evidence + phrases.called_from(rejection.site),
        advice=advice,
        severity=Severity.WARNING if unloadable or rejection.module else Severity.INFO,
        key=str(rejection.id),
        ongoing=rejection.ongoing,
        settled=not rejection.ongoing,
        client=rejection.client,
        site=rejection.site,
        subject=rejection.module,
    )
    return [incident]


def diagnose(run: Run, failures: Failures) -> list[Incident]:
    if failures.mean_error_bytes >= _LARGE_EXCEPTION:
        return []  # Those are told as a spike or a leak.
    cause = Cause.SOME_TASKS if failures.finished else Cause.ALL_TASKS
    evidence = f"{count(failures.tasks, 'task')} failed from {clock(failures.started)}, and "
    evidence += "others finished." if failures.finished else "none finished."
    raised = f" with {code(failures.exception)}" if failures.exception else ""
    if failures.prefix:
        evidence += (
            f" The commonest failure was of {code(failures.prefix)}{raised}, from {phrases.client(failures.client)}."
        )
    incident = Incident(
        kind=Kind.TASK_FAILURE,
        cause=cause,
        cluster=run.cluster,
        started=failures.started,
        duration_seconds=failures.duration,
        headline=f"{count(failures.tasks, 'task')} failed{raised}"
        if failures.finished
        else "every task is failing, from the first one on",
        evidence=evidence,
        advice=ADVICE[cause],
        severity=Severity.INFO if failures.finished else Severity.WARNING,
        key=str(failures.id),
        ongoing=failures.ongoing,
        client=failures.client,
        tasks=failures.tasks,
    )
    return [incident]


DIAGNOSER = Diagnoser(
    Kind.TASK_FAILURE,
    ADVICE,
    (
        Alert("DaskTasksAllFailing", "Every task of a run fails.", "workers"),
        Alert("DaskGraphRejected", "The scheduler cannot load a graph.", "workers", (Cause.GRAPH_REJECTED,)),
    ),
    "It is sent if every task fails, or if the scheduler cannot load a graph. Partial failures are not.",
    {Failures: diagnose, Rejection: diagnose_rejection},
)
