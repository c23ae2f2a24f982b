"""What keeps the event loop busy all the time, with no one long stall."""

from __future__ import annotations

from dask_vitals.common.text import clock, code, span
from dask_vitals.model import FOREIGN_CODE, SERIALISATION, Cause, Incident, Kind, Overload, Place, Run
from dask_vitals.reader.diagnosis.diagnoser import Alert, Diagnoser, Verdict, cause, unless

_SATURATED = 0.85
_LEADING_SHARE = 0.4
_FOREIGN_SHARE = 0.25
_COSTLY_SHARE = 0.3
_MANY_REQUESTS = 50  # A second. Each costs far more in the network code than in its handler.
_MANY_TASKS = 100
_PATIENCE_WITH_DATA = 6  # Thresholds. What heavy messages do to memory is told first, and has a cause.


def _share(load: Overload, place: str) -> float:
    return load.samples.get(place, 0) / max(1, sum(load.samples.values()))


def _rate(load: Overload, total: float) -> float:
    return total / max(load.duration, 0.001)


def _is_in_foreign_code(load: Overload) -> bool:
    return _share(load, FOREIGN_CODE) >= _FOREIGN_SHARE and bool(load.foreign_function)


def _is_in_dask(load: Overload) -> bool:
    return not _is_in_foreign_code(load) and _share(load, Place.IMPORTS) < _LEADING_SHARE


def _verdict(load: Overload, doing: str, subject: str | None = None, minor: str | None = None) -> Verdict:
    busy = min(1.0, _rate(load, load.busy_seconds))
    if minor is None:
        minor = unless(max(busy, load.busiest) >= _SATURATED, f"The loop was less than {_SATURATED:.0%} busy.")
    return Verdict(
        f"the scheduler {'is' if load.ongoing else 'was'} overloaded, {doing}",
        f"For {span(load.duration)}, starting at {clock(load.started)}, many small pieces of work kept its event loop "
        f"busy {busy:.0%} of the time. Workers and clients wait for it, and more workers will not help.",
        minor=minor,
        facts={"subject": subject},
    )


@cause(
    Cause.DASHBOARD, "Point health checks at `/health`, not `/status`, and close Dask dashboard tabs that no one reads."
)
def _dashboard(run: Run, load: Overload) -> Verdict | None:
    """At least 40% of the loop's stack samples were in Dask's web server."""
    if _share(load, Place.DASHBOARD) < _LEADING_SHARE:
        return None
    # Tasks are what a scheduler is for, so they may take more of it than pages may.
    page, requests = max(load.pages.items(), key=lambda item: item[1], default=(None, 0))
    if page is None or _rate(load, requests) < 0.2:
        return _verdict(load, "serving open dashboard tabs", minor="")
    return _verdict(load, f"serving {code(page)} {_rate(load, requests):,.1f} times a second", page, minor="")


@cause(
    Cause.POLLING,
    "Ask less often. To follow work, use `wait`, `as_completed` or `add_done_callback` instead of a loop.",
)
def _polling(run: Run, load: Overload) -> Verdict | None:
    """One sort of request took 30% of the loop, or came 50 times a second and twice as often as tasks finished."""
    op, requests = max(
        load.requests.items(), key=lambda item: (_share(load, item[0]) >= _COSTLY_SHARE, item[1]), default=("", 0)
    )
    answering = max(load.request_seconds / max(load.busy_seconds, 0.001), _share(load, op))
    costly = answering >= _COSTLY_SHARE and _rate(load, requests) >= 1
    frequent = _rate(load, requests) >= _MANY_REQUESTS and requests >= 2 * load.finished_tasks
    if _is_in_dask(load) and (costly or frequent):
        return _verdict(load, f"answering {code(op)} {_rate(load, requests):,.0f} times a second", op)
    return None


@cause(
    Cause.TINY_TASKS,
    "Give each task more to do, 100 ms at least: use larger chunks, or one task for each batch of items.",
)
def _tiny_tasks(run: Run, load: Overload) -> Verdict | None:
    """At least 100 tasks finished each second, and handling that took a tenth of the loop or more."""
    rate, mostly = _rate(load, load.finished_tasks), f", mostly {code(load.prefix)}" if load.prefix else ""
    if _is_in_dask(load) and rate >= _MANY_TASKS and load.finishing_seconds >= load.busy_seconds * 0.1:
        return _verdict(load, f"finishing {rate:,.0f} tasks a second{mostly}")
    return None


@cause(Cause.UNKNOWN, "Run `py-spy top` on the scheduler, and check its plugins and preloads.")
def _unexplained(run: Run, load: Overload) -> Verdict:
    if _is_in_foreign_code(load):
        return _verdict(
            load, f"mostly in {code(load.foreign_function or '')}, which is not Dask's", load.foreign_function
        )
    if _share(load, SERIALISATION) >= _FOREIGN_SHARE:
        brief = load.duration < _PATIENCE_WITH_DATA * run.stuck_threshold
        minor = "Heavy messages keep a loop busy for a while, and this has not lasted long." if brief else None
        return _verdict(load, "largely with packing and unpacking messages", SERIALISATION, minor)
    return _verdict(load, "for an unknown reason")


def diagnose(run: Run, load: Overload) -> list[Incident]:
    return DIAGNOSER.diagnose(run, load, tasks=load.finished_tasks or None)


DIAGNOSER = Diagnoser(
    Kind.OVERLOAD,
    causes=(_dashboard, _polling, _tiny_tasks, _unexplained),
    episodes={Overload: diagnose},
    alerts=(Alert("DaskSchedulerOverloaded", "The event loop is always busy.", "stalls", slow=True),),
    sent="The loop was 85% busy for `vitals.stuck-threshold`, or 55% busy with the dashboard. A loop that is busy "
    "packing messages is given six times as long.",
)
