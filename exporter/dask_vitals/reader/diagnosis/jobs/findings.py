"""What would make a job quicker or cheaper. A finding needs evidence against its rivals, and a gain worth having."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dask_vitals.common.text import code, count, size, span, task_name
from dask_vitals.model import (
    TASK_PEAKS,
    WORKER_SPLIT,
    Change,
    Contents,
    Finding,
    FindingCause,
    Job,
    Library,
    MiB,
    Outcome,
    Part,
    Use,
)
from dask_vitals.reader.diagnosis import fixes, memory_advice
from dask_vitals.reader.diagnosis.jobs import repeats, waits
from dask_vitals.reader.diagnosis.jobs.prediction import SPILL_SHARE, duration_with, matters, reshaped

_TINY_SECONDS = 0.01
_GOOD_TASK_SECONDS = 0.1
_GOOD_CHUNK = 128 * MiB
_MORE_TASKS: dict[str | None, str] = {
    **dict.fromkeys((Library.XARRAY, Library.ARRAY), "use smaller `chunks=`"),
    **dict.fromkeys((Library.DATAFRAME, Library.BAG), "raise `npartitions=`"),
}
_EVEN_OUT: dict[str | None, str] = {
    Library.DATAFRAME: 'Even out the partitions with `.repartition(partition_size="100MB")`, or split the largest key.',
    Library.BAG: "Even out the partitions with `.repartition(partition_size=...)`, or split the largest item.",
    **dict.fromkeys(
        (Library.XARRAY, Library.ARRAY), "Use even, smaller `chunks=`, so that several tasks share the slow region."
    ),
}


def _spare_seconds(job: Job) -> float:
    """The computing time beyond what its tasks would take, spread evenly over the threads that were free."""
    return job.compute_seconds - (job.busy_seconds + job.others_seconds) / job.mean_threads


def _tiny_tasks(job: Job) -> Finding | None:
    mean, own = job.busy_seconds / job.finished_tasks, job.duration - job.parts.get(Part.WAITING, 0.0)
    overhead = own - (job.busy_seconds + job.others_seconds) / job.mean_threads
    # Dask takes about a millisecond for a task. Far more than that is someone else's pause.
    if job.finished_tasks < 500 or mean > _TINY_SECONDS or overhead / job.finished_tasks > 0.05:
        return None
    if overhead < own / 2 or not matters(job, overhead):
        return None
    # Enough tasks must remain to fill the threads.
    factor = min(fixes.times_fewer(_GOOD_TASK_SECONDS * 1e6, mean * 1e6), job.finished_tasks // (4 * job.threads), 1000)
    each = f"{mean * 1000:.2g} ms" if mean >= 1e-5 else "under 0.01 ms"
    summary = (
        f"Its {count(job.finished_tasks, 'task')} ran for {each} each, so about {span(overhead)} of its "
        f"{span(job.duration)} went into Dask's own handling of them."
    )
    fits = min(_GOOD_CHUNK, job.worker_limit / 10 / job.threads_each or _GOOD_CHUNK) // max(1, job.largest_result)
    most = max(job.operations, key=lambda operation: operation.tasks, default=None)
    if fits < factor / 4 and most and most.result < job.largest_result / 10:
        advice = (
            f"Some of its results take {size(job.largest_result)} already, so larger chunks are no cure. Rewrite the "
            f"step that cuts them into {most.tasks:,} {code(task_name(most.name))} tasks."
        )
        return Finding(FindingCause.TINY_TASKS, summary, advice, saves=overhead * job.threads)
    if (factor := int(min(fits, float(f"{max(2, factor):.1g}")))) < 2:
        return None
    return Finding(
        FindingCause.TINY_TASKS,
        summary,
        fixes.for_tasks(Contents(library=job.library), factor),
        ({"chunk_factor": factor},) if memory_advice.piece_of(job.library) else (),
        saves=overhead * (1 - 1 / factor) * job.threads,
    )


def _skew(job: Job) -> Finding | None:
    for operation in sorted(job.operations, key=lambda operation: -operation.longest):
        if operation.tasks < 3 or operation.longest > operation.seconds:
            continue
        usual = (operation.seconds - operation.longest) / (operation.tasks - 1)
        if operation.longest >= 4 * usual and matters(job, gain := min(_spare_seconds(job), operation.longest - usual)):
            return Finding(
                FindingCause.SKEW,
                f"One {code(operation.name)} task ran for {span(operation.longest)}, and the other "
                f"{operation.tasks - 1:,} for {span(max(usual, 0.001))} each. Threads stood idle while it finished.",
                _EVEN_OUT.get(job.library, "Split the largest input into several tasks, about as large as the rest."),
                saves=gain * job.threads,
            )
    return None


def _spill(job: Job) -> Finding | None:
    seconds = job.uses.get(Use.SPILL, 0.0)
    if job.spilled_bytes < 64 * MiB or seconds < max(0.3, 0.1 * job.threads * job.compute_seconds):
        return None
    limit = f"of {size(job.worker_limit)} " if job.worker_limit else ""
    needed = job.worker_held / SPILL_SHARE
    more = f'`memory_limit="{fixes.rounded_up(needed)}"`' if needed > job.worker_limit else "a higher `memory_limit`"
    return Finding(
        FindingCause.SPILL,
        f"Workers {limit}wrote {size(job.spilled_bytes)} to disk, and spent {span(seconds)} writing and reading it. "
        f"The fullest held {size(job.worker_held)}, in memory and on disk.",
        f"Give each worker {more}, or add workers, or keep less at once by reducing or writing before you `persist`.",
        ({"memory_limit": fixes.round_up(needed)},) if needed > job.worker_limit else (),
        duration_with(job, max(job.compute_seconds - seconds / job.threads, job.busy_seconds / job.threads)),
        seconds,
    )


def _transfer(job: Job) -> Finding | None:
    moving = job.uses.get(Use.TRANSFER, 0.0)
    if matters(job, moving / job.threads):
        workers = max(1, job.workers // 4)
        change: Change = {"n_workers": workers, "threads_per_worker": job.threads // workers}
        change |= {"memory_limit": fixes.round_up(job.worker_limit * job.workers / workers)} if job.worker_limit else {}
        return Finding(
            FindingCause.TRANSFER,
            f"Threads waited {span(moving)} for data from other workers, and ran tasks for {span(job.busy_seconds)}.",
            f"Use fewer, larger workers, with {memory_advice.settings(change)}, since threads share data without copying "
            "it. Or reduce the data before you combine it.",
            (change,),
            duration_with(job, job.compute_seconds - moving / job.threads * (1 - (workers - 1) / job.workers)),
            moving,
        )
    if job.bytes_out >= 16 * MiB and matters(job, seconds := job.parts.get(Part.RESULT_GATHER, 0.0)):
        general = "Return less, or write it from the workers, or connect with `Client(direct_to_workers=True)`."
        return Finding(
            FindingCause.TRANSFER,
            f"Fetching {size(job.bytes_out)} of results took {span(seconds)} of its {span(job.duration)}.",
            fixes.for_result(Contents(library=job.library), general),
            saves=seconds * job.threads,
        )
    if job.bytes_in >= 16 * MiB and matters(job, seconds := job.parts.get(Part.GRAPH_RECEIVE, 0.0)):
        return Finding(
            FindingCause.TRANSFER,
            f"Sending its graph of {size(job.bytes_in)} took {span(seconds)} of its {span(job.duration)}.",
            fixes.for_data(Contents(library=job.library)),
            saves=seconds * job.threads,
        )
    return None


def _seconds_with(job: Job, threads: float) -> float:
    """How long it would have taken, if each stretch with more tasks than that had slowed in proportion."""
    stretches = ((min(int(running), job.threads), seconds) for running, seconds in job.at_once.items())
    return sum(seconds * max(1.0, running / threads) for running, seconds in stretches)


def _idle_workers(job: Job, may_use_memory: bool) -> Finding | None:
    """Threads were idle because no task was ready for them. Older probes did not measure that."""
    spare, seen = _spare_seconds(job), sum(job.at_once.values())
    if job.narrow_seconds is not None:
        spare = min(spare, job.narrow_seconds / job.mean_threads)
    if job.disturbed:
        return None
    if job.mean_threads < 1.5 or not seen or spare < 0.4 * job.compute_seconds or not matters(job, spare):
        return None
    if job.others_seconds > 0.1 * job.threads * job.compute_seconds or not all(map(str.isdecimal, job.at_once)):
        return None
    each, mean = job.threads / job.workers, job.busy_seconds / job.compute_seconds
    sizes = range(1, min(job.workers, 10_000))
    enough = next((n for n in sizes if n * each >= mean * 0.95 and _seconds_with(job, n * each) < 1.15 * seen), None)
    wider = _MORE_TASKS.get(job.library, "split the work into tasks that do not depend on one another")
    if job.submissions > 1 and job.submissions >= job.finished_tasks / 2:
        wider = "submit all the tasks before you wait for any, and let fewer depend on one another"
    summary = (
        f"On average {mean:.1f} of {round(job.mean_threads):,} threads had a task, so the graph is too narrow for them."
    )
    if enough is None or not may_use_memory:
        return Finding(
            FindingCause.IDLE_WORKERS, summary, f"To use the idle threads, {wider}.", saves=spare * job.threads
        )
    change = reshaped(job, enough, job.threads_each)
    return Finding(
        FindingCause.IDLE_WORKERS,
        f"{summary} {count(enough, 'worker')} would have done as well as {job.workers:,}.",
        f"Set {memory_advice.settings(change)}, or use `cluster.adapt()`. To finish sooner instead, {wider}.",
        (change,),
        duration_with(job, job.compute_seconds * _seconds_with(job, enough * each) / seen),
        (job.workers - enough) * each * job.duration,
    )


def _near_memory_limit(job: Job, spill: Finding | None) -> Finding | None:
    if not job.near_fatal or job.near_peak < 0.9 * job.near_fatal:
        return None
    added = next((op.peak or 0 for op in job.operations if op.name == job.near_operation), 0)
    threads = job.threads_each
    worker = memory_advice.WorkerShape(
        job.worker_limit or job.near_fatal, threads, max(0, job.near_peak - added * threads)
    )
    pieces = memory_advice.smaller_pieces(worker, worker.room / threads, job.library)
    memory = memory_advice.more_memory(worker, added * 1.1, added, threads)
    if spill and spill.changes:  # One limit must cure both.
        limit = fixes.round_up(job.worker_held / SPILL_SHARE)
        memory = memory_advice.Way(f'Give each worker `memory_limit="{size(limit)}"`', {"memory_limit": limit})
    advice, changes = memory_advice.advice(pieces, memory) if pieces.change else memory_advice.advice(memory, pieces)
    summary = f"A worker reached {size(job.near_peak)}, and is killed at {size(job.near_fatal)}."
    if added:
        about = "about " if TASK_PEAKS in job.estimated else ""
        summary += f" One {code(job.near_operation or '?')} task added {about}{size(added)} to its worker."
    return Finding(FindingCause.NEAR_MEMORY_LIMIT, f"{summary} A slightly larger input would fail.", advice, changes)


def findings(job: Job, earlier: Sequence[Job] = ()) -> Iterator[Finding]:
    """``earlier`` are its client's recent jobs. No advice takes more memory if a finding says that it is short."""
    if job.state == Outcome.RUNNING or min(job.finished_tasks, job.threads, job.workers) < 1:
        return
    is_long = job.duration >= 1 and job.compute_seconds > 0
    spill = _spill(job) if is_long else None
    near = _near_memory_limit(job, spill)
    has_room = not (near or spill)
    repeated = (
        repeats.resent(job, earlier),
        repeats.recomputed(job, earlier, has_room) or repeats.redone(job),
    )
    yield from filter(None, (near, spill, *repeated))
    if not is_long:
        return
    # Each of these leaves threads idle, which then is no finding of its own.
    idle = (has_room and _tiny_tasks(job)) or _skew(job) or (has_room and not repeated[0] and _transfer(job))
    if idle or (not spill and not any(repeated) and (idle := _idle_workers(job, has_room))):
        yield idle
    # Which job's tasks waited is not known where two ran at once.
    is_clear = WORKER_SPLIT not in job.estimated or (job.waits and job.others_seconds < 0.1 * job.busy_seconds)
    if is_clear and not (idle or spill) and (waiting := waits.why_not_computing(job, has_room)):
        yield waiting
    if busy := waits.busy_machine(job):
        yield busy
