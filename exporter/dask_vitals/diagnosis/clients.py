"""A client that is slow to build its graph."""

from __future__ import annotations

from dask_vitals.diagnosis import fixes, phrases
from dask_vitals.diagnosis.diagnoser import Alert, Diagnoser
from dask_vitals.model import (
    Cause,
    ClientWait,
    Incident,
    Kind,
    Run,
    Severity,
    costs,
)
from dask_vitals.text import clock, size, span

_SLOW_ENOUGH_TO_SEND = 10.0
SENT_ALONE_SECONDS = 60.0  # Until then it waits for its graph, whose own message would say more.

ADVICE = {Cause.GRAPH_BUILD: "Use fewer partitions, and select rows and columns early, in the call that reads them."}


def diagnose(run: Run, wait: ClientWait) -> list[Incident]:
    if wait.graph_bytes >= run.spike_threshold and costs.is_mostly_data(wait.graph_bytes, wait.graph_tasks, 0):
        return []  # That graph is an incident of its own, which gives this time too.
    advice = ADVICE[Cause.GRAPH_BUILD]
    if wait.graph_bytes and costs.is_mostly_data(wait.graph_bytes, wait.graph_tasks, 0):
        advice = fixes.GENERAL_DATA
    elif not wait.graph_bytes and wait.serialising_seconds > wait.duration / 2:
        advice = "Most of that went to pickling the graph. Keep data out of it, and then see if it has too many tasks."
    change = f"grew by {size(wait.growth_bytes)} to" if wait.growth_bytes > 0 else "stayed at"
    evidence = phrases.sentence(
        f"{phrases.client(wait.client)} began at {clock(wait.started)}, and its own memory {change} "
        f"{size(wait.peak_bytes)}. The scheduler sees nothing of a graph until it is sent"
    )
    incident = Incident(
        kind=Kind.SLOW_CLIENT,
        cause=Cause.GRAPH_BUILD,
        cluster=run.cluster,
        started=wait.started,
        duration_seconds=wait.duration,
        headline=f"a client {'has spent' if wait.ongoing else 'spent'} {span(wait.duration)} building its graph",
        evidence=evidence + phrases.called_from(wait.site),
        advice=advice,
        severity=Severity.WARNING if wait.duration >= _SLOW_ENOUGH_TO_SEND else Severity.INFO,
        key=str(wait.id),
        ongoing=wait.ongoing,
        settled=not wait.ongoing or wait.duration >= SENT_ALONE_SECONDS,
        client=wait.client,
        peak_bytes=wait.peak_bytes,
        growth_bytes=wait.growth_bytes,
        site=wait.site,
    )
    return [incident]


DIAGNOSER = Diagnoser(
    Kind.SLOW_CLIENT,
    ADVICE,
    (Alert("DaskClientSlow", "A client is slow to build its graph.", "scheduler"),),
    "It is sent from 10 s, once the graph is built or a minute has passed.",
    {ClientWait: diagnose},
    lambda wait: SENT_ALONE_SECONDS,
)
