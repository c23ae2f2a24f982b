"""Work that waits in the queue behind less urgent tasks."""

from __future__ import annotations

from dask_vitals.common.text import clock, code, span
from dask_vitals.model import NO_CHANGE, Cause, Incident, Kind, Run, Starvation
from dask_vitals.reader.diagnosis.diagnoser import Alert, Diagnoser, Verdict, cause

_PERSISTENT_SECONDS = 30.0
_WITH_PRESSURE_SECONDS = 2.0


def _does_harm(starved: Starvation) -> bool:
    if starved.under_pressure:
        return starved.starved_seconds >= _WITH_PRESSURE_SECONDS
    # In ordinary graphs, many tasks become ready at once now and then, and those moments add up in a long job.
    return starved.starved_seconds >= max(_PERSISTENT_SECONDS, starved.duration / 2)


@cause(
    Cause.PRIORITY_INVERSION,
    "Start the scheduler with `distributed.scheduler.worker-saturation: inf`. That turns queuing off, so "
    "other graphs may load all their inputs at once and use more memory.",
)
def _shut_out(run: Run, starved: Starvation) -> Verdict:
    """Workers held more tasks than the queue hands out, all of them less urgent than the first in the queue."""
    queued, running = code(starved.queued_prefix), code(starved.running_prefix)
    evidence = (
        f"For {span(starved.starved_seconds)}, starting at {clock(starved.started)}, workers were full of "
        f"{running} tasks, which bypass the queue, while more urgent {queued} tasks waited in it."
    )
    if starved.shuffling:
        evidence += " A P2P shuffle was running."
    if starved.pinned:
        evidence += " Those tasks were pinned to workers."
    if starved.under_pressure:
        evidence += " Workers were spilling or paused."
    headline = f"queued {queued} tasks are shut out by {running}"
    # Older recordings do not say whether tasks were pinned. Their word counts only where more memory can do no harm.
    if not (starved.shuffling or starved.pinned or (starved.pinned is None and not starved.under_pressure)):
        advice = f"{NO_CHANGE} about the queue. It keeps new inputs out of memory while these tasks use up old ones."
        return Verdict(headline, evidence, advice, "That is how any graph runs when many tasks become ready at once.")
    if not _does_harm(starved):
        advice = f"{NO_CHANGE} unless it lasts, or workers run short of memory."
        return Verdict(headline, evidence, advice, "It was too brief to do harm.")
    return Verdict(headline, evidence)


def diagnose(run: Run, starved: Starvation) -> list[Incident]:
    return DIAGNOSER.diagnose(run, starved)


DIAGNOSER = Diagnoser(
    Kind.STARVATION,
    causes=(_shut_out,),
    episodes={Starvation: diagnose},
    alerts=(Alert("DaskQueueStarved", "Urgent tasks are shut out by less urgent ones.", "workers"),),
    sent="A P2P shuffle or pinned tasks shut the queue out for 30 s and half of the time, or for 2 s while workers "
    "spill or pause.",
)
