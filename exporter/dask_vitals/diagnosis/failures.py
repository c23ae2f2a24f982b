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
    Run,
    Severity,
)
from dask_vitals.text import clock, code, count

_LARGE_EXCEPTION = 256 * KiB

ADVICE = {
    Cause.ALL_TASKS: (
        'Run a small piece with `.compute(scheduler="synchronous")` to get a plain traceback. If that works, '
        "compare the workers' packages and files with yours."
    )
}


def diagnose(run: Run, failures: Failures) -> list[Incident]:
    if failures.mean_error_bytes >= _LARGE_EXCEPTION:
        return []  # Those are told as a spike or a leak.
    last = f" The last was {code(failures.prefix)}, from {phrases.client(failures.client)}." if failures.prefix else ""
    incident = Incident(
        kind=Kind.TASK_FAILURE,
        cause=Cause.ALL_TASKS,
        cluster=run.cluster,
        started=failures.started,
        duration_seconds=failures.duration,
        headline="every task is failing, from the first one on",
        evidence=f"{count(failures.tasks, 'task')} failed from {clock(failures.started)}, and none finished.{last}",
        advice=ADVICE[Cause.ALL_TASKS],
        severity=Severity.WARNING,
        key=str(failures.id),
        ongoing=failures.ongoing,
        client=failures.client,
        tasks=failures.tasks,
    )
    return [incident]


DIAGNOSER = Diagnoser(
    Kind.TASK_FAILURE,
    ADVICE,
    (Alert("DaskTasksAllFailing", "Every task of a run fails.", "workers"),),
    "It is always sent.",
    {Failures: diagnose},
)
