"""Work that the scheduler's end cuts short."""

from __future__ import annotations

from dataclasses import replace

from dask_vitals.diagnosis.diagnoser import Alert, Diagnoser
from dask_vitals.model import (
    UNFINISHED_STATES,
    Cause,
    Incident,
    Interruption,
    Kind,
    Recording,
    Run,
    Severity,
    is_at_walltime,
)
from dask_vitals.text import clock, count, span

ADVICE = {
    Cause.WALLTIME: (
        "Give the scheduler's job a longer `--time`. Write results to storage in parts, so that the next run can "
        "skip those that are done."
    ),
    Cause.UNKNOWN: "If that was not meant, the end of the scheduler's log says why it closed.",
}
_ADVICE_IN_TIME = "Save what has finished now, add workers, or ask an administrator to extend the job."


def _job(run: Run) -> str:
    number = run.labels.get("slurm_job", "")
    return f"SLURM job {number}" if number.isdecimal() else "Its job"


def diagnose(run: Run, end: Interruption) -> list[Incident]:
    tasks, cause, advice = count(end.unfinished, "task"), Cause.WALLTIME, ADVICE[Cause.WALLTIME]
    if not end.stopped:
        severity, advice = Severity.WARNING, _ADVICE_IN_TIME
        headline = f"the scheduler's walltime is {span(end.walltime - end.started)} away, with {tasks} unfinished"
        evidence = f"{_job(run)} ends at {clock(end.walltime)}. "
        if end.tasks_per_second:
            evidence += f"At its recent pace, the work needs {span(end.unfinished / end.tasks_per_second)} more."
        else:
            evidence += "No task has finished lately, so the time that the work needs is unknown."
    elif is_at_walltime(end.started, end.walltime):
        severity = Severity.CRITICAL if end.unfinished else Severity.INFO
        headline = f"the scheduler reached its walltime with {tasks} unfinished"
        evidence = (
            f"{_job(run)} had time until {clock(end.walltime)}. The scheduler ended at {clock(end.started)}, after "
            f"{span(end.started - run.started)}."
        )
    else:
        severity, cause, advice = Severity.INFO, Cause.UNKNOWN, ADVICE[Cause.UNKNOWN]
        headline = f"the scheduler was stopped with {tasks} unfinished"
        evidence = f"It shut down cleanly at {clock(end.started)}."
    incident = Incident(
        kind=Kind.INTERRUPTED,
        cause=cause,
        cluster=run.cluster,
        started=end.started,
        duration_seconds=0.0,
        headline=headline,
        evidence=evidence,
        advice=advice,
        severity=severity,
        key=str(end.id),
        tasks=end.unfinished,
    )
    return [incident]


def instead_of(end: Incident, recording: Recording) -> Incident:
    """A walltime kills a scheduler that handles no signals, as in a script. That explains its death or silence."""
    status = recording.status
    walltime = status.values.get("walltime_timestamp_seconds", 0.0) if status else 0.0
    if status is None or end.kind == Kind.OOM_KILL or not is_at_walltime(end.started, walltime):
        return end
    unfinished = int(sum(status.tables.get("tasks", {}).get(state, 0) for state in UNFINISHED_STATES))
    [incident] = diagnose(recording.run, Interruption(0, end.started, 0.0, False, unfinished, True, walltime))
    return replace(incident, key="walltime")


DIAGNOSER = Diagnoser(
    Kind.INTERRUPTED,
    ADVICE,
    (Alert("DaskSchedulerInterrupted", "A walltime cuts unfinished work short, or is about to.", "scheduler"),),
    "It is sent shortly before a walltime and at it, if work is unfinished. Other stops are not sent.",
    {Interruption: diagnose},
    lambda end: 0.0,
)
