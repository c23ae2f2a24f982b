"""What keeps the event loop busy all the time, with no one long stall."""

from __future__ import annotations

from dask_vitals.diagnosis.diagnoser import Alert, Diagnoser
from dask_vitals.model import FOREIGN_CODE, SERIALISATION, Cause, Incident, Kind, Overload, Place, Run, Severity
from dask_vitals.text import clock, code, span

_SATURATED = 0.85
_LEADING_SHARE = 0.4
_FOREIGN_SHARE = 0.25
_COSTLY_SHARE = 0.3
_MANY_REQUESTS = 50  # A second. Each costs far more in the network code than in its handler.
_MANY_TASKS = 100
_PATIENCE_WITH_DATA = 6  # Thresholds. What heavy messages do to memory is told first, and has a cause.

ADVICE = {
    Cause.POLLING: (
        "Ask less often. To follow work, use `wait`, `as_completed` or `add_done_callback` instead of a loop."
    ),
    Cause.TINY_TASKS: (
        "Give each task more to do, 100 ms at least: use larger chunks, or one task for each batch of items."
    ),
    Cause.DASHBOARD: (
        "Point health checks at `/health`, not `/status`, and close Dask dashboard tabs that no one reads."
    ),
    Cause.UNKNOWN: "Run `py-spy top` on the scheduler, and check its plugins and preloads.",
}


def _why(load: Overload) -> tuple[Cause, str, str | None]:
    """The cause, how the headline ends, and the page, handler or task."""
    looks, seconds = max(1, sum(load.samples.values())), max(load.duration, 0.001)
    share = {place: samples / looks for place, samples in load.samples.items()}
    if share.get(Place.DASHBOARD, 0) >= _LEADING_SHARE:
        page, requests = max(load.pages.items(), key=lambda item: item[1], default=(None, 0))
        if page is None or requests < seconds / 5:
            return Cause.DASHBOARD, "serving open dashboard tabs", None
        return Cause.DASHBOARD, f"serving {code(page)} {requests / seconds:,.1f} times a second", page
    if share.get(FOREIGN_CODE, 0) >= _FOREIGN_SHARE and load.foreign_function:
        return Cause.UNKNOWN, f"mostly in {code(load.foreign_function)}, which is not Dask's", load.foreign_function
    if share.get(Place.IMPORTS, 0) < _LEADING_SHARE:
        op, requests = max(
            load.requests.items(), key=lambda item: (share.get(item[0], 0) >= _COSTLY_SHARE, item[1]), default=("", 0)
        )
        answering = max(load.request_seconds / max(load.busy_seconds, 0.001), share.get(op, 0))
        costly = answering >= _COSTLY_SHARE and requests >= seconds
        if costly or (requests >= _MANY_REQUESTS * seconds and requests >= 2 * load.finished_tasks):
            return Cause.POLLING, f"answering {code(op)} {requests / seconds:,.0f} times a second", op
        if load.finished_tasks >= _MANY_TASKS * seconds and load.finishing_seconds >= load.busy_seconds * 0.1:
            mostly = f", mostly {code(load.prefix)}" if load.prefix else ""
            return Cause.TINY_TASKS, f"finishing {load.finished_tasks / seconds:,.0f} tasks a second{mostly}", None
    if share.get(SERIALISATION, 0) >= _FOREIGN_SHARE:
        return Cause.UNKNOWN, "largely with packing and unpacking messages", SERIALISATION
    return Cause.UNKNOWN, "for an unknown reason", None


def diagnose(run: Run, load: Overload) -> list[Incident]:
    cause, doing, subject = _why(load)
    busy = min(1.0, load.busy_seconds / max(load.duration, 0.001))
    evidence = (
        f"For {span(load.duration)} from {clock(load.started)}, "
        f"its event loop was busy {busy:.0%} of the time, with no "
        "one long stall. Workers and clients wait for it, and more workers will not help."
    )
    # Tasks are what a scheduler is for, so they may take more of it than pages may.
    harmful = max(busy, load.busiest) >= _SATURATED or cause == Cause.DASHBOARD
    if subject == SERIALISATION and load.duration < _PATIENCE_WITH_DATA * run.stuck_threshold:
        harmful = False
    incident = Incident(
        kind=Kind.OVERLOAD,
        cause=cause,
        cluster=run.cluster,
        started=load.started,
        duration_seconds=load.duration,
        headline=f"the scheduler {'is' if load.ongoing else 'was'} overloaded, {doing}",
        evidence=evidence,
        advice=ADVICE[cause],
        severity=Severity.WARNING if harmful else Severity.INFO,
        key=str(load.id),
        ongoing=load.ongoing,
        tasks=load.finished_tasks or None,
        subject=subject,
    )
    return [incident]


DIAGNOSER = Diagnoser(
    Kind.OVERLOAD,
    ADVICE,
    (Alert("DaskSchedulerOverloaded", "The event loop is always busy.", "stalls", slow=True),),
    "It is sent after `vitals.stuck-threshold`, if the loop was 85% busy, or 55% busy with the dashboard. "
    "A loop that is busy packing messages is given six times as long.",
    {Overload: diagnose},
)
