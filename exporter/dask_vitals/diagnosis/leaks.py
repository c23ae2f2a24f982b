"""Whether a rising floor is a leak, and what holds it."""

from __future__ import annotations

from dask_vitals.diagnosis import phrases
from dask_vitals.diagnosis.advice import ADVICE
from dask_vitals.model import BYTES_PER_TASK, HOLDERS, Climb, Incident, Run
from dask_vitals.text import clock, size, span

_PATIENCE_WITHOUT_A_HOLDER = 480.0
_SENT_WITHIN_SECONDS = 7 * 86400.0


def diagnose(run: Run, climb: Climb) -> list[Incident]:
    first, last = climb.first, climb.last
    growth = last.rss - first.rss
    if growth <= 0 or climb.duration <= 0:
        return []
    gains = {holder: last.held.get(holder, 0) - first.held.get(holder, 0) for holder in HOLDERS}
    cause = max(gains, key=lambda holder: gains[holder])
    if gains[cause] >= growth / 2:
        holding = f"{phrases.HOLDERS[cause]} grew by about {size(gains[cause])}"
    else:
        # New tasks need memory, and a running task needs more than a waiting one.
        for_tasks = (2 * max(0, last.tasks - first.tasks) + last.tasks / 2) * BYTES_PER_TASK
        if climb.shared_process or growth <= for_tasks or climb.duration < _PATIENCE_WITHOUT_A_HOLDER:
            return []
        cause, holding = "unknown", "nothing that can be measured accounts for it"
    rate = growth / climb.duration
    remaining = max(0.0, run.memory_limit - last.rss) / rate
    incident = Incident(
        kind="memory_leak",
        cause=cause,
        cluster=run.cluster,
        started=climb.started,
        duration_seconds=round(climb.duration, 3),
        headline=f"the scheduler is leaking {size(rate * 3600)} an hour, and will hit its limit in {span(remaining)}",
        evidence=(
            f"Its lowest memory rose from {size(first.rss)} to {size(last.rss)} ({phrases.of_limit(last.rss, run)}) "
            f"in {span(climb.duration)} from {clock(climb.started)}; {holding}."
        ),
        advice=ADVICE["memory_leak"][cause],
        severity="warning" if remaining < _SENT_WITHIN_SECONDS else "info",
        key=str(climb.id),
        ongoing=climb.ongoing,
        tasks=last.tasks,
        peak_bytes=last.rss,
        growth_bytes=growth,
    )
    return [incident]
