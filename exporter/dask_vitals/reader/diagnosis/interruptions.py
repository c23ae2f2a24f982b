"""Work that the scheduler's end cuts short."""

from __future__ import annotations

from dataclasses import replace

from dask_vitals.common.text import clock, count, span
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
from dask_vitals.reader.diagnosis.diagnoser import Alert, Diagnoser, Verdict, cause, unless


@cause(
    Cause.WALLTIME,
    "Give the scheduler's job a longer `--time`. Write results to storage in parts, so that the next run can "
    "skip those that are done.",
)
def _walltime(run: Run, end: Interruption) -> Verdict | None:
    """The scheduler ended at its batch job's time limit, or its work is too slow to finish before that."""
    number, tasks = run.labels.get("slurm_job", ""), count(end.unfinished, "task")
    job = f"SLURM job {number}" if number.isdecimal() else "Its job"
    if not end.stopped:
        pace = "No task has finished lately, so the time that the work needs is unknown."
        if end.tasks_per_second:
            pace = f"At its recent pace, the work needs {span(end.unfinished / end.tasks_per_second)} more."
        return Verdict(
            f"the scheduler's walltime is {span(end.walltime - end.started)} away, with {tasks} unfinished",
            f"{job} ends at {clock(end.walltime)}. {pace}",
            "Save what has finished now, add workers, or ask an administrator to extend the job.",
        )
    if not is_at_walltime(end.started, end.walltime):
        return None
    return Verdict(
        f"the scheduler reached its walltime with {tasks} unfinished",
        f"{job} had time until {clock(end.walltime)}. The scheduler ended at {clock(end.started)}, after "
        f"{span(end.started - run.started)}.",
        minor=unless(end.unfinished, "No work was unfinished."),
        facts={"severity": Severity.CRITICAL},
    )


@cause(Cause.UNKNOWN, "If that was not meant, the end of the scheduler's log says why it closed.")
def _stopped(run: Run, end: Interruption) -> Verdict:
    return Verdict(
        f"the scheduler was stopped with {count(end.unfinished, 'task')} unfinished",
        f"It shut down cleanly at {clock(end.started)}.",
        minor="A clean shutdown is usually meant.",
    )


def diagnose(run: Run, end: Interruption) -> list[Incident]:
    return DIAGNOSER.diagnose(run, end, tasks=end.unfinished)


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
    causes=(_walltime, _stopped),
    episodes={Interruption: diagnose},
    alerts=(Alert("DaskSchedulerInterrupted", "A walltime cuts unfinished work short, or is about to.", "scheduler"),),
    sent="Work is unfinished shortly before a walltime, or at it.",
    patience=lambda end: 0.0,
)
