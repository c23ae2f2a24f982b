"""Why workers were lost, and runs in which every task failed."""

from __future__ import annotations

from dask_vitals.diagnosis import phrases
from dask_vitals.diagnosis.advice import ADVICE
from dask_vitals.model import Departures, Failures, Incident, KiB, Run
from dask_vitals.text import clock, code, count, size

_LARGE_EXCEPTION = 256 * KiB


def _memory_cause(loss: Departures) -> str:
    if loss.prefix is None or not (loss.killed_tasks or sum(loss.reasons.values()) >= 2):
        return "unknown"
    if loss.tasks_involved >= min(2, loss.tasks_total) and loss.tasks_done < loss.tasks_involved:
        return "memory_all_tasks"
    # Workers that leak also die late in a run, but under another task each time.
    repeated = loss.most_deaths_of_one_task >= 2 or loss.killed_tasks > 0
    return "memory_skewed_task" if repeated and loss.tasks_done >= 3 * loss.tasks_involved else "unknown"


def _out_of_memory(loss: Departures, lost: int) -> tuple[str, str, str]:
    cause, prefix = _memory_cause(loss), code(loss.prefix or "")
    headline = {
        "memory_all_tasks": f"no {prefix} task fits in a worker's memory",
        "memory_skewed_task": f"an oversized {prefix} task keeps killing workers",
        "unknown": f"{count(lost, 'worker')} ran out of memory",
    }[cause]
    limit = f" of {size(loss.worker_limit)} for {count(loss.worker_threads, 'thread')}" if loss.worker_limit else ""
    evidence = f"{count(lost, 'worker')} passed the memory limit{limit} from {clock(loss.started)}"
    if loss.prefix:
        evidence += (
            f", under {count(loss.tasks_involved, 'task')} of {prefix}, when "
            f"{loss.tasks_done:,} of {loss.tasks_total:,} had finished"
        )
    return cause, headline, f"{evidence}."


def _vanished(loss: Departures, lost: int) -> tuple[str, str, str]:
    many = loss.most_at_once >= 10 or loss.most_at_once >= max(2, loss.workers_before / 3)
    ways = {
        "signal": "were told to stop by a signal",
        "timeout": "stopped answering",
        "unknown": "disconnected without a reason",
    }
    how = ", ".join(f"{loss.reasons[reason]:,} {text}" for reason, text in ways.items() if loss.reasons.get(reason))
    evidence = f"From {clock(loss.started)}, {how}."
    if not loss.lost_work:
        evidence += " They held no work."
    if many:
        return (
            "many_at_once",
            f"{lost:,} of {max(lost, loss.workers_before):,} workers left at once",
            evidence,
        )
    if loss.killed_tasks and loss.prefix:
        evidence += f" They were running {code(loss.prefix)}."
    return "unknown", f"{count(lost, 'worker')} vanished", evidence


def diagnose(run: Run, loss: Departures) -> list[Incident]:
    lost, memory = sum(loss.reasons.values()), "memory" in loss.reasons
    # Someone stopped idle workers, one or two at a time.
    stopped = set(loss.reasons) == {"signal"} and not loss.lost_work
    if stopped and loss.most_at_once < 3:
        return []
    cause, headline, evidence = _out_of_memory(loss, lost) if memory else _vanished(loss, lost)
    if loss.killed_tasks:
        evidence += f" {count(loss.killed_tasks, 'task')} failed with KilledWorker."
    client = loss.client if memory or loss.killed_tasks else None
    if client:
        evidence += f" The work came from {phrases.client(client)}."
    serious = loss.killed_tasks or (memory and lost >= 3) or cause != "unknown"
    incident = Incident(
        kind="worker_loss",
        cause=cause,
        cluster=run.cluster,
        started=loss.started,
        duration_seconds=loss.duration,
        headline=headline,
        evidence=evidence,
        advice=ADVICE["worker_loss"][cause],
        # KilledWorker means that the computation has failed, which is news even after a warning.
        severity="info" if stopped or not serious else "critical" if loss.killed_tasks else "warning",
        key=str(loss.id),
        ongoing=loss.ongoing,
        settled=not loss.ongoing or loss.killed_tasks > 0 or cause == "many_at_once",
        client=client,
        tasks=loss.tasks_total or None,
    )
    return [incident]


def diagnose_failures(run: Run, failures: Failures) -> list[Incident]:
    if failures.mean_error_bytes >= _LARGE_EXCEPTION:
        return []  # Those are told as a spike or a leak.
    last = f" The last was {code(failures.prefix)}, from {phrases.client(failures.client)}." if failures.prefix else ""
    incident = Incident(
        kind="task_failure",
        cause="all_tasks",
        cluster=run.cluster,
        started=failures.started,
        duration_seconds=failures.duration,
        headline="every task is failing, from the first one on",
        evidence=f"{count(failures.tasks, 'task')} failed from {clock(failures.started)}, and none finished.{last}",
        advice=ADVICE["task_failure"]["all_tasks"],
        severity="warning",
        key=str(failures.id),
        ongoing=failures.ongoing,
        client=failures.client,
        tasks=failures.tasks,
    )
    return [incident]
