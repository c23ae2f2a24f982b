"""What the guard stopped, or warned about."""

from __future__ import annotations

from dask_vitals.common.text import clock, code, count, size
from dask_vitals.model import Cause, Incident, Kind, Refusal, Run
from dask_vitals.reader.diagnosis import fixes, phrases, spikes
from dask_vitals.reader.diagnosis.diagnoser import Alert, Diagnoser, Verdict, cause, unless


def _verdict(refusal: Refusal, what: str, allowed: str, asked: str = "submitted it", advice: str = "") -> Verdict:
    outcome = "It got an error, and other clients were not affected" if refusal.refused else "It was let through"
    evidence = (
        f"{phrases.client(refusal.client)} {asked} at {clock(refusal.started)}. The limit is {allowed}. {outcome}"
    )
    return Verdict(
        f"crash prevented: refused {what}" if refusal.refused else f"warned about {what}",
        phrases.sentence(evidence)
        + spikes.particulars(refusal.cause, refusal.contents, refusal.wanted)
        + phrases.called_from(refusal.site),
        advice or spikes.advice_for(refusal.cause, refusal.contents),
        unless(refusal.refused, "The guard only warned, and its client saw that warning."),
        {"tasks" if refusal.cause == Cause.GRAPH_TASKS else "payload_bytes": refusal.wanted},
    )


@cause(Cause.RESULT_GATHER, spikes.DIAGNOSER.advice[Cause.RESULT_GATHER])
def _result(run: Run, refusal: Refusal) -> Verdict | None:
    """A result was larger than `vitals.guard.max-result-size`."""
    if refusal.cause != Cause.RESULT_GATHER:
        return None
    asked = f"asked for {code(refusal.subject) if refusal.subject else 'it'}"
    return _verdict(refusal, f"a result download of {size(refusal.wanted)}", size(refusal.allowed), asked)


@cause(Cause.GRAPH_TASKS, spikes.DIAGNOSER.advice[Cause.GRAPH_TASKS])
def _tasks(run: Run, refusal: Refusal) -> Verdict | None:
    """A graph had more tasks than `vitals.guard.max-tasks`."""
    if refusal.cause != Cause.GRAPH_TASKS:
        return None
    advice = fixes.for_tasks(refusal.contents, fixes.times_fewer(refusal.wanted, refusal.allowed * 0.8))
    return _verdict(
        refusal, f"a graph of {count(refusal.wanted, 'task')}", count(refusal.allowed, "task"), advice=advice
    )


@cause(Cause.GRAPH_DATA, fixes.GENERAL_DATA)
def _data(run: Run, refusal: Refusal) -> Verdict | None:
    """A graph was larger than `vitals.guard.max-graph-size`."""
    if refusal.cause != Cause.GRAPH_DATA:
        return None
    return _verdict(refusal, f"a graph with {size(refusal.wanted)} of data", size(refusal.allowed))


def diagnose(run: Run, refusal: Refusal) -> list[Incident]:
    objects = spikes.things_of(refusal.cause, refusal.contents, refusal.wanted)
    lines = {"site": refusal.site, "built_at": spikes.built_at(refusal.cause, refusal.contents)}
    return DIAGNOSER.diagnose(run, refusal, client=refusal.client, objects=objects, **lines)


DIAGNOSER = Diagnoser(
    Kind.GUARD,
    causes=(_result, _tasks, _data),
    episodes={Refusal: diagnose},
    alerts=(Alert("DaskSchedulerCrashPrevented", "The guard refused a result or a graph.", "scheduler"),),
    sent="The work was refused.",
)
