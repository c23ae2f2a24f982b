"""Why workers were lost."""

from __future__ import annotations

from dask_vitals.diagnosis import failures, phrases
from dask_vitals.diagnosis.diagnoser import Alert, Diagnoser
from dask_vitals.model import (
    Cause,
    Departures,
    Incident,
    Kind,
    Removal,
    Run,
    Severity,
)
from dask_vitals.text import clock, code, count, size

_KILLED_WORKER_SECONDS = 25.0  # For the fourth death, which fails the computation.

ADVICE = {
    Cause.MEMORY_ALL_TASKS: (
        "Run fewer workers or threads with more memory each, or use smaller partitions and read fewer columns."
    ),
    Cause.MEMORY_SKEWED_TASK: (
        "Raise the per-worker memory limit, even past each worker's share of the machine, since only one "
        "needs it at a time. Or repartition, so that the partitions are even."
    ),
    Cause.MANY_AT_ONCE: (
        "This may be a batch walltime, preemption or the network; the scheduler cannot tell which. Check the "
        "job or pod events. For a walltime, use `--lifetime` with `--lifetime-stagger`."
    ),
    Cause.UNKNOWN: "Read the workers' logs, and `dmesg` on their machines for kills by the kernel.",
}


def _memory_cause(loss: Departures) -> Cause:
    if loss.prefix is None or not (loss.killed_tasks or sum(loss.reasons.values()) >= 2):
        return Cause.UNKNOWN
    if loss.tasks_involved >= min(2, loss.tasks_total) and loss.tasks_done < loss.tasks_involved:
        return Cause.MEMORY_ALL_TASKS
    # Workers that leak also die late in a run, but under another task each time.
    repeated = loss.most_deaths_of_one_task >= 2 or loss.killed_tasks > 0
    return Cause.MEMORY_SKEWED_TASK if repeated and loss.tasks_done >= 3 * loss.tasks_involved else Cause.UNKNOWN


def _out_of_memory(loss: Departures, lost: int) -> tuple[Cause, str, str]:
    cause, prefix = _memory_cause(loss), code(loss.prefix or "")
    headline = {
        Cause.MEMORY_ALL_TASKS: f"no {prefix} task fits in a worker's memory",
        Cause.MEMORY_SKEWED_TASK: f"an oversized {prefix} task keeps killing workers",
        Cause.UNKNOWN: f"{count(lost, 'worker')} ran out of memory",
    }[cause]
    limit = f" of {size(loss.worker_limit)} for {count(loss.worker_threads, 'thread')}" if loss.worker_limit else ""
    evidence = f"{count(lost, 'worker')} passed the memory limit{limit} from {clock(loss.started)}"
    if loss.prefix:
        evidence += (
            f", under {count(loss.tasks_involved, 'task')} of {prefix}, when "
            f"{loss.tasks_done:,} of {loss.tasks_total:,} had finished"
        )
    return cause, headline, f"{evidence}."


def _vanished(loss: Departures, lost: int) -> tuple[Cause, str, str]:
    many = loss.most_at_once >= 10 or loss.most_at_once >= max(2, loss.workers_before / 3)
    ways = {
        Removal.SIGNAL: "were told to stop by a signal",
        Removal.TIMEOUT: "stopped answering",
        Removal.UNKNOWN: "disconnected without a reason",
    }
    how = ", ".join(f"{loss.reasons[reason]:,} {text}" for reason, text in ways.items() if loss.reasons.get(reason))
    evidence = f"From {clock(loss.started)}, {how}."
    if not loss.lost_work:
        evidence += " They held no work."
    if many:
        return (
            Cause.MANY_AT_ONCE,
            f"{lost:,} of {max(lost, loss.workers_before):,} workers left at once",
            evidence,
        )
    if loss.killed_tasks and loss.prefix:
        evidence += f" They were running {code(loss.prefix)}."
    return Cause.UNKNOWN, f"{count(lost, 'worker')} vanished", evidence


def diagnose(run: Run, loss: Departures) -> list[Incident]:
    lost, memory = sum(loss.reasons.values()), Removal.MEMORY in loss.reasons
    # Someone stopped idle workers, one or two at a time.
    stopped = set(loss.reasons) == {Removal.SIGNAL} and not loss.lost_work
    if stopped and loss.most_at_once < 3:
        return []
    cause, headline, evidence = _out_of_memory(loss, lost) if memory else _vanished(loss, lost)
    if loss.killed_tasks:
        evidence += f" {count(loss.killed_tasks, 'task')} failed with KilledWorker."
    client = loss.client if memory or loss.killed_tasks else None
    if client:
        evidence += f" The work came from {phrases.client(client)}."
    serious = loss.killed_tasks or (memory and lost >= 3) or cause != Cause.UNKNOWN
    incident = Incident(
        kind=Kind.WORKER_LOSS,
        cause=cause,
        cluster=run.cluster,
        started=loss.started,
        duration_seconds=loss.duration,
        headline=headline,
        evidence=evidence,
        advice=ADVICE[cause],
        # KilledWorker means that the computation has failed, which is news even after a warning.
        severity=Severity.INFO
        if stopped or not serious
        else Severity.CRITICAL
        if loss.killed_tasks
        else Severity.WARNING,
        key=str(loss.id),
        ongoing=loss.ongoing,
        settled=not loss.ongoing or loss.killed_tasks > 0 or cause == Cause.MANY_AT_ONCE,
        client=client,
        tasks=loss.tasks_total or None,
    )
    return [incident]


diagnose_failures = failures.diagnose  # Its released name.

DIAGNOSER = Diagnoser(
    Kind.WORKER_LOSS,
    ADVICE,
    (
        Alert(
            "DaskWorkersOutOfMemory",
            "Tasks are running workers out of memory.",
            "workers",
            (Cause.MEMORY_ALL_TASKS, Cause.MEMORY_SKEWED_TASK),
        ),
        Alert("DaskWorkersLost", "Workers left unasked.", "workers"),
    ),
    "It is sent with a cause, with `KilledWorker`, or after three memory restarts. "
    "Idle workers that were told to stop are not.",
    {Departures: diagnose},
    lambda loss: _KILLED_WORKER_SECONDS,
)
