"""Whether a rising floor is a leak, and what holds it."""

from __future__ import annotations

from dask_vitals.diagnosis import phrases, spikes
from dask_vitals.diagnosis.diagnoser import Alert, Diagnoser
from dask_vitals.model import HOLDERS, Cause, Incident, Kind, MemoryLeak, Run, Severity, costs
from dask_vitals.text import clock, size, span

_PATIENCE_WITHOUT_A_HOLDER = 480.0
_SENT_WITHIN_SECONDS = 7 * 86400.0

ADVICE = {
    Cause.PUBLISHED_DATA: spikes.ADVICE[Cause.PUBLISHED_DATA],
    Cause.TASK_ERRORS: spikes.ADVICE[Cause.TASK_ERRORS],
    Cause.TASK_HISTORY: (
        "The scheduler never forgets a task name or a span. Reuse a few names, and put what is unique after "
        "a dash, as in `load-123`."
    ),
    Cause.LOGS: (
        "Send smaller events to fewer topics with `log_event`, or lower `distributed.admin.low-level-log-length`."
    ),
    Cause.MESSAGE_LOG: spikes.MESSAGE_LOG_ADVICE,
    Cause.PLUGIN_UPLOAD: spikes.ADVICE[Cause.PLUGIN_UPLOAD],
    Cause.UNKNOWN: (
        "Run `dask-vitals census ADDRESS` twice, some minutes apart, to see which types grow. Check scheduler "
        "plugins and preloads."
    ),
}


def diagnose(run: Run, climb: MemoryLeak) -> list[Incident]:
    first, last = climb.first, climb.last
    growth = last.rss - first.rss
    if growth <= 0 or climb.duration <= 0:
        return []
    gains = {holder: last.held.get(holder, 0) - first.held.get(holder, 0) for holder in HOLDERS}
    cause: Cause = max(gains, key=lambda holder: gains[holder])
    # Messages hold the very objects that live tasks do, so they count only once those tasks are gone.
    with_live_tasks = (
        cause == Cause.MESSAGE_LOG and (last.tasks - first.tasks) * costs.LARGEST_LOGGED_MESSAGE > growth / 2
    )
    if gains[cause] >= growth / 2 and not with_live_tasks:
        holding = f"{phrases.HOLDERS[cause]} grew by about {size(gains[cause])}"
    else:
        for_tasks = costs.for_more_tasks(first.tasks, last.tasks)
        if climb.shared_process or growth <= for_tasks or climb.duration < _PATIENCE_WITHOUT_A_HOLDER:
            return []
        cause, holding = Cause.UNKNOWN, "nothing that can be measured accounts for it"
    rate = growth / climb.duration
    remaining = max(0.0, run.memory_limit - last.rss) / rate
    incident = Incident(
        kind=Kind.MEMORY_LEAK,
        cause=cause,
        cluster=run.cluster,
        started=climb.started,
        duration_seconds=round(climb.duration, 3),
        headline=(
            f"the scheduler is leaking {size(rate * 3600)} an hour, "
            f"and at that rate hits its limit in {span(remaining)}"
        ),
        evidence=(
            f"Its lowest memory rose from {size(first.rss)} to {size(last.rss)} ({phrases.of_limit(last.rss, run)}) "
            f"in {span(climb.duration)} from {clock(climb.started)}; {holding}."
        ),
        advice=ADVICE[cause],
        severity=Severity.WARNING if remaining < _SENT_WITHIN_SECONDS else Severity.INFO,
        key=str(climb.id),
        ongoing=climb.ongoing,
        tasks=last.tasks,
        peak_bytes=last.rss,
        growth_bytes=growth,
    )
    return [incident]


DIAGNOSER = Diagnoser(
    Kind.MEMORY_LEAK,
    ADVICE,
    (Alert("DaskSchedulerMemoryLeak", "The scheduler's lowest memory keeps rising.", "scheduler", slow=True),),
    "It is sent if the limit is under a week away.",
    {MemoryLeak: diagnose},
)
