"""Why workers were lost."""

from __future__ import annotations

from dataclasses import replace

from dask_vitals.diagnosis import fixes, footprints, phrases
from dask_vitals.diagnosis.diagnoser import Alert, Diagnoser, Verdict, unless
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
_ONLY_ONCE = "It happened only once, and Dask runs the lost tasks again."
_FEW = "Only a few workers were lost, and Dask runs their tasks again."
_NO_TASK = {"subject": None, "client": None}  # For a verdict that blames no task.
_FETCH_ADVICE = (
    "Sending a result makes a second copy of it on its worker. Write it to storage from the task, return it in "
    "parts, or give workers room for it twice."
)
_ENDINGS: dict[str, tuple[str, str]] = {
    Ending.WALLTIME: ("reached the walltime", ""),
    Ending.MEMORY: (
        "ran out of memory",
        "Ask for more memory for each job, or set the workers' `--memory-limit` to their share of it.",
    ),
    Ending.PREEMPTED: ("gave way to a more urgent job", "Use a partition or a QOS that is not preempted."),
    Ending.NODE_FAILURE: ("lost a node", "Tell the cluster's administrators, and start the workers again."),
    Ending.CANCELLED: ("had been cancelled", "`sacct` says who did that. `cluster.scale()` ends workers gracefully."),
}

OUT_OF_MEMORY = Alert("DaskWorkersOutOfMemory", "Tasks are running workers out of memory.", "workers")
DIAGNOSER = Diagnoser(
    Kind.WORKER_LOSS,
    alerts=(Alert("DaskWorkersLost", "Workers crashed, timed out or left unasked.", "workers"),),
    sent="A cause strikes twice, many leave at once, a task fails with `KilledWorker`, workers are restarted three "
    "times, or SLURM ends the last worker or one that held work. Scaling down and stopping idle workers do not count.",
    patience=lambda loss: _KILLED_WORKER_SECONDS,
)


def _lost(loss: Departures) -> int:
    return sum(loss.reasons.values())


def _many(loss: Departures) -> bool:
    return loss.most_at_once >= 10 or loss.most_at_once >= max(2, loss.workers_before / 3)


def _nannies_live(loss: Departures) -> bool:
    """A walltime, a preemption or a network fault would have taken them too."""
    return bool(loss.endings) or (loss.restarted > 0 and _lost(loss) > loss.distinct)


def _deaths(loss: Departures, how: str) -> str:
    """The same worker coming back and dying again is no second worker."""
    if 0 < loss.distinct < _lost(loss):
        who = "the same worker" if loss.distinct == 1 else "workers"
        return f"Starting at {clock(loss.started)}, {who} {how} {_lost(loss):,} times."
    return f"Starting at {clock(loss.started)}, {count(_lost(loss), 'worker')} {how}."


def _out_of_memory(loss: Departures) -> str:
    limit = f" A worker has {size(loss.worker_limit)} for {count(loss.worker_threads, 'thread')}."
    return _deaths(loss, "ran out of memory") + limit * bool(loss.worker_limit)


def _progress(loss: Departures) -> str:
    if not loss.prefix:
        return ""
    involved = count(loss.tasks_involved, f"{code(loss.prefix)} task")
    return f" The deaths involved {involved}. By then, {loss.tasks_done:,} of {loss.tasks_total:,} had finished."


def _suspects(loss: Departures) -> str:
    return " or ".join(map(code, (loss.prefix or "?", *loss.rivals)))


@DIAGNOSER.cause(Cause.RESULT_GATHER, _FETCH_ADVICE, OUT_OF_MEMORY)
def _fatal_download(run: Run, loss: Departures) -> Verdict | None:
    """Workers died twice or more while the same result was being fetched, mostly with no task running."""
    download, advice = loss.download, _FETCH_ADVICE
    if download is None or download.deaths < 2 or download.idle_deaths * 2 < download.deaths:
        return None
    # Dask's estimate of a result can be far too low. Only one that is a good part of the limit singles it out.
    weighty = download.nbytes >= (loss.worker_limit or 1024 * MiB) / 10
    what = " or ".join(map(code, (download.prefix, *(() if weighty else download.others))))
    which = f"the same result of about {size(download.nbytes)} was" if weighty else "the same results were"
    evidence = _out_of_memory(loss) if Removal.MEMORY in loss.reasons else _deaths(loss, "died")
    evidence += f" In {download.deaths:,} of those deaths, {which} being fetched. Dask computes a lost result again."
    if loss.worker_limit and download.nbytes >= loss.worker_limit / 4:
        besides = min((memory.unmanaged for memory in loss.footprints), default=0)
        needed = (besides + costs.to_send_from_a_worker(download.nbytes)) / _PAUSE_SHARE
        advice += f" A `--memory-limit` of {fixes.rounded_up(max(needed, 1.5 * loss.worker_limit))} would hold it."
    facts = {"client": download.client, "subject": download.prefix}
    return Verdict(f"fetching {what} keeps killing its worker", evidence, advice, facts=facts)


def _grew(loss: Departures, cause: Cause, how: str) -> Verdict | None:
    grown = [memory for memory in loss.footprints if footprints.grew_with_each_task(memory) == cause]
    if Removal.MEMORY not in loss.reasons or not loss.prefix or len(grown) * 2 < max(1, len(loss.footprints)):
        return None
    return Verdict(
        f"{_suspects(loss)} tasks {how}, and workers keep being restarted",
        f"{_out_of_memory(loss)} No one task is too large. {footprints.growth(grown[-1])}",
        minor=unless(_lost(loss) >= 2, _ONLY_ONCE),
    )


@DIAGNOSER.cause(Cause.WORKER_LEAK, footprints.ADVICE[Cause.WORKER_LEAK], OUT_OF_MEMORY)
def _leak(run: Run, loss: Departures) -> Verdict | None:
    """In half of the deaths, unmanaged memory had grown by a quarter of the limit, in three steps or more under
    different tasks."""
    return _grew(loss, Cause.WORKER_LEAK, "leak memory")


@DIAGNOSER.cause(Cause.TASK_PAYLOAD, footprints.ADVICE[Cause.TASK_PAYLOAD], OUT_OF_MEMORY)
def _payload(run: Run, loss: Departures) -> Verdict | None:
    """It had grown as in a leak, but the scheduler sent those tasks with data of at least 4% of that growth."""
    return _grew(loss, Cause.TASK_PAYLOAD, "each carry a large object")


def _tasks_ran_out(loss: Departures) -> bool:
    return Removal.MEMORY in loss.reasons and loss.prefix is not None and (loss.killed_tasks > 0 or _lost(loss) >= 2)


@DIAGNOSER.cause(
    Cause.MEMORY_ALL_TASKS,
    "Run fewer workers or threads with more memory each, or use smaller partitions and read fewer columns.",
    OUT_OF_MEMORY,
)
def _no_task_fits(run: Run, loss: Departures) -> Verdict | None:
    """More tasks of one name ran a worker out of memory than finished."""
    if (
        _tasks_ran_out(loss)
        and loss.tasks_involved >= min(2, loss.tasks_total)
        and loss.tasks_done < loss.tasks_involved
    ):
        return Verdict(f"no {_suspects(loss)} task fits in a worker's memory", _out_of_memory(loss) + _progress(loss))
    return None


@DIAGNOSER.cause(
    Cause.MEMORY_SKEWED_TASK,
    "Raise the per-worker memory limit, even past each worker's share of the machine, since only one "
    "needs it at a time. Or repartition, so that the partitions are even.",
    OUT_OF_MEMORY,
)
def _one_task_is_too_large(run: Run, loss: Departures) -> Verdict | None:
    """The same task ran workers out of memory again and again, while three times as many of its name finished."""
    repeated = loss.most_deaths_of_one_task >= 2 or loss.killed_tasks > 0
    if _tasks_ran_out(loss) and repeated and loss.tasks_done >= 3 * loss.tasks_involved:
        return Verdict(
            f"an oversized {_suspects(loss)} task keeps killing workers", _out_of_memory(loss) + _progress(loss)
        )
    return None


@DIAGNOSER.cause(
    Cause.TASK_CRASH,
    "Run that task's input in your own process, with `PYTHONFAULTHANDLER=1`. Look for a corrupt file, a library "
    "that is not thread-safe, or a call that exits.",
)
def _crashed(run: Run, loss: Departures) -> Verdict | None:
    """Nannies report a crash such as SIGSEGV under a task, or two exits under the same task."""
    crashes = {ending: total for ending, total in loss.endings.items() if ending in _CRASHES}
    if loss.most_deaths_of_one_task >= 2:  # Anything can make a process exit, but not twice under one task.
        crashes |= {ending: total for ending, total in loss.endings.items() if ending.startswith("status")}
    if (
        Removal.MEMORY in loss.reasons
        or not loss.prefix
        or sum(crashes.values()) * 2 < max(1, sum(loss.endings.values()))
    ):
        return None
    ending = max(crashes, key=lambda ending: crashes[ending])
    how, named = ("crashed", f"{ending} ({_CRASHES[ending]})") if ending in _CRASHES else ("exited", ending)
    evidence = f"{_deaths(loss, how)} Their nannies report {named}, and restarted them."
    if loss.most_deaths_of_one_task >= 2:
        evidence += f" In {loss.most_deaths_of_one_task:,} of those deaths, the same task was running."
    return Verdict(
        f"a {_suspects(loss)} task crashes its worker", evidence, minor=unless(sum(crashes.values()) >= 2, _ONLY_ONCE)
    )


def _jobs(numbers: list[str]) -> str:
    shown = ", ".join(number for number in numbers[:5] if number.isdecimal())
    return f"SLURM job{'s' * (len(numbers) > 1)} {shown}{' and others' * (len(numbers) > 5)}"


def _batch_ending(loss: Departures) -> str | None:
    """Why SLURM ended the jobs of most of them, if it did."""
    ending, left = max(loss.batch_endings.items(), key=lambda item: item[1], default=("", 0))
    return ending if ending in _ENDINGS and left * 2 > _lost(loss) else None


def _ended_by_slurm(loss: Departures, ending: str) -> Verdict:
    (how, advice), lost, left = _ENDINGS[ending], _lost(loss), loss.batch_endings[ending]
    jobs = _jobs([job for job, its_ending in loss.batch_jobs.items() if its_ending == ending])
    evidence = f"Starting at {clock(loss.started)}, {lost:,} of {max(lost, loss.workers_before):,} workers left"
    evidence += f", {lost - left:,} of them for other reasons. " if lost > left else ". "
    evidence += "Their tasks and results must be computed again." if loss.lost_work else "They held no work."
    disruptive = loss.workers_after == 0 or (_many(loss) and ending != Ending.WALLTIME)
    minor = unless(loss.lost_work or (disruptive and ending != Ending.CANCELLED), "They held no work.")
    return Verdict(f"{count(left, 'worker')} ended when {jobs} {how}", evidence, advice, minor, _NO_TASK)


@DIAGNOSER.cause(
    Cause.WALLTIME,
    "Give the workers' jobs a longer walltime. Or set `--lifetime` a little below it, with `--lifetime-stagger` "
    "and `cluster.adapt()`, so that workers hand over their results and are replaced.",
)
def _walltime(run: Run, loss: Departures) -> Verdict | None:
    """SLURM says that the jobs of most of them reached their time limit."""
    return _ended_by_slurm(loss, Ending.WALLTIME) if _batch_ending(loss) == Ending.WALLTIME else None


@DIAGNOSER.cause(
    Cause.HEARTBEAT_TIMEOUT,
    "Raise `distributed.scheduler.worker-ttl` above the length of that call, or make the call in a subprocess.",
)
def _timed_out(run: Run, loss: Departures) -> Verdict | None:
    """Dask dropped most of them for missing heartbeats, and they were few or their nannies still answered."""
    lost = _lost(loss)
    if loss.reasons.get(Removal.TIMEOUT, 0) * 2 <= lost or (_many(loss) and not loss.restarted) or _batch_ending(loss):
        return None
    evidence = (
        f"{_deaths(loss, 'stopped answering')} Dask drops a worker that sends no heartbeat for {span(loss.worker_ttl)}."
    )
    if loss.prefix and loss.most_deaths_of_one_task >= 2:
        evidence += " The same task was running each time, so it probably holds the GIL in one long call."
        return Verdict(f"a {_suspects(loss)} task silences its worker", evidence)
    if loss.prefix:
        evidence += f" It ran {_suspects(loss)}. That may hold the GIL, or the worker may be stopped or cut off."
    advice = "Read that worker's log. If a task holds the GIL for that long, raise `distributed.scheduler.worker-ttl`."
    minor = unless(lost >= 2, _ONLY_ONCE) or unless(loss.lost_work, "They held no work.")
    return Verdict(f"{count(lost, 'worker')} stopped answering", evidence, advice, minor, _NO_TASK)


def _how_they_left(loss: Departures) -> str:
    ways = {
        Removal.SIGNAL: "got a signal to stop",
        Removal.TIMEOUT: "stopped answering",
        Removal.UNKNOWN: "disconnected without a reason",
    }
    how = " and ".join(
        f"{count(loss.reasons[reason], 'worker')} {text}" for reason, text in ways.items() if loss.reasons.get(reason)
    )
    evidence = f"Starting at {clock(loss.started)}, {how}." + " They held no work." * (not loss.lost_work)
    return evidence + (f" They ran in {_jobs(list(loss.batch_jobs))}." if loss.batch_jobs else "")


@DIAGNOSER.cause(
    Cause.MANY_AT_ONCE,
    "This may be a batch walltime, preemption or the network; the scheduler cannot tell which. Check the "
    "job or pod events. For a walltime, use `--lifetime` with `--lifetime-stagger`.",
)
def _many_at_once(run: Run, loss: Departures) -> Verdict | None:
    """Ten workers, or a third of them, left within 10 s together with their nannies."""
    if Removal.MEMORY in loss.reasons or not _many(loss):
        return None
    if ending := _batch_ending(loss):
        return _ended_by_slurm(loss, ending)
    if _nannies_live(loss) or (loss.killed_tasks and _lost(loss) > loss.workers_before):
        return None
    left = loss.distinct or _lost(loss)
    return Verdict(
        f"{left:,} of {max(left, loss.workers_before):,} workers left at once", _how_they_left(loss), facts=_NO_TASK
    )


@DIAGNOSER.cause(Cause.UNKNOWN, "Read the workers' logs, and `dmesg` on their machines for kills by the kernel.")
def _unexplained(run: Run, loss: Departures) -> Verdict:
    lost, evidence = _lost(loss), _how_they_left(loss)
    if Removal.MEMORY in loss.reasons:
        return Verdict(
            f"workers were restarted {count(lost, 'time')} for lack of memory",
            _out_of_memory(loss) + _progress(loss),
            "Give the workers more memory, and see on the dashboard whether it is managed or unmanaged.",
            unless(lost >= 3, _FEW),
        )
    if ending := _batch_ending(loss):
        return _ended_by_slurm(loss, ending)
    if loss.endings:
        evidence += f" Their nannies report {' and '.join(loss.endings)}."
        evidence += " That is how the kernel ends a process for lack of memory." * (_SIGKILL in loss.endings)
    if loss.prefix and (loss.killed_tasks or loss.most_deaths_of_one_task >= 2):
        evidence += f" They were running {_suspects(loss)}."
    if not _nannies_live(loss):
        return Verdict(f"{count(lost, 'worker')} vanished", evidence, minor=_FEW, facts=_NO_TASK)
    headline = f"workers died and were restarted {count(lost, 'time')}"
    return Verdict(headline, evidence, minor=unless(_many(loss) or lost >= 3, _FEW), facts=_NO_TASK)


@DIAGNOSER.reads(Departures)
def diagnose(run: Run, loss: Departures) -> list[Incident]:
    by_slurm = set(loss.batch_jobs.values()) - {Ending.CANCELLED, Ending.UNKNOWN}
    stopped = set(loss.reasons) == {Removal.SIGNAL} and not loss.lost_work and not by_slurm
    if (stopped and loss.most_at_once < 3) or (verdict := DIAGNOSER.judge(run, loss)) is None:
        return []
    facts = {"client": loss.client, "subject": None if loss.rivals else loss.prefix, **verdict.facts}
    evidence, minor = verdict.evidence, "Someone stopped them while they were idle." if stopped else verdict.minor
    if loss.killed_tasks:  # The computation has failed, which is news even after a warning.
        facts |= {"severity": Severity.CRITICAL, "client": facts["client"] or loss.client}
        evidence, minor = f"{evidence} {count(loss.killed_tasks, 'task')} failed with KilledWorker.", ""
    verdict = replace(verdict, evidence=evidence + phrases.came_from(facts["client"]), minor=minor, facts=facts)
    settled = not loss.ongoing or loss.killed_tasks > 0 or verdict.cause in (Cause.MANY_AT_ONCE, Cause.WALLTIME)
    return [DIAGNOSER.incident(run, loss, verdict, settled=settled, tasks=loss.tasks_total or None)]
