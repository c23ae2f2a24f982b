"""Why memory rose, and through whom."""

from __future__ import annotations

from dataclasses import dataclass, replace

from dask_vitals.diagnosis import fixes, objects, phrases
from dask_vitals.diagnosis.diagnoser import Alert, Diagnoser
from dask_vitals.model import (
    OFF_LOOP_STEPS,
    RELAYED,
    Cause,
    Contents,
    Contribution,
    Incident,
    Kind,
    MemorySpike,
    MiB,
    ObjectSummary,
    Run,
    Severity,
    Source,
    Stage,
    costs,
)
from dask_vitals.text import clock, code, count, size, span

SENT_GROWTH = 512 * MiB
SENT_SHARE = 0.10
CRITICAL_SHARE = 0.85
_COMFORTABLE_SHARE = 0.7
_NOTICEABLE_SECONDS = 3.0
GRAPH_CAUSES = (Cause.GRAPH_DATA, Cause.GRAPH_TASKS, Cause.GRAPH_SHAPE)

ADVICE = {
    Cause.GRAPH_DATA: fixes.GENERAL_DATA,
    Cause.GRAPH_TASKS: (
        "Use larger chunks or partitions, so that there are fewer tasks. If you need this many, run the "
        "scheduler on a memory-optimised machine."
    ),
    Cause.RESULT_GATHER: (
        "Reduce before `.compute()`, or write to storage with `.to_parquet()` or `.to_zarr()`. If you need "
        "it all locally, use `client.gather(futures, direct=True)`, which falls back to the scheduler if it cannot "
        "reach the workers."
    ),
    Cause.SCATTER: "Use `client.scatter(data, direct=True)`, or let the workers load the data themselves.",
    Cause.PUBLISHED_DATA: (
        "Datasets, queues and variables live in the scheduler. Put futures or paths in them instead of data, "
        "and remove what you no longer need."
    ),
    Cause.TASK_ERRORS: (
        "The scheduler keeps each failed task's exception. Keep data out of exceptions, and release failed futures."
    ),
    Cause.GRAPH_SHAPE: (
        "Cut the graph into stages, with `.persist()` every few steps of the loop that builds it. Its depth is the "
        "trouble, so larger chunks will not help."
    ),
    Cause.PLUGIN_UPLOAD: (
        "Put large files on shared storage and read them in a task, or use `client.scatter(data, direct=True)`. "
        "The scheduler copies a plugin for each worker, and keeps it until `unregister_worker_plugin`."
    ),
    Cause.UNKNOWN: (
        "Check scheduler plugins, preloads and `run_on_scheduler` calls. `dask-vitals census ADDRESS` "
        "lists what fills the heap."
    ),
}
_MATERIALISING_ADVICE = (
    "Expanding this graph takes far more than the tasks that are left of it. Select what you need before you combine "
    "it, or `.persist()` in stages."
)
MESSAGE_LOG_ADVICE = (
    "Dask keeps its last 1,000 messages to each worker, with their tasks. Start the scheduler with "
    "`distributed.admin.low-level-log-length: 0`, or keep data out of the functions that you submit."
)
# What a source's bytes are blamed as. A graph has several causes, and a handler proves none.
CAUSES: dict[str, Cause] = {
    Source.RESULT_GATHER: Cause.RESULT_GATHER,
    Source.SCATTER: Cause.SCATTER,
    Source.PUBLISHED_DATA: Cause.PUBLISHED_DATA,
    Source.TASK_ERRORS: Cause.TASK_ERRORS,
    Source.PLUGIN: Cause.PLUGIN_UPLOAD,
}
TITLES = {
    Cause.GRAPH_DATA: "data inside a task graph",
    Cause.GRAPH_TASKS: "a graph with too many tasks",
    Cause.RESULT_GATHER: "a result download",
    Cause.SCATTER: "a scatter",
    Cause.PUBLISHED_DATA: "published data",
    Cause.TASK_ERRORS: "large task exceptions",
    Cause.GRAPH_SHAPE: "the shape of a task graph",
    Cause.PLUGIN_UPLOAD: "an uploaded file or plugin",
    Cause.UNKNOWN: "something unidentified",
}
_RULED_OUT = {
    Cause.GRAPH_DATA: "Results are not the cause.",
    Cause.GRAPH_TASKS: "Results are not the cause.",
    Cause.GRAPH_SHAPE: "Neither its data nor its number of tasks explains that.",
    Cause.RESULT_GATHER: "The graph is not the cause.",
    Cause.SCATTER: "No graph is involved.",
}


@dataclass(frozen=True)
class Suspect:
    cause: Cause
    accounted: int  # The growth that its measured size can explain.
    facts: Contribution
    clients: int = 1

    @property
    def weight(self) -> int:
        return max(self.accounted, self.facts.least_bytes)

    @property
    def payload(self) -> int:
        return self.facts.inflight_bytes if self.facts.source in RELAYED else self.facts.total_bytes


def graph_cause(payload: int, tasks: int | None, step: str, growth: int, building_growth: int = 0) -> Cause:
    """``building_growth`` is the part that came while it was being materialised or ordered."""
    if (
        tasks is not None
        and building_growth > growth / 2
        and costs.is_out_of_proportion(payload, tasks, building_growth)
    ):
        return Cause.GRAPH_SHAPE
    if tasks is None:
        mostly_data = step not in OFF_LOOP_STEPS or not costs.outgrows_its_data(payload, growth)
    else:
        mostly_data = costs.is_mostly_data(payload, tasks, growth)
    return Cause.GRAPH_DATA if mostly_data else Cause.GRAPH_TASKS


def _suspect(facts: Contribution, shared_process: bool) -> Suspect | None:
    if facts.source == Source.GRAPH:
        cause = graph_cause(
            facts.total_bytes, facts.tasks, facts.step, facts.growth_bytes, facts.order_bytes + facts.materialize_bytes
        )
        most = costs.most_unpacked(facts.total_bytes, (facts.tasks or 0) + facts.messages, shared_process)
        if facts.tasks is None and facts.step == Stage.MATERIALIZE and not shared_process:
            most = facts.growth_bytes
        elif not shared_process:  # There, the user's own code may have run beside it.
            most += facts.order_bytes + facts.materialize_bytes
    elif facts.source in RELAYED:
        cause, most = CAUSES[facts.source], costs.most_relayed(facts.inflight_bytes, shared_process)
    elif facts.source in CAUSES:
        cause, most = CAUSES[facts.source], costs.most_unpacked(facts.total_bytes, 0, shared_process)
    else:
        return None
    return Suspect(cause, min(facts.growth_bytes, most), facts)


def _together(suspects: list[Suspect]) -> Suspect:
    """Several clients with one cause. One is named only if it did most of it."""
    lead, total = max(suspects, key=lambda s: s.accounted), sum(s.accounted for s in suspects)
    if lead.accounted >= total * 2 / 3:
        return replace(lead, accounted=total)
    every = [suspect.facts for suspect in suspects]
    facts = Contribution(
        source=lead.facts.source,
        started=min(facts.started for facts in every),
        total_bytes=sum(facts.total_bytes for facts in every),
        inflight_bytes=sum(facts.inflight_bytes for facts in every),
        messages=sum(facts.messages for facts in every),
        tasks=sum(facts.tasks or 0 for facts in every) or None,
    )
    return Suspect(lead.cause, total, facts, len(suspects))


def culprits(run: Run, rise: MemorySpike) -> tuple[list[Suspect], int]:
    """Those who account for the rise, and the growth that is left as a spike of unknown cause."""
    suspects = [s for facts in rise.contributions if (s := _suspect(facts, rise.shared_process))]
    # Data on its way out to the workers belongs to the client that brought it.
    brought = {suspect.cause for suspect in suspects if suspect.facts.client}
    suspects = [s for s in suspects if s.facts.client or s.accounted or s.cause not in brought]
    explained = sum(suspect.accounted for suspect in suspects)
    growth = explained if rise.shared_process else rise.growth_bytes - min(rise.import_bytes, costs.ORDINARY_IMPORTS)
    if large := [suspect for suspect in suspects if suspect.weight >= run.spike_threshold]:
        rest = growth - explained - sum(suspect.facts.least_bytes for suspect in large)
        rest = growth - explained if rest >= run.spike_threshold else 0
        return large, rest if rest >= max(run.spike_threshold, sum(s.weight for s in large)) else 0
    if growth < run.spike_threshold:
        return [], 0
    groups = [_together([s for s in suspects if s.cause == cause]) for cause in {s.cause for s in suspects}]
    lead = max(groups, key=lambda suspect: (suspect.accounted, suspect.cause), default=None)
    if lead is not None and lead.accounted >= growth / 2:
        return [lead], 0
    return [], 0 if rise.shared_process else rise.growth_bytes


def diagnose(run: Run, rise: MemorySpike) -> list[Incident]:
    found, unexplained = culprits(run, rise)
    only = len(found) + bool(unexplained) == 1
    if only and found and _is_only_logged(rise, found[0]):
        return [_kept_messages(run, rise, found[0])]
    whole = only and not rise.shared_process
    incidents = [
        _incident(run, rise, s, rise.growth_bytes if whole else min(s.accounted, rise.growth_bytes), only)
        for s in found
    ]
    if unexplained:
        incidents.append(_incident(run, rise, None, unexplained))
    return incidents


def _is_only_logged(rise: MemorySpike, suspect: Suspect) -> bool:
    """Many small graphs whose tasks are long gone, so that only Dask's log of sent messages holds their data."""
    facts = suspect.facts
    gone = facts.messages > 10 and rise.tasks_gained < (facts.tasks or 0) / 2
    return suspect.cause == Cause.GRAPH_DATA and gone and rise.logged_bytes > suspect.accounted / 2


def _kept_messages(run: Run, rise: MemorySpike, suspect: Suspect) -> Incident:
    return Incident(
        kind=Kind.MEMORY_LEAK,
        cause=Cause.MESSAGE_LOG,
        cluster=run.cluster,
        started=rise.started,
        duration_seconds=rise.duration,
        headline=(
            f"the scheduler has kept {size(rise.growth_bytes)} of finished tasks, and reached {size(rise.peak_bytes)}"
        ),
        evidence=(
            f"From {clock(rise.started)}, {count(suspect.facts.messages, 'graph')} brought {size(suspect.payload)}. "
            f"Their tasks are gone, but {phrases.HOLDERS[Cause.MESSAGE_LOG]} still holds about "
            f"{size(rise.logged_bytes)}."
        ),
        advice=MESSAGE_LOG_ADVICE,
        severity=_severity(run, rise.growth_bytes, rise.peak_bytes),
        key=f"{rise.id}/logged",
        ongoing=rise.ongoing,
        settled=rise.settled,
        peak_bytes=rise.peak_bytes,
        growth_bytes=rise.growth_bytes,
    )


def _severity(run: Run, growth: int, peak: int) -> Severity:
    if growth < (run.send_threshold or min(SENT_GROWTH, SENT_SHARE * run.memory_limit)):
        return Severity.INFO
    return Severity.CRITICAL if peak >= CRITICAL_SHARE * run.memory_limit else Severity.WARNING


def _incident(run: Run, rise: MemorySpike, suspect: Suspect | None, growth: int, only: bool = False) -> Incident:
    cause = suspect.cause if suspect else Cause.UNKNOWN
    facts = suspect.facts if suspect else Contribution("", rise.started)
    peak = f"{size(rise.peak_bytes)} ({phrases.of_limit(rise.peak_bytes, run)})"
    if growth == rise.growth_bytes >= run.spike_threshold:
        headline = f"{TITLES[cause]} took the scheduler from {size(rise.baseline_bytes)} to {peak}"
    elif growth >= run.spike_threshold:
        headline = f"{TITLES[cause]} added {size(growth)} to the scheduler, which reached {peak}"
    else:
        headline = f"{TITLES[cause]} passed through memory that the scheduler mostly had already, {peak}"
    evidence = _evidence(suspect) if suspect else _no_evidence(rise, growth)
    if only and cause in _RULED_OUT:  # Beside another culprit, that would be wrong.
        evidence += f" {_RULED_OUT[cause]}"
    if rise.shared_process:
        evidence += " The scheduler shares a process with your own code, and the peak includes both."
    started = max(rise.started, facts.started)
    return Incident(
        kind=Kind.MEMORY_SPIKE,
        cause=cause,
        cluster=run.cluster,
        started=started,
        duration_seconds=round(max(0.0, rise.started + rise.duration - started), 3),
        headline=headline,
        evidence=evidence + phrases.called_from(facts.site) + objects.through(facts.contents),
        advice=_advice(run, rise, suspect, growth),
        severity=_severity(run, growth, rise.peak_bytes),
        key=f"{rise.id}/{facts.source}/{facts.client}",
        ongoing=rise.ongoing,
        settled=rise.settled,
        client=facts.client,
        payload_bytes=suspect.payload if suspect else None,
        tasks=facts.tasks,
        peak_bytes=rise.peak_bytes,
        growth_bytes=growth,
        site=facts.site,
        objects=things_of(cause, facts.contents, suspect.payload) if suspect else (),
    )


def _evidence(suspect: Suspect) -> str:
    facts, amount = suspect.facts, size(suspect.payload)
    who = "several clients" if suspect.clients > 1 else phrases.client(facts.client)
    when = f"at {clock(facts.started)}"
    pieces = f" in {facts.messages:,} messages" if facts.messages > 3 else ""
    graphs = f"{facts.messages:,} graphs" if facts.messages > 3 else "a graph"
    match suspect.cause:
        case Cause.GRAPH_DATA:
            tasks = f" of {count(facts.tasks, 'task')}" if facts.tasks else ""
            did = f"{who} sent {amount} inside {graphs}{tasks} {when}"
        case Cause.GRAPH_TASKS:
            tasks = f"of {count(facts.tasks, 'task')}" if facts.tasks else "whose tasks are still being counted"
            did = f"{who} submitted {graphs} {tasks} {when}, only {amount} as sent"
        case Cause.RESULT_GATHER:
            what = f"of {code(facts.subject)}" if facts.subject else "of results"
            did = f"{who} fetched {amount} {what} through the scheduler {when}, after those tasks had finished"
        case Cause.GRAPH_SHAPE:
            step = "order" if facts.order_bytes >= facts.materialize_bytes else "materialise"
            did = (
                f"{who} submitted {graphs} of {count(facts.tasks or 0, 'task')} and {amount} {when}, which took "
                f"{size(max(facts.order_bytes, facts.materialize_bytes))} to {step}"
            )
        case Cause.PLUGIN_UPLOAD:
            did = (
                f"{who} uploaded {code(facts.subject) if facts.subject else 'a plugin'} {when}, in {amount} of messages"
            )
        case Cause.SCATTER:
            did = f"{who} scattered {amount} through the scheduler {when}"
        case Cause.PUBLISHED_DATA:
            did = f"{who} put {amount} into datasets, queues or variables{pieces} {when}"
        case _:
            tasks = f"{code(facts.subject)} tasks" if facts.subject else "tasks"
            did = f"{tasks} of {who} failed with {amount} of exceptions {when}"
    return phrases.sentence(did) + particulars(suspect.cause, facts.contents, facts.tasks)


def particulars(cause: str, contents: Contents | None, tasks: int | None) -> str:
    """Sentences about the objects or the operations, each after a space."""
    if cause in (Cause.GRAPH_TASKS, Cause.GRAPH_SHAPE):
        return objects.operations(contents, tasks)
    if cause != Cause.GRAPH_DATA:
        return objects.in_a_transfer(contents)
    slow = contents is not None and contents.client_seconds >= _NOTICEABLE_SECONDS
    waited = (
        f" Building and serialising it took the client {span(contents.client_seconds)}." if contents and slow else ""
    )
    return objects.in_a_graph(contents) + waited


def things_of(cause: str, contents: Contents | None, payload: int) -> tuple[ObjectSummary, ...]:
    """A transfer's objects are not weighed, since they stay pickled. Their size is the transfer's."""
    things = contents.things if contents and cause not in (Cause.GRAPH_TASKS, Cause.GRAPH_SHAPE) else ()
    return tuple(replace(thing, bytes=thing.bytes or payload) for thing in things)


def advice_for(cause: Cause, contents: Contents | None) -> str:
    """What needs no number."""
    if cause == Cause.GRAPH_DATA:
        return fixes.for_data(contents)
    if cause == Cause.RESULT_GATHER:
        return fixes.for_result(contents, ADVICE[cause])
    return fixes.for_scatter(contents, ADVICE[cause]) if cause == Cause.SCATTER else ADVICE[cause]


def fewer_tasks(run: Run, contents: Contents | None, tasks: int, growth: int = 0) -> str:
    """Few enough that the graph would be no spike at all."""
    factor = fixes.times_fewer(max(growth, costs.usual(0, tasks)), min(run.spike_threshold, run.memory_limit / 4) / 2)
    return fixes.for_tasks(contents, factor)


def _advice(run: Run, rise: MemorySpike, suspect: Suspect | None, growth: int) -> str:
    if suspect is None:
        return ADVICE[Cause.UNKNOWN]
    facts, advice = suspect.facts, advice_for(suspect.cause, suspect.facts.contents)
    if suspect.cause == Cause.GRAPH_SHAPE and facts.order_bytes < facts.materialize_bytes:
        advice = _MATERIALISING_ADVICE
    if suspect.cause == Cause.GRAPH_TASKS and facts.tasks and facts.messages <= 3:
        advice = fewer_tasks(run, facts.contents, facts.tasks, growth)
    # Until the rise is over, its peak is only the highest so far.
    if rise.settled and not rise.shared_process and _severity(run, growth, rise.peak_bytes) == Severity.CRITICAL:
        advice += f" As it is, the scheduler needs {fixes.rounded_up(rise.peak_bytes / _COMFORTABLE_SHARE)} of memory."
    return advice


def _no_evidence(rise: MemorySpike, growth: int) -> str:
    evidence = (
        f"Memory rose by {size(growth)} at {clock(rise.started)}. No one graph, result or upload accounts for that."
    )
    if rise.import_bytes > growth / 3:
        evidence += " Python modules were being imported."
    for facts in rise.contributions:
        if facts.source in (Source.HANDLER, Source.OTHER) and facts.subject and facts.growth_bytes > growth / 3:
            evidence += f" It rose during {code(facts.subject)}."
    return evidence


DIAGNOSER = Diagnoser(
    Kind.MEMORY_SPIKE,
    ADVICE,
    (
        Alert(
            "DaskSchedulerGraphSpike",
            "A graph made the scheduler's memory jump.",
            "scheduler",
            GRAPH_CAUSES,
        ),
        Alert(
            "DaskSchedulerResultSpike",
            "A result download made the scheduler's memory jump.",
            "scheduler",
            (Cause.RESULT_GATHER,),
        ),
        Alert("DaskSchedulerMemorySpike", "The scheduler's memory jumped for another reason.", "scheduler"),
    ),
    "It is sent from `vitals.send-threshold`.",
    {MemorySpike: diagnose},
)
