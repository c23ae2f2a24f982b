"""Why memory rose, and through whom."""

from __future__ import annotations

from dataclasses import dataclass, replace

from dask_vitals.diagnosis import phrases
from dask_vitals.diagnosis.advice import ADVICE
from dask_vitals.model import BYTES_PER_TASK, RELAYED, Contribution, Incident, MiB, Rise, Run
from dask_vitals.text import clock, code, count, size

SENT_GROWTH = 512 * MiB
SENT_SHARE = 0.10
CRITICAL_SHARE = 0.85
_ORDINARY_IMPORTS = 256 * MiB
_PICKLE_BYTES_PER_TASK = 300

TITLES = {
    "graph_data": "data inside a task graph",
    "graph_tasks": "a graph with too many tasks",
    "result_gather": "a result download",
    "scatter": "a scatter",
    "published_data": "published data",
    "task_errors": "large task exceptions",
    "unknown": "something unidentified",
}


@dataclass(frozen=True)
class Suspect:
    cause: str
    accounted: int  # The growth that its measured size can explain.
    facts: Contribution
    clients: int = 1

    @property
    def weight(self) -> int:
        return max(self.accounted, self.facts.least_bytes)

    @property
    def payload(self) -> int:
        return self.facts.inflight_bytes if self.cause in RELAYED else self.facts.total_bytes


def graph_cause(payload: int, tasks: int | None, step: str, growth: int) -> str:
    if tasks is None:
        # Not counted yet. Data stops growing once it is unpacked; tasks go on growing.
        return "graph_tasks" if step in ("materialize", "order") and growth > 10 * payload else "graph_data"
    data = payload - tasks * _PICKLE_BYTES_PER_TASK
    # Python objects take many times their pickled size, so growth beyond the tasks' own counts as data.
    unpacked = min(growth - 2 * tasks * BYTES_PER_TASK, 50 * data)
    return "graph_data" if max(1.5 * data, unpacked) > tasks * BYTES_PER_TASK else "graph_tasks"


def _suspect(facts: Contribution, shared_process: bool) -> Suspect | None:
    """In a shared process the user's own copies grow RSS too, so the bounds are tighter."""
    cause, most = facts.source, facts.total_bytes * (10 if shared_process else 50)
    if cause in RELAYED:
        most = int(facts.inflight_bytes * (1.1 if shared_process else 2.5))
    elif cause == "graph":
        cause = graph_cause(facts.total_bytes, facts.tasks, facts.step, facts.growth_bytes)
        most += ((facts.tasks or 0) + facts.messages) * BYTES_PER_TASK * (2 if shared_process else 6)
        if facts.tasks is None and facts.step == "materialize" and not shared_process:
            most = facts.growth_bytes
    elif cause not in TITLES:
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
    growth = explained if rise.shared_process else rise.growth_bytes - min(rise.import_bytes, _ORDINARY_IMPORTS)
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


def _severity(run: Run, growth: int, peak: int) -> str:
    if growth < min(SENT_GROWTH, SENT_SHARE * run.memory_limit):
        return "info"
    return "critical" if peak >= CRITICAL_SHARE * run.memory_limit else "warning"


def _incident(run: Run, rise: Rise, suspect: Suspect | None, growth: int) -> Incident:
    cause = suspect.cause if suspect else "unknown"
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
        kind="memory_spike",
        cause=cause,
        cluster=run.cluster,
        started=started,
        duration_seconds=round(max(0.0, rise.started + rise.duration - started), 3),
        headline=headline,
        evidence=evidence + phrases.called_from(facts.site),
        advice=ADVICE["memory_spike"][cause],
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
        case "graph_data":
            tasks = f" of {count(facts.tasks, 'task')}" if facts.tasks else ""
            did = f"{who} sent {amount} inside {graphs}{tasks} {when}. Results are not the cause"
        case "graph_tasks":
            tasks = f"of {count(facts.tasks, 'task')}" if facts.tasks else "whose tasks are still being counted"
            did = f"{who} submitted {graphs} {tasks} {when}, only {amount} as sent. Results are not the cause"
        case "result_gather":
            what = f"of {code(facts.subject)}" if facts.subject else "of results"
            did = (
                f"{who} fetched {amount} {what} through the scheduler {when}, after those tasks had finished. "
                "The graph is not the cause"
            )
        case "scatter":
            did = f"{who} scattered {amount} through the scheduler {when}. No graph is involved"
        case "published_data":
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
        if facts.source in ("handler", "other") and facts.subject and facts.growth_bytes > growth / 3:
            evidence += f" It rose during {code(facts.subject)}."
    return evidence
