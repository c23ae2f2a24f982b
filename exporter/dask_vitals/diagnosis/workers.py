"""Why workers were lost."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from dask_vitals.diagnosis import fixes, footprints, phrases
from dask_vitals.diagnosis.diagnoser import Alert, Diagnoser
from dask_vitals.model import Cause, Departures, Ending, Incident, Kind, MiB, Removal, Run, Severity, costs
from dask_vitals.text import clock, code, count, size, span

_KILLED_WORKER_SECONDS = 25.0  # For the fourth death, which fails the computation.
# As nannies report them. A process sends these to itself, whereas others come from outside.
_CRASHES = {
    "signal 4": "SIGILL",
    "signal 6": "SIGABRT",
    "signal 7": "SIGBUS",
    "signal 8": "SIGFPE",
    "signal 11": "SIGSEGV",
}
_PAUSE_SHARE = 0.8
_SIGKILL = "signal 9"

ADVICE = {
    Cause.MEMORY_ALL_TASKS: (
        "Run fewer workers or threads with more memory each, or use smaller partitions and read fewer columns."
    ),
    Cause.MEMORY_SKEWED_TASK: (
        "Raise the per-worker memory limit, even past each worker's share of the machine, since only one "
        "needs it at a time. Or repartition, so that the partitions are even."
    ),
    **footprints.ADVICE,
    Cause.RESULT_GATHER: (
        "Sending a result makes a second copy of it on its worker. Write it to storage from the task, return it in "
        "parts, or give workers room for it twice."
    ),
    Cause.TASK_CRASH: (
        "Run that task's input in your own process, with `PYTHONFAULTHANDLER=1`. Look for a corrupt file, a library "
        "that is not thread-safe, or a call that exits."
    ),
    Cause.HEARTBEAT_TIMEOUT: (
        "Raise `distributed.scheduler.worker-ttl` above the length of that call, or make the call in a subprocess."
    ),
    Cause.MANY_AT_ONCE: (
        "This may be a batch walltime, preemption or the network; the scheduler cannot tell which. Check the "
        "job or pod events. For a walltime, use `--lifetime` with `--lifetime-stagger`."
    ),
    Cause.WALLTIME: (
        "Give the workers' jobs a longer walltime. Or set `--lifetime` a little below it, with `--lifetime-stagger` "
        "and `cluster.adapt()`, so that workers hand over their results and are replaced."
    ),
    Cause.UNKNOWN: "Read the workers' logs, and `dmesg` on their machines for kills by the kernel.",
}
_ENDINGS: dict[str, tuple[str, str]] = {
    Ending.WALLTIME: ("reached the walltime", ADVICE[Cause.WALLTIME]),
    Ending.MEMORY: (
        "ran out of memory",
        "Ask for more memory for each job, or set the workers' `--memory-limit` to their share of it.",
    ),
    Ending.PREEMPTED: ("gave way to a more urgent job", "Use a partition or a QOS that is not preempted."),
    Ending.NODE_FAILURE: ("lost a node", "Tell the cluster's administrators, and start the workers again."),
    Ending.CANCELLED: ("had been cancelled", "`sacct` says who did that. `cluster.scale()` ends workers gracefully."),
}


@dataclass(frozen=True)
class _Verdict:
    cause: Cause
    headline: str
    evidence: str
    serious: bool
    advice: str = ""
    about_the_task: bool = True


def _deaths(loss: Departures) -> str:
    """The same worker coming back and dying again is no second worker."""
    total = sum(loss.reasons.values())
    if loss.distinct and total > loss.distinct:
        return f"{count(loss.distinct, 'worker')}, {total:,} times in all,"
    return count(total, "worker")


def _suspects(loss: Departures) -> str:
    return " or ".join(map(code, (loss.prefix or "?", *loss.rivals)))


def _task_cause(loss: Departures) -> Cause:
    if loss.prefix is None or not (loss.killed_tasks or sum(loss.reasons.values()) >= 2):
        return Cause.UNKNOWN
    if loss.tasks_involved >= min(2, loss.tasks_total) and loss.tasks_done < loss.tasks_involved:
        return Cause.MEMORY_ALL_TASKS
    repeated = loss.most_deaths_of_one_task >= 2 or loss.killed_tasks > 0
    return Cause.MEMORY_SKEWED_TASK if repeated and loss.tasks_done >= 3 * loss.tasks_involved else Cause.UNKNOWN


def _out_of_memory(loss: Departures) -> _Verdict:
    lost, prefix = sum(loss.reasons.values()), _suspects(loss)
    limit = f" of {size(loss.worker_limit)} for {count(loss.worker_threads, 'thread')}" if loss.worker_limit else ""
    evidence = f"{_deaths(loss)} passed the memory limit{limit} from {clock(loss.started)}"
    if download := _fatal_download(loss, evidence):
        return download
    grown = Counter(map(footprints.grew_with_each_task, loss.footprints))
    for cause in (Cause.WORKER_LEAK, Cause.TASK_PAYLOAD):
        if loss.prefix and grown[cause] * 2 >= len(loss.footprints) > 0:
            last = next(
                memory for memory in reversed(loss.footprints) if footprints.grew_with_each_task(memory) == cause
            )
            why = "leak memory" if cause == Cause.WORKER_LEAK else "each carry a large object"
            evidence += f". No one task is too large. {footprints.growth(last)}"
            return _Verdict(cause, f"{prefix} tasks {why}, and workers keep being restarted", evidence, lost >= 2)
    if loss.prefix:
        evidence += (
            f", under {count(loss.tasks_involved, 'task')} of {code(loss.prefix)}, when "
            f"{loss.tasks_done:,} of {loss.tasks_total:,} had finished"
        )
    headline = {
        Cause.MEMORY_ALL_TASKS: f"no {prefix} task fits in a worker's memory",
        Cause.MEMORY_SKEWED_TASK: f"an oversized {prefix} task keeps killing workers",
        Cause.UNKNOWN: f"workers were restarted {count(lost, 'time')} for lack of memory",
    }[cause := _task_cause(loss)]
    if cause == Cause.UNKNOWN:
        advice = "Give the workers more memory, and see on the dashboard whether it is managed or unmanaged."
        return _Verdict(cause, headline, f"{evidence}.", lost >= 3, advice)
    return _Verdict(cause, headline, f"{evidence}.", True)


def _fatal_download(loss: Departures, evidence: str) -> _Verdict | None:
    """A task that runs beside the fetch may be what kills the worker, so it must have had none."""
    download = loss.download
    if download is None or download.deaths < 2 or download.idle_deaths * 2 < download.deaths:
        return None
    # Only an estimate that is a good part of the limit singles one result out.
    weighty = download.nbytes >= (loss.worker_limit or 1024 * MiB) / 10
    what = " or ".join(map(code, (download.prefix, *(() if weighty else download.others))))
    which = f"the same result, of about {size(download.nbytes)}, was" if weighty else "the same results were"
    evidence += f". {download.deaths:,} of those came while {which} being fetched. Dask then computes it again."
    advice = ADVICE[Cause.RESULT_GATHER]
    # Dask's estimate of a result can be far too low. One that is a large part of the limit explains the deaths.
    if loss.worker_limit and download.nbytes >= loss.worker_limit / 4:
        besides = min((memory.unmanaged for memory in loss.footprints), default=0)
        needed = (besides + costs.to_send_from_a_worker(download.nbytes)) / _PAUSE_SHARE
        advice += f" A `--memory-limit` of {fixes.rounded_up(max(needed, 1.5 * loss.worker_limit))} would hold it."
    headline = f"fetching {what} keeps killing its worker"
    return _Verdict(Cause.RESULT_GATHER, headline, evidence, True, advice)


def _crashed(loss: Departures) -> _Verdict | None:
    crashes = {ending: total for ending, total in loss.endings.items() if ending in _CRASHES}
    if loss.most_deaths_of_one_task >= 2:  # Anything can make a process exit, but not twice under one task.
        crashes |= {ending: total for ending, total in loss.endings.items() if ending.startswith("status")}
    if not loss.prefix or sum(crashes.values()) * 2 < sum(loss.endings.values()) or not crashes:
        return None
    ending = max(crashes, key=lambda ending: crashes[ending])
    how = f"crashed with {ending} ({_CRASHES[ending]})" if ending in _CRASHES else f"exited with {ending}"
    evidence = f"{_deaths(loss)} {how} from {clock(loss.started)}, and their nannies restarted them."
    if loss.most_deaths_of_one_task >= 2:
        evidence += f" The same task was under way {loss.most_deaths_of_one_task:,} times."
    headline = f"a {_suspects(loss)} task crashes its worker"
    return _Verdict(Cause.TASK_CRASH, headline, evidence, sum(crashes.values()) >= 2)


def _timed_out(loss: Departures, many: bool) -> _Verdict | None:
    lost, repeated = sum(loss.reasons.values()), loss.most_deaths_of_one_task >= 2
    if loss.reasons.get(Removal.TIMEOUT, 0) * 2 <= lost or (many and not loss.restarted):
        return None
    evidence = f"{_deaths(loss)} sent no heartbeat for {span(loss.worker_ttl)} from {clock(loss.started)}."
    if loss.prefix and repeated:
        evidence += " The same task was under way each time, so it probably holds the GIL in one long call."
        return _Verdict(Cause.HEARTBEAT_TIMEOUT, f"a {_suspects(loss)} task silences its worker", evidence, True)
    if loss.prefix:
        evidence += f" It ran {_suspects(loss)}. That may hold the GIL, or the worker may be stopped or cut off."
    advice = "Read that worker's log. If a task holds the GIL for that long, raise `distributed.scheduler.worker-ttl`."
    headline = f"{count(lost, 'worker')} stopped answering"
    return _Verdict(Cause.HEARTBEAT_TIMEOUT, headline, evidence, lost >= 2 and loss.lost_work, advice, False)


def _jobs(numbers: list[str]) -> str:
    shown = ", ".join(number for number in numbers[:5] if number.isdecimal())
    return f"SLURM job{'s' * (len(numbers) > 1)} {shown}{' and others' * (len(numbers) > 5)}"


def _ended_by_slurm(loss: Departures, many: bool) -> _Verdict | None:
    lost = sum(loss.reasons.values())
    ending, left = max(loss.batch_endings.items(), key=lambda item: item[1], default=("", 0))
    if ending not in _ENDINGS or left * 2 <= lost:
        return None
    how, advice = _ENDINGS[ending]
    jobs = _jobs([job for job, its_ending in loss.batch_jobs.items() if its_ending == ending])
    evidence = f"{lost:,} of {max(lost, loss.workers_before):,} workers left from {clock(loss.started)}"
    evidence += f", {lost - left:,} of them for other reasons. " if lost > left else ". "
    evidence += "Their tasks and results must be computed again." if loss.lost_work else "They held no work."
    disruptive = loss.workers_after == 0 or (many and ending != Ending.WALLTIME)
    serious = loss.lost_work or (disruptive and ending != Ending.CANCELLED)
    cause = Cause.WALLTIME if ending == Ending.WALLTIME else Cause.MANY_AT_ONCE if many else Cause.UNKNOWN
    return _Verdict(cause, f"{count(left, 'worker')} ended when {jobs} {how}", evidence, serious, advice, False)


def _vanished(loss: Departures) -> _Verdict:
    lost = sum(loss.reasons.values())
    many = loss.most_at_once >= 10 or loss.most_at_once >= max(2, loss.workers_before / 3)
    killed_download = _fatal_download(loss, f"{_deaths(loss)} died from {clock(loss.started)}")
    if verdict := killed_download or _crashed(loss) or _ended_by_slurm(loss, many) or _timed_out(loss, many):
        return verdict
    ways = {
        Removal.SIGNAL: "were told to stop by a signal",
        Removal.TIMEOUT: "stopped answering",
        Removal.UNKNOWN: "disconnected without a reason",
    }
    how = ", ".join(f"{loss.reasons[reason]:,} {text}" for reason, text in ways.items() if loss.reasons.get(reason))
    evidence = f"From {clock(loss.started)}, {how}."
    if not loss.lost_work:
        evidence += " They held no work."
    if loss.batch_jobs:
        evidence += f" They ran in {_jobs(list(loss.batch_jobs))}."
    # A walltime, a preemption or a network fault would have taken the nannies too.
    nannies_live = bool(loss.endings) or (loss.restarted > 0 and lost > loss.distinct)
    if many and not nannies_live and not (loss.killed_tasks and lost > loss.workers_before):
        left = loss.distinct or lost
        headline = f"{left:,} of {max(left, loss.workers_before):,} workers left at once"
        return _Verdict(Cause.MANY_AT_ONCE, headline, evidence, True, about_the_task=False)
    if loss.endings:
        evidence += f" Their nannies say: {', '.join(loss.endings)}."
        evidence += " That is how the kernel ends a process for lack of memory." * (_SIGKILL in loss.endings)
    if loss.prefix and (loss.killed_tasks or loss.most_deaths_of_one_task >= 2):
        evidence += f" They were running {_suspects(loss)}."
    headline = (
        f"workers died and were restarted {count(lost, 'time')}"
        if nannies_live
        else f"{count(lost, 'worker')} vanished"
    )
    return _Verdict(Cause.UNKNOWN, headline, evidence, nannies_live and (many or lost >= 3), about_the_task=False)


def diagnose(run: Run, loss: Departures) -> list[Incident]:
    # Someone stopped idle workers, one or two at a time.
    by_slurm = set(loss.batch_jobs.values()) - {Ending.CANCELLED, Ending.UNKNOWN}
    stopped = set(loss.reasons) == {Removal.SIGNAL} and not loss.lost_work and not by_slurm
    if stopped and loss.most_at_once < 3:
        return []
    verdict = _out_of_memory(loss) if Removal.MEMORY in loss.reasons else _vanished(loss)
    evidence, fetched = verdict.evidence, loss.download if verdict.cause == Cause.RESULT_GATHER else None
    if loss.killed_tasks:
        evidence += f" {count(loss.killed_tasks, 'task')} failed with KilledWorker."
    client = fetched.client if fetched else loss.client if verdict.about_the_task or loss.killed_tasks else None
    if client:
        evidence += f" The work came from {phrases.client(client)}."
    # KilledWorker means that the computation has failed, which is news even after a warning.
    severity = Severity.CRITICAL if loss.killed_tasks else Severity.WARNING if verdict.serious else Severity.INFO
    incident = Incident(
        kind=Kind.WORKER_LOSS,
        cause=verdict.cause,
        cluster=run.cluster,
        started=loss.started,
        duration_seconds=loss.duration,
        headline=verdict.headline,
        evidence=evidence,
        advice=verdict.advice or ADVICE[verdict.cause],
        severity=Severity.INFO if stopped else severity,
        key=str(loss.id),
        ongoing=loss.ongoing,
        settled=not loss.ongoing or loss.killed_tasks > 0 or verdict.cause in (Cause.MANY_AT_ONCE, Cause.WALLTIME),
        client=client,
        tasks=loss.tasks_total or None,
        subject=fetched.prefix if fetched else loss.prefix if verdict.about_the_task and not loss.rivals else None,
    )
    return [incident]


_MEMORY_CAUSES = (Cause.MEMORY_ALL_TASKS, Cause.MEMORY_SKEWED_TASK, *footprints.ADVICE, Cause.RESULT_GATHER)
DIAGNOSER = Diagnoser(
    Kind.WORKER_LOSS,
    ADVICE,
    (
        Alert("DaskWorkersOutOfMemory", "Tasks are running workers out of memory.", "workers", _MEMORY_CAUSES),
        Alert("DaskWorkersLost", "Workers crashed, timed out or left unasked.", "workers"),
    ),
    "It is sent if a cause strikes twice, if many leave at once, with `KilledWorker`, after three restarts, or if "
    "SLURM ends the last worker or one that held work. Scaling down, and stopping idle workers, are not sent.",
    {Departures: diagnose},
    lambda loss: _KILLED_WORKER_SECONDS,
)
