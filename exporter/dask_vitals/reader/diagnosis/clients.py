"""A client that is slow to build its graph."""

from __future__ import annotations

from dask_vitals.common.text import clock, size, span
from dask_vitals.model import Cause, ClientWait, Incident, Kind, Run, costs
from dask_vitals.reader.diagnosis import fixes, phrases
from dask_vitals.reader.diagnosis.diagnoser import Alert, Diagnoser, Verdict, cause, unless

_SERIOUS_SECONDS = 10.0
SENT_ALONE_SECONDS = 60.0  # Until then it waits for its graph, whose own message would say more.


@cause(Cause.GRAPH_BUILD, "Use fewer partitions, and select rows and columns early, in the call that reads them.")
def _building(run: Run, wait: ClientWait) -> Verdict | None:
    """A watched client's stack was between `compute()` and the submission of its graph."""
    advice = ""
    if wait.graph_bytes and costs.is_mostly_data(wait.graph_bytes, wait.graph_tasks, 0):
        if wait.graph_bytes >= run.spike_threshold:
            return None  # That graph is an incident of its own, which gives this time too.
        advice = fixes.GENERAL_DATA
    elif not wait.graph_bytes and wait.serialising_seconds > wait.duration / 2:
        advice = "Most of that went to pickling the graph. Keep data out of it, and then see if it has too many tasks."
    change = f"grew by {size(wait.growth_bytes)} to" if wait.growth_bytes > 0 else "stayed at"
    evidence = phrases.sentence(
        f"{phrases.client(wait.client)} began at {clock(wait.started)}, and its own memory {change} "
        f"{size(wait.peak_bytes)}. The scheduler sees nothing of a graph until it is sent"
    )
    return Verdict(
        f"a client {'has spent' if wait.ongoing else 'spent'} {span(wait.duration)} building its graph",
        evidence + phrases.called_from(wait.site),
        advice,
        unless(wait.duration >= _SERIOUS_SECONDS, f"It took less than {span(_SERIOUS_SECONDS)}."),
    )


def diagnose(run: Run, wait: ClientWait) -> list[Incident]:
    memory = {"peak_bytes": wait.peak_bytes, "growth_bytes": wait.growth_bytes}
    settled = not wait.ongoing or wait.duration >= SENT_ALONE_SECONDS
    return DIAGNOSER.diagnose(run, wait, settled=settled, client=wait.client, site=wait.site, **memory)


DIAGNOSER = Diagnoser(
    Kind.SLOW_CLIENT,
    causes=(_building,),
    episodes={ClientWait: diagnose},
    alerts=(Alert("DaskClientSlow", "A client is slow to build its graph.", "scheduler"),),
    sent="It took 10 s or more.",
    patience=lambda wait: SENT_ALONE_SECONDS,
)
