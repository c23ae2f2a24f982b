"""What the guard stopped, or warned about."""

from __future__ import annotations

from dask_vitals.diagnosis import fixes, phrases, spikes
from dask_vitals.diagnosis.diagnoser import Alert, Diagnoser
from dask_vitals.model import Cause, Incident, Kind, Refusal, Run, Severity
from dask_vitals.text import clock, code, count, size

ADVICE = {cause: spikes.ADVICE[cause] for cause in (Cause.RESULT_GATHER, Cause.GRAPH_TASKS, Cause.GRAPH_DATA)}


def diagnose(run: Run, refusal: Refusal) -> list[Incident]:
    if refusal.cause not in ADVICE:
        return []
    cause, contents = Cause(refusal.cause), refusal.contents
    in_bytes, advice = cause != Cause.GRAPH_TASKS, spikes.advice_for(cause, contents)
    if cause == Cause.GRAPH_DATA:
        what, allowed, asked = f"a graph with {size(refusal.wanted)} of data", size(refusal.allowed), "submitted it"
    elif cause == Cause.RESULT_GATHER:
        what, allowed = f"a result download of {size(refusal.wanted)}", size(refusal.allowed)
        asked = f"asked for {code(refusal.subject) if refusal.subject else 'it'}"
    else:
        what, allowed = f"a graph of {count(refusal.wanted, 'task')}", count(refusal.allowed, "task")
        asked, advice = (
            "submitted it",
            fixes.for_tasks(contents, fixes.times_fewer(refusal.wanted, refusal.allowed * 0.8)),
        )
    outcome = "It got an error, and other clients were not affected" if refusal.refused else "It was let through"
    evidence = (
        f"{phrases.client(refusal.client)} {asked} at {clock(refusal.started)}, over the {allowed} allowed. {outcome}"
    )
    incident = Incident(
        kind=Kind.GUARD,
        cause=cause,
        cluster=run.cluster,
        started=refusal.started,
        duration_seconds=0.0,
        headline=f"crash prevented: refused {what}" if refusal.refused else f"warned about {what}",
        evidence=phrases.sentence(evidence)
        + spikes.particulars(cause, contents, refusal.wanted)
        + phrases.called_from(refusal.site),
        advice=advice,
        severity=Severity.WARNING if refusal.refused else Severity.INFO,
        key=str(refusal.id),
        client=refusal.client,
        payload_bytes=refusal.wanted if in_bytes else None,
        tasks=None if in_bytes else refusal.wanted,
        site=refusal.site,
        objects=spikes.things_of(cause, contents, refusal.wanted),
    )
    return [incident]


DIAGNOSER = Diagnoser(
    Kind.GUARD,
    ADVICE,
    (Alert("DaskSchedulerCrashPrevented", "The guard refused a result or a graph.", "scheduler"),),
    "It is sent if the work was refused.",
    {Refusal: diagnose},
)
