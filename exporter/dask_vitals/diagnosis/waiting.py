"""Work that waits: in the queue behind less urgent tasks, or in a client that is still building its graph."""

from __future__ import annotations

from dask_vitals.diagnosis import phrases
from dask_vitals.diagnosis.advice import ADVICE
from dask_vitals.model import ClientWait, Incident, Run, Starvation
from dask_vitals.text import clock, code, size, span

_PERSISTENT_SECONDS = 30.0
_WITH_PRESSURE_SECONDS = 2.0
_SLOW_ENOUGH_TO_SEND = 10.0


def diagnose_starvation(run: Run, spell: Starvation) -> list[Incident]:
    queued, running = code(spell.queued_prefix), code(spell.running_prefix)
    evidence = (
        f"For {span(spell.starved_seconds)} from {clock(spell.started)}, workers were full of {running} tasks, which "
        f"bypass the queue, while more urgent {queued} tasks waited in it."
    )
    evidence += " A P2P shuffle was running." if spell.shuffling else ""
    evidence += " Workers were spilling or paused." if spell.under_pressure else ""
    enough = _WITH_PRESSURE_SECONDS if spell.under_pressure else _PERSISTENT_SECONDS
    incident = Incident(
        kind="starvation",
        cause="priority_inversion",
        cluster=run.cluster,
        started=spell.started,
        duration_seconds=spell.duration,
        headline=f"queued {queued} tasks are shut out by {running}",
        evidence=evidence,
        advice=ADVICE["starvation"]["priority_inversion"],
        severity="warning" if spell.starved_seconds >= enough else "info",
        key=str(spell.id),
        ongoing=spell.ongoing,
    )
    return [incident]


def diagnose_client(run: Run, wait: ClientWait) -> list[Incident]:
    evidence = phrases.sentence(
        f"{phrases.client(wait.client)} began at {clock(wait.started)}, and its own memory grew by "
        f"{size(wait.growth_bytes)} to {size(wait.peak_bytes)}. The scheduler sees nothing of a graph until it is sent"
    )
    incident = Incident(
        kind="slow_client",
        cause="graph_build",
        cluster=run.cluster,
        started=wait.started,
        duration_seconds=wait.duration,
        headline=f"a client {'has spent' if wait.ongoing else 'spent'} {span(wait.duration)} building its graph",
        evidence=evidence + phrases.called_from(wait.site),
        advice=ADVICE["slow_client"]["graph_build"],
        severity="warning" if wait.duration >= _SLOW_ENOUGH_TO_SEND else "info",
        key=str(wait.id),
        ongoing=wait.ongoing,
        client=wait.client,
        peak_bytes=wait.peak_bytes,
        growth_bytes=wait.growth_bytes,
        site=wait.site,
    )
    return [incident]
