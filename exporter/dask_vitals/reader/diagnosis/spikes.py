"""Why memory rose, and through whom.

Each piece of work that reaches the threshold by itself is an incident. Smaller ones must together explain half of the
rise, and a client is named if it sent two thirds of that. Ordinary imports do not count. In a process that the
scheduler shares with the user's code, only the growth that its own traffic explains counts.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from dask_vitals.common.text import clock, code, count, size, span
from dask_vitals.model import (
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
from dask_vitals.reader.diagnosis import fixes, objects, phrases, spike_causes
from dask_vitals.reader.diagnosis.diagnoser import Alert, Diagnoser, Verdict, unless
from dask_vitals.reader.diagnosis.spike_causes import TITLES, WORDING, cause_of

SENT_GROWTH = 512 * MiB
SENT_SHARE = 0.10
CRITICAL_SHARE = 0.85
_COMFORTABLE_SHARE = 0.7
_NOTICEABLE_SECONDS = 3.0
GRAPH_CAUSES = (Cause.GRAPH_DATA, Cause.GRAPH_TASKS, Cause.GRAPH_SHAPE)

_MATERIALISING_ADVICE = (
    "Expanding this graph takes far more than the tasks that are left of it. Select what you need before you combine "
    "it, or `.persist()` in stages."
)
MESSAGE_LOG_ADVICE = (
    "Dask keeps its last 1,000 messages to each worker, with their tasks. Start the scheduler with "
    "`distributed.admin.low-level-log-length: 0`, or keep data out of the functions that you submit."
)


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
        return self.facts.inflight_bytes if self.facts.source in RELAYED else self.facts.total_bytes


def graph_cause(payload: int, tasks: int | None, step: str, growth: int, building_growth: int = 0) -> str:
    """``building_growth`` is the part that came while it was being materialised or ordered."""
    return cause_of(
        Contribution(Source.GRAPH, 0.0, None, growth, payload, tasks=tasks, step=step, order_bytes=building_growth)
    )


def _suspect(facts: Contribution, shared_process: bool) -> Suspect | None:
    if (cause := cause_of(facts)) == Cause.UNKNOWN:
        return None
    if facts.source == Source.GRAPH:
        most = costs.most_unpacked(facts.total_bytes, (facts.tasks or 0) + facts.messages, shared_process)
        if facts.tasks is None and facts.step == Stage.MATERIALIZE and not shared_process:
            most = facts.growth_bytes
        elif not shared_process:  # There, the user's own code may have run beside it.
            most += facts.order_bytes + facts.materialize_bytes
    elif facts.source in RELAYED:
        most = costs.most_relayed(facts.inflight_bytes, shared_process)
    else:
        most = costs.most_unpacked(facts.total_bytes, 0, shared_process)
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


def culprits(run: Run, spike: MemorySpike) -> tuple[list[Suspect], int]:
    """Those who account for the rise, and the growth that is left as a spike of unknown cause."""
    suspects = [s for facts in spike.contributions if (s := _suspect(facts, spike.shared_process))]
    # Data on its way out to the workers belongs to the client that brought it.
    brought = {suspect.cause for suspect in suspects if suspect.facts.client}
    suspects = [s for s in suspects if s.facts.client or s.accounted or s.cause not in brought]
    explained = sum(suspect.accounted for suspect in suspects)
    growth = explained if spike.shared_process else spike.growth_bytes - min(spike.import_bytes, costs.ORDINARY_IMPORTS)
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
    return [], 0 if spike.shared_process else spike.growth_bytes


def diagnose(run: Run, spike: MemorySpike) -> list[Incident]:
    found, unexplained = culprits(run, spike)
    only = len(found) + bool(unexplained) == 1
    if only and found and _is_only_logged(spike, found[0]):
        return [_kept_messages(run, spike, found[0])]
    whole = only and not spike.shared_process
    incidents = [
        _incident(run, spike, s, spike.growth_bytes if whole else min(s.accounted, spike.growth_bytes), only)
        for s in found
    ]
    if unexplained:
        incidents.append(_incident(run, spike, None, unexplained))
    return incidents


def _is_only_logged(spike: MemorySpike, suspect: Suspect) -> bool:
    """Many small graphs whose tasks are long gone, so that only Dask's log of sent messages holds their data."""
    facts = suspect.facts
    gone = facts.messages > 10 and spike.tasks_gained < (facts.tasks or 0) / 2
    return suspect.cause == Cause.GRAPH_DATA and gone and spike.logged_bytes > suspect.accounted / 2


def _kept_messages(run: Run, spike: MemorySpike, suspect: Suspect) -> Incident:
    verdict = Verdict(
        f"the scheduler has kept {size(spike.growth_bytes)} of finished tasks, and reached {size(spike.peak_bytes)}",
        f"Starting at {clock(spike.started)}, {count(suspect.facts.messages, 'graph')} brought "
        f"{size(suspect.payload)}. "
        f"Their tasks are gone, but {phrases.HOLDERS[Cause.MESSAGE_LOG]} still holds about {size(spike.logged_bytes)}.",
        MESSAGE_LOG_ADVICE,
        facts={"key": f"{spike.id}/logged"},
        cause=Cause.MESSAGE_LOG,
    )
    return replace(_rated(run, spike, verdict, spike.growth_bytes), kind=Kind.MEMORY_LEAK)


def _serious_growth(run: Run) -> float:
    return run.send_threshold or min(SENT_GROWTH, SENT_SHARE * run.memory_limit)


def _is_critical(run: Run, spike: MemorySpike, growth: int) -> bool:
    return growth >= _serious_growth(run) and spike.peak_bytes >= CRITICAL_SHARE * run.memory_limit


def _rated(run: Run, spike: MemorySpike, verdict: Verdict, growth: int) -> Incident:
    least = _serious_growth(run)
    minor = unless(growth >= least, f"Memory grew by {size(growth)}, and `vitals.send-threshold` is {size(least)}.")
    severity = Severity.CRITICAL if _is_critical(run, spike, growth) else Severity.WARNING
    memory = {"peak_bytes": spike.peak_bytes, "growth_bytes": growth}
    return DIAGNOSER.incident(
        run, spike, replace(verdict, minor=minor), severity=severity, settled=spike.settled, **memory
    )


def _incident(run: Run, spike: MemorySpike, suspect: Suspect | None, growth: int, only: bool = False) -> Incident:
    cause = suspect.cause if suspect else Cause.UNKNOWN
    facts = suspect.facts if suspect else Contribution("", spike.started)
    peak = f"{size(spike.peak_bytes)} ({phrases.of_limit(spike.peak_bytes, run)})"
    if growth == spike.growth_bytes >= run.spike_threshold:
        headline = f"{TITLES[cause]} took the scheduler from {size(spike.baseline_bytes)} to {peak}"
    elif growth >= run.spike_threshold:
        headline = f"{TITLES[cause]} added {size(growth)} to the scheduler, which reached {peak}"
    else:
        headline = f"{TITLES[cause]} mostly reused memory that the scheduler had already, and it reached {peak}"
    evidence = _evidence(suspect, only) if suspect else _no_evidence(spike, growth)
    if spike.shared_process:
        evidence += " The scheduler shares a process with your own code, and the peak includes both."
    evidence += phrases.called_from(facts.site) + objects.through(facts.contents)
    started = max(spike.started, facts.started)
    fields = {
        "started": started,
        "duration_seconds": round(max(0.0, spike.started + spike.duration - started), 3),
        "key": f"{spike.id}/{facts.source}/{facts.client}",
        "client": facts.client,
        "payload_bytes": suspect.payload if suspect else None,
        "tasks": facts.tasks,
        "site": facts.site,
        "built_at": built_at(cause, facts.contents),
        "objects": things_of(cause, facts.contents, suspect.payload) if suspect else (),
    }
    advice = _advice(run, spike, suspect, growth) if suspect else spike_causes.unknown.advice
    return _rated(run, spike, Verdict(headline, evidence, advice, facts=fields, cause=cause), growth)


def wording(facts: Contribution, payload: int, clients: int = 1) -> dict[str, str]:
    """What a ``Wording``'s templates may use."""
    step = "order" if facts.order_bytes >= facts.materialize_bytes else "materialise"
    return {
        "who": "several clients" if clients > 1 else phrases.client(facts.client),
        "when": f"at {clock(facts.started)}",
        "amount": size(payload),
        "graphs": f"{facts.messages:,} graphs" if facts.messages > 3 else "a graph",
        "tasks": count(facts.tasks, "task") if facts.tasks else "tasks that were not yet counted",
        "of_tasks": f" of {count(facts.tasks, 'task')}" if facts.tasks else "",
        "in_messages": f" in {facts.messages:,} messages" if facts.messages > 3 else "",
        "subject": f"{code(facts.subject)} " if facts.subject else "",
        "subject_or_results": code(facts.subject) if facts.subject else "results",
        "subject_or_plugin": code(facts.subject) if facts.subject else "a plugin",
        "building": f"{size(max(facts.order_bytes, facts.materialize_bytes))} to {step}",
    }


def _evidence(suspect: Suspect, only: bool) -> str:
    record, facts = WORDING[suspect.cause], suspect.facts
    evidence = phrases.sentence(record.did.format(**wording(facts, suspect.payload, suspect.clients)))
    evidence += particulars(suspect.cause, facts.contents, facts.tasks)
    return f"{evidence} {record.rules_out}" if only and record.rules_out else evidence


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


def built_at(cause: str, contents: Contents | None) -> str | None:
    """The line that made most of the tasks, put the data in, or made the result so large."""
    if contents is None or cause == Cause.GRAPH_SHAPE:
        return None
    built = contents.cut if cause == Cause.GRAPH_TASKS else contents.made
    return built.site if built else None


def things_of(cause: str, contents: Contents | None, payload: int) -> tuple[ObjectSummary, ...]:
    """A transfer's objects are not weighed, since they stay pickled. Their size is the transfer's."""
    things = contents.things if contents and cause not in (Cause.GRAPH_TASKS, Cause.GRAPH_SHAPE) else ()
    return tuple(replace(thing, bytes=thing.bytes or payload) for thing in things)


def advice_for(cause: str, contents: Contents | None) -> str:
    """What needs no number."""
    return WORDING[cause].tailor(contents, DIAGNOSER.advice[cause])


def fewer_tasks(run: Run, contents: Contents | None, tasks: int, growth: int = 0) -> str:
    """Few enough that the graph would be no spike at all."""
    factor = fixes.times_fewer(max(growth, costs.usual(0, tasks)), min(run.spike_threshold, run.memory_limit / 4) / 2)
    return fixes.for_tasks(contents, factor)


def _advice(run: Run, spike: MemorySpike, suspect: Suspect, growth: int) -> str:
    facts, advice = suspect.facts, advice_for(suspect.cause, suspect.facts.contents)
    if suspect.cause == Cause.GRAPH_SHAPE and facts.order_bytes < facts.materialize_bytes:
        advice = _MATERIALISING_ADVICE
    if suspect.cause == Cause.GRAPH_TASKS and facts.tasks and facts.messages <= 3:
        advice = fewer_tasks(run, facts.contents, facts.tasks, growth)
    # Until the rise is over, its peak is only the highest so far.
    if spike.settled and not spike.shared_process and _is_critical(run, spike, growth):
        advice += f" As it is, the scheduler needs {fixes.rounded_up(spike.peak_bytes / _COMFORTABLE_SHARE)} of memory."
    return advice


def _no_evidence(spike: MemorySpike, growth: int) -> str:
    evidence = (
        f"Memory rose by {size(growth)} at {clock(spike.started)}. No one graph, result or upload accounts for that."
    )
    if spike.import_bytes > growth / 3:
        evidence += " Python modules were being imported."
    for facts in spike.contributions:
        if facts.source in (Source.HANDLER, Source.OTHER) and facts.subject and facts.growth_bytes > growth / 3:
            evidence += f" It rose during {code(facts.subject)}."
    return evidence


DIAGNOSER = Diagnoser(
    Kind.MEMORY_SPIKE,
    causes=spike_causes.CAUSES,
    episodes={MemorySpike: diagnose},
    alerts=(Alert("DaskSchedulerMemorySpike", "The scheduler's memory jumped for another reason.", "scheduler"),),
    sent="Memory grew by `vitals.send-threshold`.",
    dismissal="Memory rose, but apart from imports and your own code in that process, by less than "
    "`vitals.spike-threshold`.",
)
