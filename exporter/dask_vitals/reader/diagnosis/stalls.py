"""Why the event loop froze."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from dask_vitals.common.text import clock, code, count, span
from dask_vitals.model import (
    RUN_ON_SCHEDULER,
    SERIALISATION,
    Activity,
    Cause,
    Incident,
    Kind,
    MiB,
    Place,
    Run,
    Severity,
    Stage,
    Stall,
)
from dask_vitals.reader.diagnosis import fixes, phrases, spikes
from dask_vitals.reader.diagnosis.diagnoser import SEARCHING_SECONDS, Alert, Diagnoser, Verdict, cause, unless
from dask_vitals.reader.diagnosis.silence import INFERRED

CRITICAL_SECONDS = 30.0
_FAULTS_PER_SECOND_WHEN_SWAPPING = 50
_MANY_TASKS = 20_000
_OWN_CODE = "The scheduler shares a process with your own code, which can freeze it."
_HANDLER_ADVICE: dict[str | None, str] = {
    RUN_ON_SCHEDULER: (
        "Keep slow code out of `run_on_scheduler`: submit it as a task, or make it a coroutine that awaits."
    ),
    SERIALISATION: "Serialising takes time for each object in a message. Keep large data out of graphs and results.",
    **dict.fromkeys(
        ("cancel-keys", "client-releases-keys", "close-client"),
        "Releasing a graph takes time for each of its tasks. Use larger chunks, or submit the work in parts.",
    ),
}
_TITLES: dict[str, str] = {
    Place.GC: "in garbage collection",
    Place.GRAPH_BUILD: "building a task graph",
    Place.HANDLER: "handling requests",
    Place.DASHBOARD: "serving Dask's dashboard",
    Place.NOT_RUNNING: "without CPU time",
    Place.OTHER_THREAD: "while another thread held the GIL",
    Place.IMPORTS: "importing Python modules",
    Place.UNKNOWN: "for an unknown reason",
}


def _patience(stall: Incident) -> float:
    if stall.cause == Cause.NOT_RUNNING and stall.confirmed:
        return CRITICAL_SECONDS  # It still runs, slowly, and its work may yet prove to be a stall by itself.
    # A message that is being packed may yet turn out to be part of a spike.
    return SEARCHING_SECONDS if stall.cause == Cause.UNKNOWN or stall.subject == SERIALISATION else 0.0


def _seconds_by_place(stall: Stall) -> dict[str, float]:
    seconds: dict[str, float] = {}
    for share in stall.shares:
        place = share.place if share.place in _TITLES else Place.UNKNOWN
        seconds[place] = seconds.get(place, 0.0) + share.seconds
    return dict(sorted(seconds.items(), key=lambda item: -item[1]))


def leading_place(stall: Stall, threshold: float = math.inf) -> str:
    seconds = _seconds_by_place(stall)
    if seconds.get(Place.IMPORTS, 0.0) > stall.duration / 2:
        return Place.IMPORTS  # A busy machine makes them slower, but they are still what the loop was doing.
    swapping = stall.major_faults > _FAULTS_PER_SECOND_WHEN_SWAPPING * stall.duration
    starved = swapping or stall.cpu_wait_seconds > 0.7 * stall.duration
    # Work that would have been a stall on a free machine too is the cause, however busy this one was.
    if starved and stall.cpu_seconds < min(0.25 * stall.duration, threshold):
        return Place.NOT_RUNNING
    if seconds.get(Place.GC, 0.0) > stall.duration / 2:
        return Place.GC
    # A smaller share of GC is set off by whatever else allocates, so it counts towards that.
    own_time = stall.duration - seconds.pop(Place.GC, 0.0)
    return next((place for place, spent in seconds.items() if spent >= own_time / 2), Place.UNKNOWN)


def _subject(stall: Stall, place: str) -> tuple[str | None, str | None]:
    """What took the most time in that place, and for which client."""
    totals: Counter[tuple[str | None, str | None]] = Counter()
    for share in stall.shares:
        if share.place == place:
            totals[share.subject, share.client] += round(share.seconds * 1000)
    return totals.most_common(1)[0][0] if totals else (None, None)


def _verdict(
    stall: Stall, place: str, advice: str = "", doing: str = "", more: str = "", graph: Activity | None = None
) -> Verdict:
    """Its headline only says what the loop was doing, since the tense depends on whether the scheduler lives."""
    (subject, client), evidence, facts = _subject(stall, place), "", dict[str, object]()
    if graph is not None:
        step = subject if place == Place.GRAPH_BUILD and subject else graph.step
        tasks = f" of {count(graph.tasks, 'task')}" if graph.tasks else ""
        evidence = f" It was {phrases.STEPS.get(step, 'building')} a graph{tasks} from {phrases.client(graph.client)}."
        evidence += phrases.called_from(graph.site)
        client = graph.client
        facts = {"payload_bytes": graph.payload_bytes, "tasks": graph.tasks, "site": graph.site, "call": graph.started}
    elif client:
        evidence = f" The request came from {phrases.client(client)}."
    minor = "Importing modules is slow only once." if place == Place.IMPORTS else ""
    if stall.shared_process and graph is None and place not in (Place.HANDLER, Place.DASHBOARD, Place.GRAPH_BUILD):
        more, minor = f"{more} {_OWN_CODE}", "Your own code shares the process, and may have caused it."
    if minor:
        minor = unless(stall.duration >= CRITICAL_SECONDS, f"{minor} It lasted less than {span(CRITICAL_SECONDS)}.")
    facts |= {"client": client, "subject": Place.IMPORTS.value if place == Place.IMPORTS else subject}
    return Verdict(doing or _TITLES[place], evidence + more, advice, minor, facts)


@cause(
    Cause.GC,
    "A full collection visits every object. If there are many tasks, submit fewer at a time, or try "
    "`vitals.gc-relief`. If not, `dask-vitals census ADDRESS` lists what the objects are.",
)
def _collecting(run: Run, stall: Stall) -> Verdict | None:
    """Garbage collection took more than half of the time."""
    if leading_place(stall, run.stall_threshold) != Place.GC:
        return None
    advice = ""
    if max(stall.tasks or 0, (stall.graph.tasks or 0) if stall.graph else 0) >= _MANY_TASKS:
        advice = (
            "A full collection visits every object, and most belong to tasks. Use larger chunks or submit the work in "
            "parts. `vitals.gc-relief` keeps a large graph out of collections."
        )
    elif stall.tasks is not None:
        held = f"only {count(stall.tasks, 'task')}" if stall.tasks else "no tasks"
        advice = (
            f"The scheduler had {held}, so other objects make its collections slow. Run `dask-vitals census ADDRESS` "
            "to see what they are."
        )
    return _verdict(stall, Place.GC, advice, graph=stall.graph)


@cause(
    Cause.GRAPH_BUILD, "Use larger chunks or partitions, so that there are fewer tasks, or submit the work in parts."
)
def _building(run: Run, stall: Stall) -> Verdict | None:
    """Taking in a graph took half of the time outside garbage collection."""
    if leading_place(stall, run.stall_threshold) != Place.GRAPH_BUILD:
        return None
    (step, _), graph, advice = _subject(stall, Place.GRAPH_BUILD), stall.graph, ""
    if graph is not None and (graph.tasks or 0) < _MANY_TASKS:  # Then fewer tasks would not help.
        if step == Stage.DESERIALIZE and graph.payload_bytes >= 8 * MiB:
            advice = fixes.GENERAL_DATA
        elif step == Stage.ORDER and graph.tasks:
            advice = spikes.DIAGNOSER.advice[Cause.GRAPH_SHAPE]
    return _verdict(stall, Place.GRAPH_BUILD, advice, graph=graph)


@cause(Cause.HANDLER, "Make that request smaller or rarer, and keep slow code out of scheduler plugins.")
def _handling(run: Run, stall: Stall) -> Verdict | None:
    """Handling requests, or packing their messages, took half of the time outside garbage collection."""
    if leading_place(stall, run.stall_threshold) != Place.HANDLER:
        return None
    subject, _ = _subject(stall, Place.HANDLER)
    doing = "in message serialisation" if subject == SERIALISATION else f"handling {code(subject)}" if subject else ""
    return _verdict(stall, Place.HANDLER, _HANDLER_ADVICE.get(subject, ""), doing)


@cause(
    Cause.USER_CODE,
    "Start the scheduler in a process of its own, with `dask scheduler`, or move the long call into a task.",
)
def _user_code(run: Run, stall: Stall) -> Verdict | None:
    """Another thread held the GIL, in a process that the scheduler shares with your code."""
    if leading_place(stall, run.stall_threshold) != Place.OTHER_THREAD or not stall.shared_process:
        return None
    return _verdict(stall, Place.OTHER_THREAD, doing="while your own code held the GIL")


@cause(
    Cause.DASHBOARD,
    "Close open Dask dashboard tabs, above all Graph and Groups, and point health checks at `/health`, not `/status`.",
)
def _dashboard(run: Run, stall: Stall) -> Verdict | None:
    """Dask's web server took half of the time outside garbage collection."""
    return _verdict(stall, Place.DASHBOARD) if leading_place(stall, run.stall_threshold) == Place.DASHBOARD else None


@cause(
    Cause.NOT_RUNNING,
    "Check whether the process was stopped or its machine is swapping, and give it a CPU limit of at least "
    "one whole core.",
)
def _not_running(run: Run, stall: Stall) -> Verdict | None:
    """The process was stopped, or got less than a quarter of a core for work that alone would have been no stall."""
    if leading_place(stall, run.stall_threshold) != Place.NOT_RUNNING:
        return None
    why = " The process was stopped or suspended."
    if stall.major_faults > _FAULTS_PER_SECOND_WHEN_SWAPPING * stall.duration:
        why = f" It read {stall.major_faults:,} pages back from disk, so it was swapping."
    elif stall.cpu_wait_seconds > stall.duration / 2:
        why = " It was waiting for a CPU, so it is throttled or its machine is overloaded."
    return _verdict(stall, Place.NOT_RUNNING, more=why)


@cause(Cause.UNKNOWN, "Run `dask-vitals explain` on the scheduler's machine; it shows the stack if one was caught.")
def _unexplained(run: Run, stall: Stall) -> Verdict:
    place = leading_place(stall, run.stall_threshold)
    preload = "Import those modules in a preload, and keep the scheduler's Python on a local disk."
    return _verdict(stall, place, preload if place == Place.IMPORTS else "")


def diagnose(run: Run, stall: Stall, alive: bool = True) -> list[Incident]:
    if (verdict := DIAGNOSER.judge(run, stall)) is None:
        return []
    parts = [
        f"{span(min(seconds, stall.duration))} {'on something unknown' if where == Place.UNKNOWN else _TITLES[where]}"
        for where, seconds in _seconds_by_place(stall).items()
        if seconds >= stall.duration / 20
    ]
    spent = f"It spent {' and '.join(parts)}." if parts else "Nothing was measured in that time."
    evidence = f"The freeze began at {clock(stall.started)}. {spent}{verdict.evidence}"
    if alive:
        evidence += " The scheduler is alive." if stall.ongoing else " The scheduler is alive and has recovered."
    tense = "has been frozen" if stall.ongoing and alive else "froze"
    incident = DIAGNOSER.incident(
        run,
        stall,
        replace(
            verdict, headline=f"the scheduler {tense} for {span(stall.duration)}, {verdict.headline}", evidence=evidence
        ),
        duration_seconds=round(stall.duration, 3),
        severity=Severity.CRITICAL if stall.duration >= CRITICAL_SECONDS else Severity.WARNING,
        key=f"stall/{stall.number or stall.started}",
        settled=not stall.ongoing,
        stack=stall.stack,
        confirmed=stall.id != INFERRED,
    )
    return [incident]


DIAGNOSER = Diagnoser(
    Kind.STALL,
    causes=(_collecting, _building, _handling, _user_code, _dashboard, _not_running, _unexplained),
    episodes={Stall: diagnose},
    alerts=(Alert("DaskSchedulerStalled", "The scheduler's event loop is frozen.", "stalls"),),
    sent="Every stall is serious. One in an import, or one that your own code may have caused in the scheduler's "
    "process, must last 30 s.",
    patience=_patience,
)
