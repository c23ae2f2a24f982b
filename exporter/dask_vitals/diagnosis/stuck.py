"""Why work stands still. Long is not stuck: without evidence that it cannot go on, nothing is sent."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from dask_vitals.diagnosis import footprints, pending, phrases
from dask_vitals.diagnosis.diagnoser import Alert, Diagnoser
from dask_vitals.model import Cause, Incident, Kind, PendingWork, Run, Severity, Shape, StuckEpisode
from dask_vitals.text import clock, code, count, size, span

_LEAST_PEERS = 3
_TIMES_THE_MEAN = 10
_TIMES_THE_LONGEST = 3
_IN_DOUBT = 3  # Thresholds to wait where the evidence is weaker.
_IDLE_CPU = 0.1

ADVICE = {
    Cause.UNMET_REQUIREMENT: (
        'Start a worker that has it, as with `dask worker --resources "NAME=1"`, or correct the name or the amount '
        "in the call."
    ),
    Cause.SILENT_WORKER: (
        "Look at that worker with `py-spy dump`: it is stopped, swapping or cut off, or a task holds its GIL. "
        "`client.restart_workers([ADDRESS])` moves its work."
    ),
    Cause.STRAGGLER: "`client.call_stack()` shows where it is.",
    Cause.DEADLOCK: (
        "Wait for child tasks inside `with worker_client() as client:`, or call `secede()` first, so that the parent "
        "gives up its thread."
    ),
    **footprints.ADVICE,
    Cause.SPILL_FAILED: (
        "Read that worker's log. Its `local_directory` may be full, its results may not pickle, or spilling may be "
        "off or capped by `distributed.worker.memory.max-spill`."
    ),
    Cause.RESTART_LOOP: (
        "Give workers a `--lifetime` well above the task's length, or split the task, or have it save checkpoints."
    ),
    Cause.UNKNOWN: (
        "Read that worker's log. `client.story(key)` and `client.dump_cluster_state()` show what it waits for."
    ),
}


@dataclass(frozen=True)
class _Verdict:
    cause: Cause
    headline: str
    evidence: str
    sent: bool = True
    advice: str = ""


def _no_worker_fits(run: Run, holdup: PendingWork) -> _Verdict | None:
    if (requirement := holdup.requirement) is None:
        return None
    workers = count(holdup.workers_total, "worker")
    evidence = f"Of {workers}, none has it."
    advice = ""
    if requirement.offered:
        evidence = f"Of {workers}, the best has {requirement.offered:g}."
    elif requirement.sort != "resource":
        evidence = f"Of {workers}, none fits."
        advice = "Correct `workers=`, or pass `allow_other_workers=True`. A worker that restarts gets a new address."
    if requirement.sort == "resource" and requirement.name.isidentifier():
        advice = ADVICE[Cause.UNMET_REQUIREMENT].replace("NAME=1", f"{requirement.name}={requirement.needed:.12g}")
    if holdup.scaling_up:
        evidence += " More workers have been requested."
    headline = f"{pending.tasks_of(holdup)} cannot run without {pending.wanted(requirement)}"
    return _Verdict(Cause.UNMET_REQUIREMENT, headline, evidence, not holdup.scaling_up, advice)


def _silent(run: Run, holdup: PendingWork) -> _Verdict:
    waiting = [pending.tasks_of(holdup)] if holdup.tasks else []
    if holdup.requests:
        copying = not {"replicate", "gather"}.isdisjoint(holdup.requests)
        waiting.append(
            "a broadcast of data" if copying else "a download" if "get_data" in holdup.requests else "a request"
        )
    evidence = f"Waiting for it: {' and '.join(waiting)}." if waiting else "Nothing waits for it yet."
    if holdup.worker_ttl:
        evidence += f" Dask gives up on a worker after {span(holdup.worker_ttl)}."
    # Dask notices up to twice that late. Where that is about now, the loss is the incident.
    dask_acts_first = 0 < holdup.worker_ttl <= run.stuck_threshold and holdup.seconds < 2 * holdup.worker_ttl + 30
    headline = f"{pending.workers_of(holdup)} went silent"
    return _Verdict(Cause.SILENT_WORKER, headline, evidence, bool(waiting) and not dask_acts_first)


def _paused(run: Run, holdup: PendingWork) -> _Verdict | None:
    if (memory := holdup.footprint) is None:
        return None
    paused = f"{holdup.workers_involved:,} of {count(holdup.workers_total, 'worker')} paused for good"
    evidence = phrases.sentence(
        f"{count(holdup.tasks, 'task')} cannot run. "
        f"Worker {code(holdup.workers[0] if holdup.workers else '?', 80)} holds "
        f"{size(memory.managed)} of results and {size(memory.unmanaged)} that Dask does not manage, of "
        f"{size(memory.limit)}, with {size(memory.spilled)} on disk"
    )
    prefix, sent = code(holdup.prefix or "?"), not holdup.running  # A running task may yet free its memory.
    if cause := footprints.grew_with_each_task(memory):
        why = "leak memory" if cause == Cause.WORKER_LEAK else "each carry a large object"
        return _Verdict(cause, f"{prefix} tasks {why}, and {paused}", f"{evidence} {footprints.growth(memory)}", sent)
    if memory.managed >= max(memory.unmanaged, memory.limit / 4):
        return _Verdict(Cause.SPILL_FAILED, f"results are not going to disk, and {paused}", evidence, sent)
    advice = "Give the workers more memory, or find what they hold with `client.run(...)`. Restarting them frees it."
    return _Verdict(Cause.UNKNOWN, paused, evidence, sent, advice)


def _long_task(run: Run, holdup: PendingWork) -> _Verdict | None:
    peers, stacks = holdup.peers, holdup.stacks
    if peers is None or peers.done < _LEAST_PEERS:
        return None
    if holdup.seconds < max(_TIMES_THE_MEAN * peers.mean_seconds, _TIMES_THE_LONGEST * peers.longest_seconds):
        return None
    if stacks is not None and (stacks.in_futures or stacks.in_locks):
        return None  # It waits for other work, which is judged by itself.
    evidence = f"{peers.done:,} of {peers.total:,} finished, in {span(peers.mean_seconds)} on average."
    evidence += f" It is on {pending.workers_of(holdup)}"
    if stacks is not None and stacks.function:
        evidence += f", in {code(stacks.function)}{f' at {code(stacks.place)}' if stacks.place else ''}"
    advice = ADVICE[Cause.STRAGGLER]
    if holdup.cpu is not None and holdup.cpu < _IDLE_CPU:
        evidence += ", and uses no CPU in the worker's process."
        advice = f"It waits, as for a read, a lock, a subprocess or a GPU. Add a time-out, and `retries=`. {advice}"
    elif holdup.running == 1:
        evidence += f", and uses {holdup.cpu or 0:.0%} of a core."
        advice = f"Its input is far larger than the rest, or it does not converge. Split it, or cap its steps. {advice}"
    else:
        evidence += f". That worker uses {holdup.cpu or 0:.0%} of a core, for {count(holdup.running, 'task')}."
    # Early on, the quick ones may just have come first.
    sent = peers.done * 2 >= peers.total or holdup.seconds >= _IN_DOUBT * run.stuck_threshold
    headline = f"{pending.tasks_of(holdup)} ran far longer than the rest"
    return _Verdict(Cause.STRAGGLER, headline, evidence, sent, advice)


def _children(run: Run, holdup: PendingWork) -> _Verdict | None:
    stacks = holdup.stacks
    if stacks is None or stacks.in_futures < stacks.asked or stacks.asked < min(holdup.running, 4):
        return None
    evidence = (
        f"Every running task, {holdup.running:,} in all, keeps its thread while it waits for futures in "
        f"{code(stacks.function or '?')}. That leaves none for {count(holdup.tasks, 'task')}."
    )
    return _Verdict(Cause.DEADLOCK, f"{code(holdup.prefix or '?')} tasks wait for their own children", evidence)


def _lock(run: Run, holdup: PendingWork) -> _Verdict | None:
    stacks = holdup.stacks
    if stacks is None or not stacks.in_locks or stacks.in_locks + stacks.in_futures < stacks.asked:
        return None  # No task waits, or one that may hold it is still at work.
    if stacks.asked < holdup.running and holdup.tasks < holdup.running:
        return None
    headline = f"{code(holdup.prefix or '?')} tasks wait for the lock {code(holdup.lock or '?', 80)}"
    evidence = (
        f"It has {count(holdup.tasks, 'waiter')}, and has not changed hands. Every task that has run for that long is "
        "waiting too, so a client holds it, or a task that waits or has ended."
    )
    advice = "Take it in a `with` block, take several locks in one order, and give `acquire` a `timeout`."
    return _Verdict(Cause.DEADLOCK, headline, evidence, advice=advice)


def _restarts(run: Run, holdup: PendingWork) -> _Verdict:
    headline = f"{pending.tasks_of(holdup)} started again and again"
    evidence = f"One was cut short {count(holdup.restarts, 'time')}, and none of them has finished."
    if holdup.workers_left * 2 > holdup.restarts:
        evidence += " Each time its worker was retired, as at the end of its `--lifetime`."
        # Twice can be bad luck, unless it had most of a worker's life each time.
        sent = holdup.restarts >= 3 or (holdup.workers_left >= 2 and holdup.life_share >= 0.5)
        return _Verdict(Cause.RESTART_LOOP, headline, evidence, sent)
    advice = "Look for a `Reschedule` that is always raised, or `retries=` on a task that always fails."
    return _Verdict(Cause.RESTART_LOOP, headline, f"{evidence} Its workers stayed.", holdup.restarts >= 4, advice)


def _not_started(run: Run, holdup: PendingWork) -> _Verdict:
    headline = f"{pending.tasks_of(holdup)} did not start"
    if holdup.cancelled:
        evidence = phrases.sentence(
            f"{pending.workers_of(holdup)} still runs {count(holdup.cancelled, 'cancelled task')}"
        )
        advice = "Dask cannot interrupt a running task. Wait for it, or call `client.restart_workers([ADDRESS])`."
        return _Verdict(Cause.UNKNOWN, headline, evidence, advice=advice)
    evidence = phrases.sentence(f"{pending.workers_of(holdup)} has them and answers, but runs nothing")
    if holdup.transfers:
        evidence += f" It is fetching from {count(holdup.transfers, 'other worker')}."
    sent = not holdup.transfers or holdup.seconds >= _IN_DOUBT * run.stuck_threshold
    return _Verdict(Cause.UNKNOWN, headline, evidence, sent)


def _gather(run: Run, holdup: PendingWork) -> _Verdict:
    what = f"a download of {code(holdup.prefix)}" if holdup.prefix else "a download"
    advice = "Check that the scheduler can reach the workers' own ports, and read their logs."
    sent = holdup.seconds >= _IN_DOUBT * run.stuck_threshold  # A worker may just be pickling a large result.
    return _Verdict(Cause.UNKNOWN, f"{what} got no reply", "Every worker still sends its heartbeats.", sent, advice)


_JUDGES: dict[str, Callable[[Run, PendingWork], _Verdict | None]] = {
    Shape.NO_WORKER_FITS: _no_worker_fits,
    Shape.SILENT_WORKER: _silent,
    Shape.PAUSED_WORKERS: _paused,
    Shape.LONG_TASK: _long_task,
    Shape.CHILDREN_WAIT: _children,
    Shape.LOCK_WAIT: _lock,
    Shape.RESTARTS: _restarts,
    Shape.NOT_STARTED: _not_started,
    Shape.GATHER_WAIT: _gather,
}


def diagnose(run: Run, standstill: StuckEpisode) -> list[Incident]:
    holdup = standstill.holdup
    verdict = _JUDGES[holdup.shape](run, holdup) if holdup.shape in _JUDGES else None
    if verdict is None:
        return []
    whose = f" The work came from {phrases.client(holdup.client)}." if holdup.client else ""
    how_long = f"{'has stood' if standstill.ongoing else 'stood'} still for {span(standstill.duration)}"
    incident = Incident(
        kind=Kind.STUCK,
        cause=verdict.cause,
        cluster=run.cluster,
        started=standstill.started,
        duration_seconds=standstill.duration,
        headline=verdict.headline,
        evidence=f"It {how_long}, from {clock(standstill.started)}. {verdict.evidence}{whose}",
        advice=verdict.advice or ADVICE[verdict.cause],
        severity=Severity.WARNING if verdict.sent else Severity.INFO,
        key=str(standstill.id),
        ongoing=standstill.ongoing,
        client=holdup.client,
        tasks=holdup.tasks or None,
        subject=holdup.lock or holdup.prefix,
        recovered=standstill.moved,
    )
    return [incident]


DIAGNOSER = Diagnoser(
    Kind.STUCK,
    ADVICE,
    (Alert("DaskWorkStuck", "Work has stood still, or moves again after that.", "workers", slow=True),),
    "It is sent after `vitals.stuck-threshold`, if the evidence shows that the work is more than slow.",
    {StuckEpisode: diagnose},
)
