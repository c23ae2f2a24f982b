"""Why work stands still. Long is not stuck: without evidence that it cannot go on, an incident is minor."""

from __future__ import annotations

from dataclasses import replace

from dask_vitals.common.text import clock, code, count, size, span
from dask_vitals.model import Cause, Footprint, Incident, Kind, PendingWork, Run, Shape, StuckEpisode
from dask_vitals.reader.diagnosis import footprints, pending, phrases
from dask_vitals.reader.diagnosis.diagnoser import Alert, Diagnoser, Verdict, cause, unless

_LEAST_PEERS = 3
_TIMES_THE_MEAN = 10
_TIMES_THE_LONGEST = 3
_IN_DOUBT = 3  # Thresholds to wait where the evidence is weaker.
_IDLE_CPU = 0.1
_START_A_WORKER = (
    'Start a worker that has it, as with `dask worker --resources "{}"`, or correct the name or the amount in the call.'
)
_SEE_THE_STACK = "`client.call_stack()` shows where it is."
_READ_THE_LOG = "Read that worker's log. `client.story(key)` and `client.dump_cluster_state()` show what it waits for."


def _in_doubt(run: Run, work: PendingWork, reason: str) -> str:
    patience = _IN_DOUBT * run.stuck_threshold
    return unless(work.seconds >= patience, f"{reason}, so it is given {span(patience)}.")


@cause(Cause.UNMET_REQUIREMENT, _START_A_WORKER.format("NAME=1"))
def _no_worker_fits(run: Run, stuck: StuckEpisode) -> Verdict | None:
    """Tasks ask for a resource, a worker or a host that no connected worker offers."""
    work, advice = stuck.holdup, ""
    if work.shape != Shape.NO_WORKER_FITS or (wanted := work.requirement) is None:
        return None
    evidence = f"The cluster has {count(work.workers_total, 'worker')}, and "
    if wanted.offered:
        evidence += f"the best has {wanted.offered:g}."
    elif wanted.sort == "resource":
        evidence += "none has that resource."
    else:
        evidence += "none fits."
        advice = "Correct `workers=`, or pass `allow_other_workers=True`. A worker that restarts gets a new address."
    if wanted.sort == "resource" and wanted.name.isidentifier():
        advice = _START_A_WORKER.format(f"{wanted.name}={wanted.needed:.12g}")
    if work.scaling_up:
        evidence += " More workers have been requested."
    return Verdict(
        f"{pending.tasks_of(work)} cannot run without {pending.wanted(wanted)}",
        evidence,
        advice,
        unless(not work.scaling_up, "The cluster is scaling up, and a new worker may fit."),
    )


@cause(
    Cause.SILENT_WORKER,
    "Look at that worker with `py-spy dump`: it is stopped, swapping or cut off, or a task holds its GIL. "
    "`client.restart_workers([ADDRESS])` moves its work.",
)
def _silent(run: Run, stuck: StuckEpisode) -> Verdict | None:
    """A worker is still connected, but has neither sent a heartbeat nor finished a task."""
    if (work := stuck.holdup).shape != Shape.SILENT_WORKER:
        return None
    waiting = [pending.tasks_of(work)] if work.tasks else []
    if work.requests:
        copying = not {"replicate", "gather"}.isdisjoint(work.requests)
        waiting.append(
            "a broadcast of data" if copying else "a download" if "get_data" in work.requests else "a request"
        )
    evidence = f"That holds up {' and '.join(waiting)}." if waiting else "Nothing waits for it yet."
    if work.worker_ttl:
        evidence += f" Dask gives up on a worker after {span(work.worker_ttl)}."
    minor = unless(waiting, "No work waits for that worker.")
    # Dask notices up to twice that late.
    if 0 < work.worker_ttl <= run.stuck_threshold and work.seconds < 2 * work.worker_ttl + 30:
        minor = "Dask is about to drop that worker, which is an incident of its own."
    return Verdict(f"{pending.workers_of(work)} went silent", evidence, minor=minor)


def _paused_memory(stuck: StuckEpisode) -> Footprint | None:
    return stuck.holdup.footprint if stuck.holdup.shape == Shape.PAUSED_WORKERS else None


def _paused(work: PendingWork, memory: Footprint, because: str = "", more: str = "") -> Verdict:
    paused = f"{work.workers_involved:,} of {count(work.workers_total, 'worker')} paused for good"
    held = f"{size(memory.managed)} of results and {size(memory.unmanaged)} that Dask does not manage"
    return Verdict(
        f"{because}, and {paused}" if because else paused,
        f"That holds up {count(work.tasks, 'task')}. Worker {code(work.workers[0] if work.workers else '?', 80)} has a "
        f"limit of {size(memory.limit)}. It holds {footprints.contents(memory.split) if memory.split else held}, and "
        f"has {size(memory.spilled)} on disk. {more}".strip(),
        minor=unless(not work.running, "A task is still running there, and may free its memory."),
    )


def _grew(stuck: StuckEpisode, cause: Cause, how: str) -> Verdict | None:
    if not (memory := _paused_memory(stuck)) or footprints.grew_with_each_task(memory, stuck.holdup.prefix) != cause:
        return None
    verdict = _paused(
        stuck.holdup, memory, f"{code(stuck.holdup.prefix or '?')} tasks {how}", footprints.growth(memory)
    )
    return replace(verdict, advice=footprints.leak_advice(cause, memory))


@cause(Cause.WORKER_LEAK, footprints.ADVICE[Cause.WORKER_LEAK])
def _leak(run: Run, stuck: StuckEpisode) -> Verdict | None:
    """A quarter of a paused worker's limit stayed behind after tasks ended, in three steps or more."""
    return _grew(stuck, Cause.WORKER_LEAK, "leak memory")


@cause(Cause.TASK_PAYLOAD, footprints.ADVICE[Cause.TASK_PAYLOAD])
def _payload(run: Run, stuck: StuckEpisode) -> Verdict | None:
    """It grew as in a leak, but the scheduler sent those tasks with data of at least 4% of that growth."""
    return _grew(stuck, Cause.TASK_PAYLOAD, "each carry a large object")


@cause(Cause.SHUFFLE_BUFFERS, footprints.ADVICE[Cause.SHUFFLE_BUFFERS])
def _shuffle(run: Run, stuck: StuckEpisode) -> Verdict | None:
    """The shards of a shuffle or a rechunk are the largest part of a paused worker's memory."""
    if not (memory := _paused_memory(stuck)) or not memory.split or not footprints.shuffle_filled(memory.split):
        return None
    advice, changes = footprints.shuffle_advice(memory.split, memory.limit)
    verdict = _paused(stuck.holdup, memory, f"a {memory.split.shuffle}'s buffers fill the workers' memory")
    return replace(verdict, advice=advice, facts={"changes": changes})


@cause(
    Cause.SPILL_FAILED,
    "Read that worker's log. Its `local_directory` may be full, its results may not pickle, or spilling may be "
    "off or capped by `distributed.worker.memory.max-spill`.",
)
def _spill_failed(run: Run, stuck: StuckEpisode) -> Verdict | None:
    """Most of a paused worker's memory is results, and it writes none of them to disk."""
    if not (memory := _paused_memory(stuck)) or memory.managed < max(memory.unmanaged, memory.limit / 4):
        return None
    return _paused(stuck.holdup, memory, "results are not going to disk")


@cause(Cause.STRAGGLER, _SEE_THE_STACK)
def _straggler(run: Run, stuck: StuckEpisode) -> Verdict | None:
    """Against three or more finished tasks of the same work, one has run ten times the mean and three times the
    longest."""
    work, peers, stacks = stuck.holdup, stuck.holdup.peers, stuck.holdup.stacks
    if work.shape != Shape.LONG_TASK or peers is None or peers.done < _LEAST_PEERS:
        return None
    if work.seconds < max(_TIMES_THE_MEAN * peers.mean_seconds, _TIMES_THE_LONGEST * peers.longest_seconds):
        return None
    if stacks is not None and (stacks.in_futures or stacks.in_locks):
        return None  # It waits for other work, which is judged by itself.
    evidence = (
        f"{peers.done:,} of {peers.total:,} such tasks finished, in {span(peers.mean_seconds)} on average. "
        f"The slow one is on {pending.workers_of(work)}"
    )
    if stacks is not None and stacks.function:
        evidence += f", in {code(stacks.function)}{f' at {code(stacks.place)}' if stacks.place else ''}"
    advice = ""
    if work.cpu is not None and work.cpu < _IDLE_CPU:
        evidence += ", and uses no CPU in the worker's process."
        advice = "It waits, as for a read, a lock, a subprocess or a GPU. Add a time-out, and `retries=`. "
    elif work.running == 1:
        evidence += f", and uses {work.cpu or 0:.0%} of a core."
        advice = "Its input is far larger than the rest, or it does not converge. Split it, or cap its steps. "
    else:
        evidence += f". That worker uses {work.cpu or 0:.0%} of a core, for {count(work.running, 'task')}."
    minor = "" if peers.done * 2 >= peers.total else _in_doubt(run, work, "The quick tasks may just have come first")
    return Verdict(f"{pending.tasks_of(work)} ran far longer than the rest", evidence, advice + _SEE_THE_STACK, minor)


@cause(
    Cause.DEADLOCK,
    "Wait for child tasks inside `with worker_client() as client:`, or call `secede()` first, so that the parent "
    "gives up its thread.",
)
def _children(run: Run, stuck: StuckEpisode) -> Verdict | None:
    """Every running task waits for futures, and keeps the thread that those need."""
    work, stacks = stuck.holdup, stuck.holdup.stacks
    if work.shape != Shape.CHILDREN_WAIT or stacks is None:
        return None
    if stacks.in_futures < stacks.asked or stacks.asked < min(work.running, 4):
        return None
    return Verdict(
        f"{code(work.prefix or '?')} tasks wait for their own children",
        f"Every running task keeps its thread while it waits for futures in {code(stacks.function or '?')}. That takes "
        f"{count(work.running, 'thread')}, and leaves none for {count(work.tasks, 'task')}.",
    )


@cause(Cause.DEADLOCK, "Take it in a `with` block, take several locks in one order, and give `acquire` a `timeout`.")
def _lock(run: Run, stuck: StuckEpisode) -> Verdict | None:
    """Tasks wait for a lock that does not change hands, and no task that could hold it is at work."""
    work, stacks = stuck.holdup, stuck.holdup.stacks
    if work.shape != Shape.LOCK_WAIT or stacks is None or not stacks.in_locks:
        return None
    if stacks.in_locks + stacks.in_futures < stacks.asked or max(stacks.asked, work.tasks) < work.running:
        return None  # One that may hold it is still at work, or was not asked.
    return Verdict(
        f"{code(work.prefix or '?')} tasks wait for the lock {code(work.lock or '?', 80)}",
        f"The lock has {count(work.tasks, 'waiter')}, and has not changed hands. No task that could hold it is at "
        "work, so it is held by a client, or by a task that has ended or is itself waiting.",
    )


@cause(
    Cause.RESTART_LOOP,
    "Give workers a `--lifetime` well above the task's length, or split the task, or have it save checkpoints.",
)
def _restarts(run: Run, stuck: StuckEpisode) -> Verdict | None:
    """The same task was started several times without a worker's death, and no task of its name has finished."""
    if (work := stuck.holdup).shape != Shape.RESTARTS:
        return None
    headline, luck = f"{pending.tasks_of(work)} started again and again", "So few restarts may be bad luck."
    evidence = f"One was cut short {count(work.restarts, 'time')}, and none of them has finished."
    if work.workers_left * 2 > work.restarts:
        evidence += " Each time its worker was retired, as at the end of its `--lifetime`."
        had_most_of_a_life = work.workers_left >= 2 and work.life_share >= 0.5
        return Verdict(headline, evidence, minor=unless(work.restarts >= 3 or had_most_of_a_life, luck))
    advice = "Look for a `Reschedule` that is always raised, or `retries=` on a task that always fails."
    return Verdict(headline, f"{evidence} Its workers stayed up.", advice, unless(work.restarts >= 4, luck))


@cause(
    Cause.PEERS_UNREACHABLE,
    "Open the workers' ports to one another; `--worker-port 9000:9100` fixes their range. If workers announce an "
    "address that the others cannot use, set `--interface` or `--contact-address`.",
)
def _unreachable(run: Run, stuck: StuckEpisode) -> Verdict | None:
    """A worker has nothing to run, and cannot connect to another that has its data and still sends heartbeats."""
    if (work := stuck.holdup).shape != Shape.NOT_STARTED or not work.unreachable:
        return None
    peers = ", ".join(code(peer, 80) for peer in work.unreachable)
    return Verdict(
        "workers cannot reach each other",
        phrases.sentence(f"{pending.workers_of(work)} cannot connect to {peers}, to fetch data")
        + f" Both ends still reach the scheduler. That holds up {pending.tasks_of(work)} on that worker.",
    )


@cause(
    Cause.GRAPH_BUILD,
    "Give whatever that code waits for a time-out, or do it before you build the graph. A scheduler builds graphs one "
    "at a time, so one that hangs there holds up every client until the scheduler is restarted.",
)
def _graph_build(run: Run, stuck: StuckEpisode) -> Verdict | None:
    """The thread that builds a graph uses no CPU, or stays in one call of other code whose variables do not change."""
    work = stuck.holdup
    if work.shape not in (Shape.GRAPH_BUILD, Shape.CLIENT_BUILD):
        return None
    is_in_the_client, function = work.shape == Shape.CLIENT_BUILD, work.stacks.function if work.stacks else None
    headline = f"building a graph in the {'client' if is_in_the_client else 'scheduler'} does not advance"
    evidence, advice = "The job has no tasks yet.", ""
    if function and work.stacks:
        headline += f", in {code(function)}"
    if work.stack:
        evidence += f" Its stack ends with {' and '.join(code(frame, 100) for frame in work.stack[-3:])}."
    if is_in_the_client:
        advice = "Give whatever that code waits for a time-out, or interrupt it and check that it can be reached."
    minor = _in_doubt(run, work, "It computes, and may just be slow") if (work.cpu or 0) > _IDLE_CPU else ""
    facts = {"stack": work.stack, "task_site": work.stacks.place if work.stacks else None}
    return Verdict(headline, evidence, advice, minor, facts)


@cause(Cause.UNKNOWN, "Check that the client's process runs, and the network between it and the scheduler.")
def _not_arriving(run: Run, stuck: StuckEpisode) -> Verdict | None:
    if stuck.holdup.shape != Shape.GRAPH_RECEIVE:
        return None
    return Verdict("a graph stopped arriving", "Its client is still connected, and sends no more of it.")


@cause(Cause.UNKNOWN, "Start workers, or check why those that were asked for do not come.")
def _no_workers(run: Run, stuck: StuckEpisode) -> Verdict | None:
    if (work := stuck.holdup).shape != Shape.NO_WORKER_FITS or work.workers_total:
        return None
    minor = "Workers may be on their way. `DaskNoWorkers` is sent if none come."
    return Verdict(f"{pending.tasks_of(work)} cannot run, since there are no workers", "", minor=minor)


@cause(Cause.UNKNOWN, _READ_THE_LOG)
def _not_started(run: Run, stuck: StuckEpisode) -> Verdict | None:
    if (work := stuck.holdup).shape != Shape.NOT_STARTED:
        return None
    headline, workers = f"{pending.tasks_of(work)} did not start", pending.workers_of(work)
    if work.cancelled:
        advice = "Dask cannot interrupt a running task. Wait for it, or call `client.restart_workers([ADDRESS])`."
        return Verdict(
            headline, phrases.sentence(f"{workers} still runs {count(work.cancelled, 'cancelled task')}"), advice
        )
    evidence = phrases.sentence(f"{workers} has them and answers, but runs nothing")
    if not work.transfers:
        return Verdict(headline, evidence)
    evidence += f" It is fetching from {count(work.transfers, 'other worker')}."
    return Verdict(headline, evidence, minor=_in_doubt(run, work, "The transfer may just be slow"))


@cause(
    Cause.UNKNOWN,
    "Give the workers more memory, or find what they hold with `client.run(...)`. Restarting them frees it.",
)
def _paused_unexplained(run: Run, stuck: StuckEpisode) -> Verdict | None:
    if not (memory := _paused_memory(stuck)):
        return None
    return replace(
        _paused(stuck.holdup, memory), advice=footprints.allocator_advice(memory.split) if memory.split else ""
    )


@cause(Cause.UNKNOWN, "Check that the scheduler can reach the workers' own ports, and read their logs.")
def _no_reply(run: Run, stuck: StuckEpisode) -> Verdict | None:
    if (work := stuck.holdup).shape != Shape.GATHER_WAIT:
        return None
    if work.step:
        advice = "Check that the client's process runs, and the network between it and the scheduler."
        return Verdict("a download stopped on its way to the client", "The client takes no more of it.", advice)
    return Verdict(
        f"a download{f' of {code(work.prefix)}' if work.prefix else ''} got no reply",
        "Every worker still sends its heartbeats.",
        minor=_in_doubt(run, work, "A worker may just be pickling a large result"),
    )


def diagnose(run: Run, stuck: StuckEpisode) -> list[Incident]:
    if (verdict := DIAGNOSER.judge(run, stuck)) is None:
        return []
    work, how_long = stuck.holdup, f"{span(stuck.duration)}, starting at {clock(stuck.started)}"
    evidence = f"The work {'has stood' if stuck.ongoing else 'stood'} still for {how_long}. {verdict.evidence}".strip()
    if stuck.job and stuck.job.lost_workers:
        evidence += f" Before that, {count(stuck.job.lost_workers, 'worker')} had left with its work."
        verdict = replace(verdict, minor="")
    verdict = replace(verdict, evidence=evidence + phrases.came_from(work.client))
    site = work.site or (stuck.job.site if stuck.job else None)
    facts = {"site": site, "client": work.client, "tasks": work.tasks or None, "subject": work.lock or work.prefix}
    return [DIAGNOSER.incident(run, stuck, verdict, recovered=stuck.moved, **facts)]


DIAGNOSER = Diagnoser(
    Kind.STUCK,
    causes=(
        _no_worker_fits,
        _silent,
        _leak,
        _payload,
        _shuffle,
        _spill_failed,
        _straggler,
        _children,
        _lock,
        _restarts,
        _unreachable,
        _graph_build,
        _not_arriving,
        _no_workers,
        _not_started,
        _paused_unexplained,
        _no_reply,
    ),
    episodes={StuckEpisode: diagnose},
    alerts=(Alert("DaskWorkStuck", "Work has stood still, or moves again after that.", "workers", slow=True),),
    sent="It has lasted for `vitals.stuck-threshold`, and the evidence shows that the work is more than slow.",
)
