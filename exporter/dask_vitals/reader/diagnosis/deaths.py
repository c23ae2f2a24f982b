"""What a scheduler was doing when it died, what held its memory, and what pushed it over."""

from __future__ import annotations

from dataclasses import dataclass, replace

from dask_vitals.common.text import clock, code, count, size, span
from dask_vitals.model import (
    DEATH_KEY,
    HOLDERS,
    Activity,
    Cause,
    Contents,
    Contribution,
    Incident,
    Kind,
    Liveness,
    MemorySpike,
    Recording,
    Run,
    Severity,
    Source,
    Stage,
    Stall,
    costs,
)
from dask_vitals.reader.diagnosis import fixes, leaks, phrases, spikes, stalls
from dask_vitals.reader.diagnosis.diagnoser import Alert, Diagnoser
from dask_vitals.reader.diagnosis.spike_causes import TITLES, WORDING, cause_of

_DIED = (Alert("DaskSchedulerDied", "The scheduler ended without shutting down.", "scheduler"),)
_ROUTINE = "The scheduler lived in a script or a notebook, and had memory to spare. Those are often ended by a signal."
_FILLERS = TITLES | {
    Cause.TASK_HISTORY: "old task names",
    Cause.LOGS: "logged events",
    Cause.MESSAGE_LOG: "kept messages",
}


# A death is no episode, since the probe cannot write it. It takes the cause of the spike, leak or stall before it.
_CAUSES = tuple(
    replace(record, runbook=None)
    for before in (spikes.DIAGNOSER, stalls.DIAGNOSER, leaks.DIAGNOSER)
    for record in before.causes
    if record.cause != Cause.UNKNOWN
)
_AFTER_A_KILL = "Give the scheduler more memory, and check what else shares its memory limit."
_AFTER_A_DEATH = (
    "Look for who ended it: the scheduler's log, `dmesg`, `kubectl describe pod` or `sacct`. A "
    "walltime, an eviction and a failed liveness check all look like this."
)
_AFTER_A_SILENCE = "Check its job with `squeue` or `sacct`, or run `dask-vitals explain` on its own machine."

OOM_DIAGNOSER = Diagnoser(Kind.OOM_KILL, _CAUSES, _DIED, "Every kill is serious.")
DIAGNOSER = Diagnoser(
    Kind.DEATH, _CAUSES, _DIED, "Every death is serious, except that of a `LocalCluster` script with memory to spare."
)
SILENCE_DIAGNOSER = Diagnoser(
    Kind.SILENCE,
    causes=(),
    alerts=(Alert("DaskSchedulerSilent", "A scheduler on another machine has stopped writing.", "scheduler"),),
    sent="It has lasted 2 minutes, or 30 s without a connection, and is not "
    "that of a `LocalCluster` script with memory to spare.",
)


@dataclass(frozen=True)
class MemorySuspect:
    """Work that was taking memory at the end."""

    cause: str
    weight: int
    rss_before: int
    client: str | None
    payload: int
    tasks: int | None
    site: str | None
    contents: Contents | None = None

    def describe(self) -> str:
        facts = Contribution("", 0.0, self.client, tasks=self.tasks)
        return WORDING[self.cause].doing.format(**spikes.wording(facts, self.payload))


def _suspect_of(activity: Activity, peak: int, shared_process: bool) -> MemorySuspect | None:
    cause, weight = cause_of(Contribution(activity.source, 0.0)), activity.payload_bytes
    if activity.source == Source.GRAPH:
        grown = peak - activity.rss_before if activity.rss_before and not shared_process else 0
        ordering = activity.step == Stage.ORDER
        cause = spikes.graph_cause(activity.payload_bytes, activity.tasks, activity.step, grown, grown * ordering)
        most = costs.most_unpacked(activity.payload_bytes, activity.tasks or 0)
        counted = cause != Cause.GRAPH_SHAPE and (activity.tasks is not None or activity.step != Stage.MATERIALIZE)
        weight = max(weight, costs.usual(0, activity.tasks or 0), min(grown, most) if counted else grown)
    if cause == Cause.UNKNOWN:
        return None
    known = activity.client, activity.payload_bytes, activity.tasks, activity.site, activity.contents
    return MemorySuspect(cause, weight, activity.rss_before or peak, *known)


def _suspects(recording: Recording, peak: int, shared_process: bool, short_of_memory: bool) -> list[MemorySuspect]:
    suspects = [
        suspect for activity in recording.activities if (suspect := _suspect_of(activity, peak, shared_process))
    ]
    for spike in recording.episodes:
        if isinstance(spike, MemorySpike) and spike.ongoing and (short_of_memory or not spike.settled):
            for found in spikes.culprits(recording.run, spike)[0]:
                known = found.facts.client, found.payload, found.facts.tasks, found.facts.site, found.facts.contents
                suspects.append(MemorySuspect(found.cause, found.weight, spike.baseline_bytes, *known))
    return suspects


def _holders(recording: Recording, rss: int) -> dict[Cause, float]:
    tables = recording.status.tables if recording.status else {}
    held = {Cause(name): nbytes for name, nbytes in tables.get("memory_held_bytes", {}).items() if name in HOLDERS}
    tasks = sum(tables.get("tasks", {}).values())
    held[Cause.GRAPH_TASKS] = tasks * costs.BYTES_PER_TASK
    # Data in a graph stays for as long as its tasks do, so it counts only if memory never came down since.
    low = rss
    for spike in sorted((e for e in recording.episodes if isinstance(e, MemorySpike)), key=lambda e: -e.started):
        if tasks and not spike.ongoing and low >= spike.baseline_bytes + spike.growth_bytes / 2:
            found = spikes.culprits(recording.run, spike)[0]
            held[Cause.GRAPH_DATA] = held.get(Cause.GRAPH_DATA, 0) + sum(
                s.payload for s in found if s.cause == Cause.GRAPH_DATA
            )
        low = min(low, spike.baseline_bytes)
    return held


def diagnose(recording: Recording, liveness: Liveness) -> Incident:
    run, live_state, death_record = recording.run, recording.live_state, liveness.death_record
    oom = death_record is not None and death_record.oom_killed
    shared = recording.status is not None and recording.status.shared_process
    peak = max(live_state.rss if live_state else 0, death_record.rss if death_record else 0)
    short_of_memory = oom or peak >= spikes.CRITICAL_SHARE * run.memory_limit
    suspect = max(_suspects(recording, peak, shared, short_of_memory), key=lambda suspect: suspect.weight, default=None)
    before = min(suspect.rss_before, peak) if suspect else peak
    holder, held = max(_holders(recording, before).items(), key=lambda item: item[1])
    stall = next((e for e in recording.episodes if isinstance(e, Stall) and e.ongoing), None)
    frozen = stalls.diagnose(run, stall)[0] if stall else None

    cause: str
    big_enough = min(run.spike_threshold, spikes.SENT_SHARE * run.memory_limit)
    # With memory to spare, being busy when someone killed it is no fault.
    short_of_memory |= suspect is not None and before + costs.WORST_COPIES * suspect.weight > run.memory_limit
    blamed = suspect if suspect and short_of_memory and suspect.weight >= max(big_enough, before / 3) else None
    if short_of_memory and held >= peak / 2 and (blamed is None or (held > blamed.weight and holder != blamed.cause)):
        cause, blamed = holder, None
    else:
        cause = blamed.cause if blamed else frozen.cause if frozen and not oom else Cause.UNKNOWN

    died = recording.last_heard + (death_record.silence if death_record else 0.0)
    evidence = f"At {clock(died)} it was {_doing(recording, suspect)}"
    evidence += f", and had been frozen for {span(frozen.duration_seconds)}." if frozen else "."
    evidence += f" It used {size(peak)} when last measured ({phrases.of_limit(peak, run)})"
    evidence += f", and {size(before)} before that began." if suspect and before < peak else "."
    if blamed:
        evidence += spikes.particulars(blamed.cause, blamed.contents, blamed.tasks)
    if held >= before / 4:
        evidence += f" About {size(min(held, before))} was held by {phrases.HOLDERS[holder]}."
    elif short_of_memory and not blamed:
        evidence += " What held it is unknown."
    if run.mirrored:
        evidence += " This is judged from what arrived over Dask's connection before it broke."
    elif not oom:
        evidence += " It did not shut down cleanly, and nothing shows who ended it."

    kind = Kind.OOM_KILL if oom else Kind.DEATH
    filler = _FILLERS.get(cause) if cause != Cause.UNKNOWN else None
    if oom:
        headline = f"{filler or 'something unidentified'} ran the scheduler out of memory, and the kernel killed it"
    elif filler:
        headline = f"the scheduler died as {filler} filled its memory"
    else:
        headline = "the scheduler died while frozen" if frozen else "the scheduler died"
    routine = shared and not short_of_memory
    culprit = blamed or (frozen if frozen and cause == frozen.cause else None)
    return Incident(
        kind=kind,
        cause=cause,
        cluster=run.cluster,
        started=died,
        duration_seconds=0.0,
        headline=headline,
        evidence=evidence + phrases.called_from(culprit.site if culprit else None),
        advice=_advice(run, cause, oom, blamed, frozen),
        objects=spikes.things_of(cause, blamed.contents, blamed.payload) if blamed else (),
        severity=Severity.INFO if routine else Severity.CRITICAL,
        reason=_ROUTINE if routine else "",
        key=DEATH_KEY,
        client=culprit.client if culprit else None,
        payload_bytes=blamed.payload if blamed else None,
        tasks=culprit.tasks if culprit else None,
        peak_bytes=peak or None,
        growth_bytes=peak - before if blamed else None,
        site=culprit.site if culprit else None,
        built_at=spikes.built_at(cause, blamed.contents) if blamed else None,
        stack=frozen.stack if frozen else (),
    )


def _advice(run: Run, cause: str, oom: bool, blamed: MemorySuspect | None, frozen: Incident | None) -> str:
    if blamed is not None and cause == Cause.GRAPH_TASKS and blamed.tasks:
        needed = fixes.rounded_up(blamed.rss_before + costs.to_hold_tasks(blamed.tasks))
        return f"{spikes.fewer_tasks(run, blamed.contents, blamed.tasks)} As it is, the scheduler needs about {needed}."
    if blamed is not None:
        return spikes.advice_for(cause, blamed.contents)
    if frozen is not None and cause == frozen.cause and cause != Cause.UNKNOWN:
        return frozen.advice
    return DIAGNOSER.advice.get(cause, _AFTER_A_KILL if oom else _AFTER_A_DEATH)


def diagnose_silence(recording: Recording, liveness: Liveness) -> Incident:
    """For a scheduler on another machine whose lock cannot be seen from here."""
    run, rss = recording.run, recording.live_state.rss if recording.live_state else 0
    shared = recording.status is not None and recording.status.shared_process
    suspect = max(_suspects(recording, rss, shared, False), key=lambda suspect: suspect.weight, default=None)
    routine = shared and rss < spikes.CRITICAL_SHARE * run.memory_limit
    unseen = "Its process and its lock cannot be seen from here."
    seconds, advice = liveness.unheard, _AFTER_A_SILENCE
    headline = f"the scheduler has written nothing for {span(seconds)}, so it is frozen, cut off or gone"
    if liveness.cut_off_at is not None:
        headline = f"lost contact with the scheduler {span(seconds)} ago, so it is cut off or gone"
        unseen = "Only Dask's connection led to it, and that cannot be made again. How it ended, if it has, is unknown."
        advice = f"Check the tunnel or the network. {advice}"
    elif run.mirrored:
        unseen = "Its recording arrives over Dask's own connection, where a freeze shows as silence until it ends."
    return Incident(
        kind=Kind.SILENCE,
        cause=Cause.UNKNOWN,
        cluster=run.cluster,
        started=recording.last_heard,
        duration_seconds=round(seconds, 3),
        headline=headline,
        evidence=(
            f"At {clock(recording.last_heard)} it was {_doing(recording, suspect)}, and used {size(rss)} "
            f"({phrases.of_limit(rss, run)}). {unseen}"
        ),
        advice=advice,
        severity=Severity.INFO if routine else Severity.CRITICAL,
        reason=_ROUTINE if routine else "",
        key=f"silence/{recording.last_heard}",
        ongoing=True,
        peak_bytes=rss or None,
        confirmed=False,
    )


def _doing(recording: Recording, suspect: MemorySuspect | None) -> str:
    if suspect is not None:
        return suspect.describe()
    if recording.collection is not None and recording.collection.running:
        return "collecting garbage"
    for activity in recording.activities:
        if activity.source in (Source.HANDLER, Source.OTHER) and activity.subject:
            return f"handling {code(activity.subject)}"
    running = recording.status.tables.get("tasks", {}).get("processing", 0) if recording.status else 0
    return f"running {count(int(running), 'task')}" if running else "idle"
