"""Why the event loop froze."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from dask_vitals.diagnosis import phrases, spikes
from dask_vitals.diagnosis.diagnoser import SEARCHING_SECONDS, Alert, Diagnoser
from dask_vitals.model import (
    BUILD_STEPS,
    MOMENT_SECONDS,
    RUN_ON_SCHEDULER,
    SERIALISATION,
    Cause,
    Episode,
    Incident,
    Kind,
    Liveness,
    LiveState,
    MiB,
    Place,
    Recording,
    Run,
    Severity,
    Share,
    Source,
    Stage,
    Stall,
)
from dask_vitals.text import clock, code, count, span

CRITICAL_SECONDS = 30.0
# A silence this long is no mere delay between two live states.
SILENT_SECONDS = MOMENT_SECONDS + 0.2
_FAULTS_PER_SECOND_WHEN_SWAPPING = 50
_INFERRED = 0  # The id of a stall that the probe has not written.

ADVICE = {
    Cause.GC: (
        "A full collection visits every object. If there are many tasks, submit fewer at a time, or try "
        "`vitals.gc-relief`. If not, `dask-vitals census ADDRESS` lists what the objects are."
    ),
    Cause.GRAPH_BUILD: "Use larger chunks or partitions, so that there are fewer tasks, or submit the work in parts.",
    Cause.HANDLER: "Make that request smaller or rarer, and keep slow code out of scheduler plugins.",
    Cause.USER_CODE: (
        "Start the scheduler in a process of its own, with `dask scheduler`, or move the long call into a task."
    ),
    Cause.DASHBOARD: (
        "Close open Dask dashboard tabs, above all Graph and Groups, and point health checks at `/health`, "
        "not `/status`."
    ),
    Cause.NOT_RUNNING: (
        "Check whether the process was stopped or its machine is swapping, and give it a CPU limit of at "
        "least one whole core."
    ),
    Cause.UNKNOWN: "Run `dask-vitals explain` on the scheduler's machine; it shows the stack if one was caught.",
}
_MANY_TASKS = 20_000
_FEWER_TASKS = (
    "Use larger chunks or submit the work in parts. `vitals.gc-relief` keeps a large graph out of collections."
)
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
    Place.HANDLER: "in handlers",
    Place.DASHBOARD: "serving Dask's dashboard",
    Place.NOT_RUNNING: "without CPU time",
    Place.OTHER_THREAD: "while another thread held the GIL",
    Place.IMPORTS: "importing Python modules",
    Place.UNKNOWN: "for an unknown reason",
}


def silent_shares(recording: Recording, sighting: Liveness) -> tuple[Share, ...]:
    """Where the time has gone since the probe fell silent, going by what it wrote just before."""
    moment, collection, seconds = recording.moment, recording.collection, sighting.silence
    if moment is None or seconds < SILENT_SECONDS:
        return ()
    if sighting.stopped:
        return (Share(Place.NOT_RUNNING, seconds),)
    in_call = any(activity.source == Source.HANDLER for activity in moment.activities)
    idle = sighting.cpu_seconds is not None and sighting.cpu_seconds - moment.cpu_seconds < seconds / 10
    if idle and not (in_call or sighting.loop_waits_for_gil):
        return (Share(Place.NOT_RUNNING, seconds),)
    collecting = 0.0
    if collection is not None and collection.running:
        collecting = max(0.0, min(seconds, moment.time + seconds - collection.started))
    graph = next((a for a in moment.activities if a.source == Source.GRAPH and a.step in BUILD_STEPS), None)
    if in_call:
        rest = Share(Place.HANDLER, seconds - collecting, RUN_ON_SCHEDULER)
    elif graph is not None:
        rest = Share(Place.GRAPH_BUILD, seconds - collecting, graph.step, graph.client)
    else:
        rest = Share(Place.OTHER_THREAD if sighting.loop_waits_for_gil else Place.UNKNOWN, seconds - collecting)
    return Share(Place.GC, collecting), rest


def lag(moment: LiveState | None, silence: float) -> float:
    """The event loop's lag now. It errs low, since the loop may have run for part of a silence."""
    if moment is None:
        return 0.0
    return moment.lag + max(0.0, silence - MOMENT_SECONDS - 0.1)


def with_silence(recording: Recording, sighting: Liveness) -> tuple[Episode, ...]:
    """The episodes, with the stall that the probe cannot write because it is frozen too."""
    moment, shares = recording.moment, silent_shares(recording, sighting)
    duration = lag(moment, sighting.silence)
    if moment is None or not shares or recording.closed or duration < recording.run.stall_threshold:
        return recording.episodes
    others = [e for e in recording.episodes if not (isinstance(e, Stall) and e.ongoing)]
    known = next((e for e in recording.episodes if isinstance(e, Stall) and e.ongoing), None)
    if known is None:
        graph = next((a for a in moment.activities if a.source == Source.GRAPH and a.step in BUILD_STEPS), None)
        shared = recording.status is not None and recording.status.shared_process
        tasks = round(sum(recording.status.tables.get("tasks", {}).values())) if recording.status else None
        # Of the time before the silence, all that is known is what was under way.
        before = (replace(shares[-1], seconds=moment.lag),)
        started = round(moment.time + sighting.silence - duration, 3)
        known = Stall(
            _INFERRED,
            started,
            0.0,
            True,
            before,
            graph=graph,
            shared_process=shared,
            number=moment.next_stall,
            tasks=tasks,
        )
    return (*others, replace(known, duration=duration, shares=known.shares + shares))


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


def diagnose(run: Run, stall: Stall, alive: bool = True) -> list[Incident]:
    place = leading_place(stall, run.stall_threshold)
    cause = _cause_of(place, stall)
    totals: Counter[tuple[str | None, str | None]] = Counter()
    for share in stall.shares:
        if share.place == place:
            totals[share.subject, share.client] += round(share.seconds * 1000)
    subject, client = totals.most_common(1)[0][0] if totals else (None, None)
    graph = stall.graph if cause in (Cause.GC, Cause.GRAPH_BUILD) else None

    doing = f"handling {code(subject)}" if cause == Cause.HANDLER and subject else _TITLES[place]
    if cause == Cause.USER_CODE:
        doing = "while your own code held the GIL"
    tense = "has been frozen" if stall.ongoing and alive else "froze"
    parts = [
        f"{span(min(seconds, stall.duration))} {'unaccounted for' if where == Place.UNKNOWN else _TITLES[where]}"
        for where, seconds in _seconds_by_place(stall).items()
        if seconds >= stall.duration / 20
    ]
    evidence = f"Of {span(stall.duration)} from {clock(stall.started)}: {', '.join(parts) or 'nothing was measured'}."
    if graph is not None:
        step = subject if cause == Cause.GRAPH_BUILD and subject else graph.step
        tasks = f" of {count(graph.tasks, 'task')}" if graph.tasks else ""
        evidence += f" It was {phrases.STEPS.get(step, 'building')} a graph{tasks} from {phrases.client(graph.client)}."
        evidence += phrases.called_from(graph.site)
    elif client:
        evidence += f" The request came from {phrases.client(client)}."
    if cause == Cause.NOT_RUNNING:
        evidence += f" {_why_not_running(stall)}"
    maybe_own_code = (
        stall.shared_process
        and cause in (Cause.GC, Cause.UNKNOWN, Cause.NOT_RUNNING, Cause.USER_CODE)
        and graph is None
    )
    if maybe_own_code:
        evidence += " The scheduler shares a process with your own code, which can freeze it."
    if alive:
        evidence += " The scheduler is alive." if stall.ongoing else " The scheduler is alive and has recovered."

    severity = (
        Severity.CRITICAL
        if stall.duration >= CRITICAL_SECONDS
        else Severity.INFO
        if place == Place.IMPORTS or maybe_own_code
        else Severity.WARNING
    )
    incident = Incident(
        kind=Kind.STALL,
        cause=cause,
        cluster=run.cluster,
        started=stall.started,
        duration_seconds=round(stall.duration, 3),
        headline=f"the scheduler {tense} for {span(stall.duration)}, {doing}",
        evidence=evidence,
        advice=_advice(stall, place, cause, subject),
        severity=severity,
        key=f"stall/{stall.number or stall.started}",
        ongoing=stall.ongoing,
        settled=not stall.ongoing,
        client=graph.client if graph else client,
        payload_bytes=graph.payload_bytes if graph else None,
        tasks=graph.tasks if graph else None,
        site=graph.site if graph else None,
        stack=stall.stack,
        subject=Place.IMPORTS.value if place == Place.IMPORTS else subject,
        call=graph.started if graph else None,
        confirmed=stall.id != _INFERRED,
    )
    return [incident]


def _cause_of(place: str, stall: Stall) -> Cause:
    if place == Place.OTHER_THREAD:
        return Cause.USER_CODE if stall.shared_process else Cause.UNKNOWN
    return Cause.UNKNOWN if place == Place.IMPORTS else Cause(place)


def _advice(stall: Stall, place: str, cause: Cause, subject: str | None) -> str:
    """Fewer tasks are advised only where there are many."""
    graph_tasks = stall.graph.tasks if stall.graph else None
    if place == Place.IMPORTS:
        return "Import those modules in a preload, and keep the scheduler's Python on a local disk."
    if cause == Cause.GC and max(stall.tasks or 0, graph_tasks or 0) >= _MANY_TASKS:
        return f"A full collection visits every object, and most belong to tasks. {_FEWER_TASKS}"
    if cause == Cause.GC and stall.tasks is not None:
        return (
            f"It held only {count(stall.tasks, 'task')}, so the objects are something else. "
            "`dask-vitals census ADDRESS` "
            "lists them."
        )
    if (
        cause == Cause.GRAPH_BUILD
        and stall.graph
        and subject == Stage.DESERIALIZE
        and stall.graph.payload_bytes >= 8 * MiB
    ):
        return spikes.ADVICE[Cause.GRAPH_DATA] if (graph_tasks or 0) < _MANY_TASKS else ADVICE[cause]
    if cause == Cause.GRAPH_BUILD and subject == Stage.ORDER and 0 < (graph_tasks or 0) < _MANY_TASKS:
        return spikes.ADVICE[Cause.GRAPH_SHAPE]
    return _HANDLER_ADVICE.get(subject, ADVICE[cause]) if cause == Cause.HANDLER else ADVICE[cause]


def _why_not_running(stall: Stall) -> str:
    if stall.major_faults > _FAULTS_PER_SECOND_WHEN_SWAPPING * stall.duration:
        return f"It read {stall.major_faults:,} pages back from disk, so it was swapping."
    if stall.cpu_wait_seconds > stall.duration / 2:
        return "It was waiting for a CPU: throttled, or on an overloaded machine."
    return "The process was stopped or suspended."


DIAGNOSER = Diagnoser(
    Kind.STALL,
    ADVICE,
    (Alert("DaskSchedulerStalled", "The scheduler's event loop is frozen.", "stalls"),),
    "It is sent unless the machine was asleep. A stall in an import, or one that your own code may have caused in "
    "the scheduler's process, is sent only if it lasts 30 s.",
    {Stall: diagnose},
    lambda stall: SEARCHING_SECONDS if stall.cause == Cause.UNKNOWN else 0.0,
)
