"""Why workers were lost."""

from __future__ import annotations

from dataclasses import replace

from dask_vitals.common.text import clock, code, count, span
from dask_vitals.model import Cause, Departures, Ending, Incident, Kind, Outcome, Removal, Run, Severity
from dask_vitals.reader.diagnosis import load_errors, phrases, worker_memory
from dask_vitals.reader.diagnosis.diagnoser import Alert, Diagnoser, Verdict, cause, unless
from dask_vitals.reader.diagnosis.losses import FEW, ONLY_ONCE, closed_over_a_task, deaths_in, lost_in, suspects_in
from dask_vitals.reader.diagnosis.task_needs import place_of

_KILLED_WORKER_SECONDS = 25.0  # For the fourth death, which fails the computation.
# As nannies report them. A process sends these to itself, whereas others come from outside.
_CRASHES = {
    "signal 4": "SIGILL",
    "signal 6": "SIGABRT",
    "signal 7": "SIGBUS",
    "signal 8": "SIGFPE",
    "signal 11": "SIGSEGV",
}
_SIGKILL = "signal 9"
_NO_TASK = {"subject": None, "client": None}  # For a verdict that blames no task.
_CRASH_ADVICE = (
    "Run that task's input in your own process, with `PYTHONFAULTHANDLER=1`. Look for a corrupt file, a library "
    "that is not thread-safe, or a call that exits."
)
_ENDINGS: dict[str, tuple[str, str]] = {
    Ending.WALLTIME: ("reached the walltime", ""),
    Ending.MEMORY: (
        "ran out of memory",
        "Ask for more memory for each job, or set the workers' `--memory-limit` to their share of it.",
    ),
    Ending.PREEMPTED: ("gave way to a more urgent job", "Use a partition or a QOS that is not preempted."),
    Ending.NODE_FAILURE: ("lost a node", "Tell the cluster's administrators, and start the workers again."),
    Ending.REQUEUED: (
        "went back to the queue",
        "SLURM requeues a job after a preemption or a node's failure, or when asked to; `sacct --duplicates -j JOB` "
        "says which. The workers return when the job starts again.",
    ),
    Ending.CANCELLED: ("had been cancelled", "`sacct` says who did that. `cluster.scale()` ends workers gracefully."),
}


def _many(loss: Departures) -> bool:
    return loss.most_at_once >= 10 or loss.most_at_once >= max(2, loss.workers_before / 3)


def _nannies_live(loss: Departures) -> bool:
    """A walltime, a preemption or a network fault would have taken them too."""
    return bool(loss.endings) or (loss.restarted > 0 and lost_in(loss) > loss.distinct)


@cause(Cause.TASK_CRASH, _CRASH_ADVICE)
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
    evidence = f"{deaths_in(loss, how)} Their nannies report {named}, and restarted them."
    if loss.crash and (place := place_of(loss.crash)):
        evidence += f" The crash was {place}."
    if loss.most_deaths_of_one_task >= 2:
        evidence += f" In {loss.most_deaths_of_one_task:,} of those deaths, the same task was running."
    site = loss.crash.site if loss.crash else None
    minor = unless(sum(crashes.values()) >= 2, ONLY_ONCE)
    return Verdict(f"a {suspects_in(loss)} task crashes its worker", evidence, minor=minor, facts={"task_site": site})


@cause(Cause.TASK_CRASH, _CRASH_ADVICE)
def _crashed_alone(run: Run, loss: Departures) -> Verdict | None:
    """A worker without a nanny left the stack of a task that crashed."""
    if loss.crash is None or loss.endings or not loss.prefix or Removal.MEMORY in loss.reasons:
        return None
    evidence = f"{deaths_in(loss, 'crashed')} The crash was {place_of(loss.crash) or 'in no line of yours'}."
    return Verdict(f"a {suspects_in(loss)} task crashes its worker", evidence, facts={"task_site": loss.crash.site})


def _jobs(numbers: list[str]) -> str:
    shown = ", ".join(number for number in numbers[:5] if number.isdecimal())
    if len(numbers) > 5:
        shown += " and others"
    return f"SLURM jobs {shown}" if len(numbers) > 1 else f"SLURM job {shown}"


def _batch_ending(loss: Departures) -> str | None:
    """Why SLURM ended the jobs of most of them, if it did."""
    ending, left = max(loss.batch_endings.items(), key=lambda item: item[1], default=("", 0))
    return ending if ending in _ENDINGS and left * 2 > lost_in(loss) else None


def _ended_by_slurm(loss: Departures, ending: str) -> Verdict:
    (how, advice), lost, left = _ENDINGS[ending], lost_in(loss), loss.batch_endings[ending]
    jobs = _jobs([job for job, its_ending in loss.batch_jobs.items() if its_ending == ending])
    evidence = f"Starting at {clock(loss.started)}, {lost:,} of {max(lost, loss.workers_before):,} workers left"
    evidence += f", {lost - left:,} of them for other reasons. " if lost > left else ". "
    evidence += "Their tasks and results must be computed again." if loss.lost_work else "They held no work."
    disruptive = loss.workers_after == 0 or (_many(loss) and ending != Ending.WALLTIME)
    minor = unless(loss.lost_work or (disruptive and ending != Ending.CANCELLED), "They held no work.")
    return Verdict(f"{count(left, 'worker')} ended when {jobs} {how}", evidence, advice, minor, _NO_TASK)


@cause(
    Cause.WALLTIME,
    "Give the workers' jobs a longer walltime. Or set `--lifetime` a little below it, with `--lifetime-stagger` "
    "and `cluster.adapt()`, so that workers hand over their results and are replaced.",
)
def _walltime(run: Run, loss: Departures) -> Verdict | None:
    """SLURM says that the jobs of most of them reached their time limit."""
    return _ended_by_slurm(loss, Ending.WALLTIME) if _batch_ending(loss) == Ending.WALLTIME else None


@cause(
    Cause.HEARTBEAT_TIMEOUT,
    "Raise `distributed.scheduler.worker-ttl` above the length of that call, or make the call in a subprocess.",
)
def _timed_out(run: Run, loss: Departures) -> Verdict | None:
    """Dask dropped most of them for missing heartbeats, and they were few or their nannies still answered."""
    lost = lost_in(loss)
    if loss.reasons.get(Removal.TIMEOUT, 0) * 2 <= lost or (_many(loss) and not loss.restarted) or _batch_ending(loss):
        return None
    evidence = deaths_in(loss, "stopped answering")
    evidence += f" Dask drops a worker that sends no heartbeat for {span(loss.worker_ttl)}."
    if loss.prefix and loss.most_deaths_of_one_task >= 2:
        evidence += " The same task was running each time, so it probably holds the GIL in one long call."
        return Verdict(f"a {suspects_in(loss)} task silences its worker", evidence)
    if loss.prefix:
        evidence += f" It ran {suspects_in(loss)}. That may hold the GIL, or the worker may be stopped or cut off."
    advice = "Read that worker's log. If a task holds the GIL for that long, raise `distributed.scheduler.worker-ttl`."
    minor = unless(lost >= 2, ONLY_ONCE) or unless(loss.lost_work, "They held no work.")
    return Verdict(f"{count(lost, 'worker')} stopped answering", evidence, advice, minor, _NO_TASK)


def _how_they_left(loss: Departures) -> str:
    ways = {
        Removal.SIGNAL: "got a signal to stop",
        Removal.TIMEOUT: "stopped answering",
        Removal.ERROR: "closed after an error",
        Removal.UNKNOWN: "disconnected without a reason",
    }
    how = " and ".join(
        f"{count(loss.reasons[reason], 'worker')} {text}" for reason, text in ways.items() if loss.reasons.get(reason)
    )
    evidence = f"Starting at {clock(loss.started)}, {how}."
    if not loss.lost_work:
        evidence += " They held no work."
    return evidence + (f" They ran in {_jobs(list(loss.batch_jobs))}." if loss.batch_jobs else "")


@cause(
    Cause.MANY_AT_ONCE,
    "This may be a batch walltime, preemption or the network; the scheduler cannot tell which. Check the "
    "job or pod events. For a walltime, use `--lifetime` with `--lifetime-stagger`.",
)
def _many_at_once(run: Run, loss: Departures) -> Verdict | None:
    """Ten workers, or a third of them, left within 10 s together with their nannies."""
    if Removal.MEMORY in loss.reasons or not _many(loss) or closed_over_a_task(loss) or loss.error:
        return None
    if ending := _batch_ending(loss):
        return _ended_by_slurm(loss, ending)
    if _nannies_live(loss) or (loss.killed_tasks and lost_in(loss) > loss.workers_before):
        return None
    left = loss.distinct or lost_in(loss)
    return Verdict(
        f"{left:,} of {max(left, loss.workers_before):,} workers left at once", _how_they_left(loss), facts=_NO_TASK
    )


@cause(Cause.UNKNOWN, "Read the workers' logs, and `dmesg` on their machines for kills by the kernel.")
def _unexplained(run: Run, loss: Departures) -> Verdict | None:
    lost, evidence = lost_in(loss), _how_they_left(loss)
    if Removal.MEMORY in loss.reasons:
        return None
    if ending := _batch_ending(loss):
        return _ended_by_slurm(loss, ending)
    if loss.load_error and closed_over_a_task(loss):
        evidence += (
            f" Unpickling a task raised {code(loss.load_error.exception)} there, and Dask closes a worker for that."
        )
        return Verdict("workers cannot load a task", evidence, "Those workers' logs have the traceback.")
    if loss.error:
        closed = count(loss.reasons.get(Removal.ERROR, 0), "worker")
        evidence += f" Dask gives the reason as {code(loss.error)}, and may not start them again."
        advice = "Those workers' logs have the traceback. Check their plugins, preloads and custom metrics."
        return Verdict(f"{closed} closed after an error in the worker itself", evidence, advice, facts=_NO_TASK)
    if loss.endings:
        evidence += f" Their nannies report {' and '.join(loss.endings)}."
    if _SIGKILL in loss.endings:
        evidence += " That is how the kernel ends a process for lack of memory."
    if loss.prefix and (loss.killed_tasks or loss.most_deaths_of_one_task >= 2):
        evidence += f" They were running {suspects_in(loss)}."
    if not _nannies_live(loss):
        return Verdict(f"{count(lost, 'worker')} vanished", evidence, minor=FEW, facts=_NO_TASK)
    headline = f"workers died and were restarted {count(lost, 'time')}"
    return Verdict(headline, evidence, minor=unless(_many(loss) or lost >= 3, FEW), facts=_NO_TASK)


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
    elif loss.job and loss.job.state in (Outcome.CANCELLED, Outcome.FAILED) and loss.lost_work:
        minor = ""
    facts["site"] = site = loss.job.site if loss.job and facts["client"] else None
    evidence += phrases.came_from(facts["client"], site)
    verdict = replace(verdict, evidence=evidence, minor=minor, facts=facts)
    settled = not loss.ongoing or loss.killed_tasks > 0 or verdict.cause in (Cause.MANY_AT_ONCE, Cause.WALLTIME)
    incident = DIAGNOSER.incident(run, loss, verdict, settled=settled, tasks=loss.tasks_total or None)
    come_back = loss.restarted and not closed_over_a_task(loss)  # A nanny restarts no worker that closed itself.
    if incident.job_state == Outcome.RUNNING and loss.workers_after == 0 and not come_back:
        return [incident.but(job_state=phrases.WITHOUT_WORKERS)]
    return [incident]


DIAGNOSER = Diagnoser(
    Kind.WORKER_LOSS,
    causes=(
        load_errors.missing_module,
        load_errors.other_versions,
        worker_memory.fatal_download,
        worker_memory.leak,
        worker_memory.payload,
        worker_memory.shuffle,
        worker_memory.too_many_threads,
        worker_memory.one_task_is_too_large,
        worker_memory.no_task_fits,
        _crashed,
        _crashed_alone,
        _walltime,
        _timed_out,
        _many_at_once,
        worker_memory.unexplained,
        _unexplained,
    ),
    episodes={Departures: diagnose},
    alerts=(Alert("DaskWorkersLost", "Workers crashed, timed out or left unasked.", "workers"),),
    sent="A cause strikes twice, many leave at once, a task fails with `KilledWorker`, workers are restarted three "
    "times, or SLURM ends the last worker or one that held work. Scaling down and stopping idle workers do not count.",
    dismissal="One or two idle workers were stopped by a signal.",
    patience=lambda loss: _KILLED_WORKER_SECONDS,
)
