"""Work that waits in the queue behind less urgent tasks."""

from __future__ import annotations

from dask_vitals.diagnosis.diagnoser import Alert, Diagnoser
from dask_vitals.model import (
    Cause,
    Incident,
    Kind,
    Run,
    Severity,
    Starvation,
)
from dask_vitals.text import clock, code, span

_PERSISTENT_SECONDS = 30.0
_WITH_PRESSURE_SECONDS = 2.0

ADVICE = {
    Cause.PRIORITY_INVERSION: (
        "Start the scheduler with `distributed.scheduler.worker-saturation: inf`. That turns queuing off, so "
        "other graphs may load all their inputs at once and use more memory."
    )
}
_WHILE_HARMLESS = (
    "Change nothing unless workers run short of memory. If they do, try `distributed.scheduler.worker-saturation: inf`."
)


def _does_harm(spell: Starvation) -> bool:
    if spell.under_pressure:
        return spell.starved_seconds >= _WITH_PRESSURE_SECONDS
    # In ordinary graphs, many tasks become ready at once now and then, and those moments add up in a long job.
    return spell.starved_seconds >= max(_PERSISTENT_SECONDS, spell.duration / 2)


def diagnose(run: Run, spell: Starvation) -> list[Incident]:
    queued, running = code(spell.queued_prefix), code(spell.running_prefix)
    evidence = (
        f"For {span(spell.starved_seconds)} from {clock(spell.started)}, workers were full of {running} tasks, which "
        f"bypass the queue, while more urgent {queued} tasks waited in it."
    )
    evidence += " A P2P shuffle was running." if spell.shuffling else ""
    evidence += " Workers were spilling or paused." if spell.under_pressure else ""
    harmful = _does_harm(spell)
    incident = Incident(
        kind=Kind.STARVATION,
        cause=Cause.PRIORITY_INVERSION,
        cluster=run.cluster,
        started=spell.started,
        duration_seconds=spell.duration,
        headline=f"queued {queued} tasks are shut out by {running}",
        evidence=evidence,
        advice=ADVICE[Cause.PRIORITY_INVERSION] if harmful else _WHILE_HARMLESS,
        severity=Severity.WARNING if harmful else Severity.INFO,
        key=str(spell.id),
        ongoing=spell.ongoing,
    )
    return [incident]


DIAGNOSER = Diagnoser(
    Kind.STARVATION,
    ADVICE,
    (Alert("DaskQueueStarved", "Urgent tasks are shut out by less urgent ones.", "workers"),),
    "It is sent from 30 s if the queue was shut out for half of the time, or from 2 s if workers spill or pause.",
    {Starvation: diagnose},
)
