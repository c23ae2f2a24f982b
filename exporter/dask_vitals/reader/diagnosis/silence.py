"""The stall that the probe cannot write, because it is frozen too."""

from __future__ import annotations

from dataclasses import replace

from dask_vitals.model import (
    BUILD_STEPS,
    LIVE_STATE_SECONDS,
    RUN_ON_SCHEDULER,
    Episode,
    Liveness,
    LiveState,
    Place,
    Recording,
    Share,
    Source,
    Stall,
)

SILENT_SECONDS = LIVE_STATE_SECONDS + 0.2  # A silence this long is no mere delay between two live states.
INFERRED = 0  # The id of a stall that the probe has not written.


def silent_shares(recording: Recording, liveness: Liveness) -> tuple[Share, ...]:
    """Where the time has gone since the probe fell silent, going by what it wrote just before."""
    live_state, collection, seconds = recording.live_state, recording.collection, liveness.silence
    if live_state is None or seconds < SILENT_SECONDS:
        return ()
    if liveness.stopped:
        return (Share(Place.NOT_RUNNING, seconds),)
    in_call = any(activity.source == Source.HANDLER for activity in live_state.activities)
    idle = liveness.cpu_seconds is not None and liveness.cpu_seconds - live_state.cpu_seconds < seconds / 10
    if idle and not (in_call or liveness.loop_waits_for_gil):
        return (Share(Place.NOT_RUNNING, seconds),)
    collecting = 0.0
    if collection is not None and collection.running:
        collecting = max(0.0, min(seconds, live_state.time + seconds - collection.started))
    graph = next((a for a in live_state.activities if a.source == Source.GRAPH and a.step in BUILD_STEPS), None)
    if in_call:
        rest = Share(Place.HANDLER, seconds - collecting, RUN_ON_SCHEDULER)
    elif graph is not None:
        rest = Share(Place.GRAPH_BUILD, seconds - collecting, graph.step, graph.client)
    else:
        rest = Share(Place.OTHER_THREAD if liveness.loop_waits_for_gil else Place.UNKNOWN, seconds - collecting)
    return Share(Place.GC, collecting), rest


def lag(live_state: LiveState | None, silence: float) -> float:
    """The event loop's lag now. It errs low, since the loop may have run for part of a silence."""
    if live_state is None:
        return 0.0
    return live_state.lag + max(0.0, silence - LIVE_STATE_SECONDS - 0.1)


def with_silence(recording: Recording, liveness: Liveness) -> tuple[Episode, ...]:
    """The episodes, with the stall that the probe cannot write because it is frozen too."""
    live_state, shares = recording.live_state, silent_shares(recording, liveness)
    duration = lag(live_state, liveness.silence)
    if live_state is None or not shares or recording.closed or duration < recording.run.stall_threshold:
        return recording.episodes
    others = [e for e in recording.episodes if not (isinstance(e, Stall) and e.ongoing)]
    known = next((e for e in recording.episodes if isinstance(e, Stall) and e.ongoing), None)
    if known is None:
        graph = next((a for a in live_state.activities if a.source == Source.GRAPH and a.step in BUILD_STEPS), None)
        shared = recording.status is not None and recording.status.shared_process
        tasks = round(sum(recording.status.tables.get("tasks", {}).values())) if recording.status else None
        # Of the time before the silence, all that is known is what was under way.
        before = (replace(shares[-1], seconds=live_state.lag),)
        started = round(live_state.time + liveness.silence - duration, 3)
        known = Stall(
            INFERRED,
            started,
            0.0,
            True,
            before,
            graph=graph,
            shared_process=shared,
            number=live_state.next_stall,
            tasks=tasks,
        )
    return (*others, replace(known, duration=duration, shares=known.shares + shares))
