"""Why memory rose, and through whom."""

from __future__ import annotations

from dataclasses import dataclass, replace

from dask_vitals.diagnosis import phrases
from dask_vitals.diagnosis.diagnoser import Alert, Diagnoser
from dask_vitals.model import (
    OFF_LOOP_STEPS,
    RELAYED,
    Cause,
    Contribution,
    Incident,
    Kind,
    MiB,
    Rise,
    Run,
    Severity,
    Source,
    Stage,
    costs,
)
from dask_vitals.text import clock, code, count, size

SENT_GROWTH = 512 * MiB
SENT_SHARE = 0.10
CRITICAL_SHARE = 0.85

ADVICE = {
    Cause.GRAPH_DATA: (
        "Load the data on the workers, with `dd.read_parquet`, `da.from_zarr` or a task that reads it, "
        "instead of passing it in from the client."
    ),
    Cause.GRAPH_TASKS: (
        "Use larger chunks or partitions, so that there are fewer tasks. If you need this many, run the "
        "scheduler on a memory-optimised machine."
    ),
    Cause.RESULT_GATHER: (
        "Reduce before `.compute()`, or write to storage with `.to_parquet()` or `.to_zarr()`. If you need "
        "it all locally, use `client.gather(futures, direct=True)`."
    ),
    Cause.SCATTER: "Use `client.scatter(data, direct=True)`, or let the workers load the data themselves.",
    Cause.PUBLISHED_DATA: (
        "Datasets, queues and variables live in the scheduler. Put futures or paths in them instead of data, "
        "and remove what you no longer need."
    ),
    Cause.TASK_ERRORS: (
        "The scheduler keeps each failed task's exception. Keep data out of exceptions, and release failed futures."
    ),
    Cause.UNKNOWN: (
        "Check scheduler plugins, preloads and `run_on_scheduler` calls. `dask-vitals census ADDRESS` "
        "lists what fills the heap."
    ),
}
# What a source's bytes are blamed as. A graph has several causes, and a handler proves none.
CAUSES: dict[str, Cause] = {
    Source.RESULT_GATHER: Cause.RESULT_GATHER,
    Source.SCATTER: Cause.SCATTER,
    Source.PUBLISHED_DATA: Cause.PUBLISHED_DATA,
    Source.TASK_ERRORS: Cause.TASK_ERRORS,
}
TITLES = {
    Cause.GRAPH_DATA: "data inside a task graph",
    Cause.GRAPH_TASKS: "a graph with too many tasks",
    Cause.RESULT_GATHER: "a result download",
    Cause.SCATTER: "a scatter",
    Cause.PUBLISHED_DATA: "published data",
    Cause.TASK_ERRORS: "large task exceptions",
    Cause.UNKNOWN: "something unidentified",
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


def graph_cause(payload: int, tasks: int | None, step: str, growth: int) -> Cause:
    if tasks is None:
        mostly_data = step not in OFF_LOOP_STEPS or not costs.outgrows_its_data(payload, growth)
    else:
        mostly_data = costs.is_mostly_data(payload, tasks, growth)
    return Cause.GRAPH_DATA if mostly_data else Cause.GRAPH_TASKS


def _suspect(facts: Contribution, shared_process: bool) -> Suspect | None:
    if facts.source == Source.GRAPH:
        cause = graph_cause(facts.total_bytes, facts.tasks, facts.step, facts.growth_bytes)
        most = costs.most_unpacked(facts.total_bytes, (facts.tasks or 0) + facts.messages, shared_process)
        if facts.tasks is None and facts.step == Stage.MATERIALIZE and not shared_process:
            most = facts.growth_bytes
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


def culprits(run: Run, rise: Rise) -> tuple[list[Suspect], int]:
    """Those who account for the rise, and the growth that is left as a spike of unknown cause."""
    suspects = [s for facts in rise.contributions if (s := _suspect(facts, rise.shared_process))]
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


def diagnose(run: Run, rise: Rise) -> list[Incident]:
    found, unexplained = culprits(run, rise)
    alone = len(found) + bool(unexplained) == 1 and not rise.shared_process
    incidents = [_incident(run, rise, s, rise.growth_bytes if alone else s.accounted) for s in found]
    if unexplained:
        incidents.append(_incident(run, rise, None, unexplained))
    return incidents


def _severity(run: Run, growth: int, peak: int) -> Severity:
    if growth < (run.send_threshold or min(SENT_GROWTH, SENT_SHARE * run.memory_limit)):
        return Severity.INFO
    return Severity.CRITICAL if peak >= CRITICAL_SHARE * run.memory_limit else Severity.WARNING


def _incident(run: Run, rise: Rise, suspect: Suspect | None, growth: int) -> Incident:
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
        evidence=evidence + phrases.called_from(facts.site),
        advice=ADVICE[cause],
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
            did = f"{who} sent {amount} inside {graphs}{tasks} {when}. Results are not the cause"
        case Cause.GRAPH_TASKS:
            tasks = f"of {count(facts.tasks, 'task')}" if facts.tasks else "whose tasks are still being counted"
            did = f"{who} submitted {graphs} {tasks} {when}, only {amount} as sent. Results are not the cause"
        case Cause.RESULT_GATHER:
            what = f"of {code(facts.subject)}" if facts.subject else "of results"
            did = (
                f"{who} fetched {amount} {what} through the scheduler {when}, after those tasks had finished. "
                "The graph is not the cause"
            )
        case Cause.SCATTER:
            did = f"{who} scattered {amount} through the scheduler {when}. No graph is involved"
        case Cause.PUBLISHED_DATA:
            did = f"{who} put {amount} into datasets, queues or variables{pieces} {when}"
        case _:
            tasks = f"{code(facts.subject)} tasks" if facts.subject else "tasks"
            did = f"{tasks} of {who} failed with {amount} of exceptions {when}"
    return phrases.sentence(did)


def _no_evidence(rise: Rise, growth: int) -> str:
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
            (Cause.GRAPH_DATA, Cause.GRAPH_TASKS),
        ),
        Alert("DaskSchedulerResultSpike", "A result download made it jump.", "scheduler", (Cause.RESULT_GATHER,)),
        Alert("DaskSchedulerMemorySpike", "It jumped for another reason.", "scheduler"),
    ),
    "It is sent from `vitals.send-threshold`.",
    {Rise: diagnose},
)
