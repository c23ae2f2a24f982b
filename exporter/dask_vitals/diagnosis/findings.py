"""What would make a job quicker or cheaper. A finding needs evidence against its rivals, and a gain worth having."""

from __future__ import annotations

import math
from collections.abc import Iterator

from dask_vitals.diagnosis import fixes, sizing
from dask_vitals.model import (
    TASK_PEAKS,
    WORKER_SPLIT,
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
from dask_vitals.text import code, count, size, span

LEAST_GAIN_SECONDS = 1.5
_LEAST_GAIN_SHARE = 0.25
_TINY_SECONDS = 0.01
_GOOD_TASK_SECONDS = 0.1
_SPILL_TARGET = 0.6  # Dask spills from this share of a worker's limit.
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


def _matters(job: Job, gain: float) -> bool:
    return gain >= max(LEAST_GAIN_SECONDS, _LEAST_GAIN_SHARE * job.duration)


def _spare_seconds(job: Job) -> float:
    """The computing time beyond what its tasks would take, spread evenly over the threads that were free."""
    return job.compute_seconds - (job.busy_seconds + job.others_seconds) / job.mean_threads


def _tiny_tasks(job: Job) -> Finding | None:
    mean, own = job.busy_seconds / job.finished_tasks, job.duration - job.parts.get(Part.WAITING, 0.0)
    overhead = own - (job.busy_seconds + job.others_seconds) / job.mean_threads
    # Dask takes about a millisecond for a task. Far more than that is someone else's pause.
    if job.finished_tasks < 500 or mean > _TINY_SECONDS or overhead / job.finished_tasks > 0.05:
        return None
    if overhead < own / 2 or not _matters(job, overhead):
        return None
    # Enough tasks must remain to fill the threads.
    factor = min(fixes.times_fewer(_GOOD_TASK_SECONDS * 1e6, mean * 1e6), job.finished_tasks // (4 * job.threads), 1000)
    each = f"{mean * 1000:.2g} ms" if mean >= 1e-5 else "under 0.01 ms"
    return Finding(
        FindingCause.TINY_TASKS,
        f"Its {count(job.finished_tasks, 'task')} ran for {each} each, so about {span(overhead)} of its "
        f"{span(job.duration)} went into Dask's own handling of them.",
        fixes.for_tasks(Contents(library=job.library), int(float(f"{max(2, factor):.1g}"))),
    )


def _skew(job: Job) -> Finding | None:
    for operation in sorted(job.operations, key=lambda operation: -operation.longest):
        if operation.tasks < 3 or operation.longest > operation.seconds:
            continue
        usual = (operation.seconds - operation.longest) / (operation.tasks - 1)
        if operation.longest >= 4 * usual and _matters(job, min(_spare_seconds(job), operation.longest - usual)):
            return Finding(
                FindingCause.SKEW,
                f"One {code(operation.name)} task ran for {span(operation.longest)}, and the other "
                f"{operation.tasks - 1:,} for {span(max(usual, 0.001))} each. Threads stood idle while it finished.",
                _EVEN_OUT.get(job.library, "Split the largest input into several tasks, about as large as the rest."),
            )
    return None


def _spill(job: Job) -> Finding | None:
    seconds = job.uses.get(Use.SPILL, 0.0)
    if job.spilled_bytes < 64 * MiB or seconds < max(0.3, 0.1 * job.threads * job.compute_seconds):
        return None
    limit = f"of {size(job.worker_limit)} " if job.worker_limit else ""
    needed = job.worker_held / _SPILL_TARGET
    more = f'`memory_limit="{fixes.rounded_up(needed)}"`' if needed > job.worker_limit else "a higher `memory_limit`"
    return Finding(
        FindingCause.SPILL,
        f"Workers {limit}wrote {size(job.spilled_bytes)} to disk, and spent {span(seconds)} writing and reading it. "
        f"The fullest held {size(job.worker_held)}, in memory and on disk.",
        f"Give each worker {more}, or add workers, or keep less at once by reducing or writing before you `persist`.",
    )


def _transfer(job: Job) -> Finding | None:
    moving = job.uses.get(Use.TRANSFER, 0.0)
    if _matters(job, moving / job.threads):
        return Finding(
            FindingCause.TRANSFER,
            f"Threads waited {span(moving)} for data from other workers, and ran tasks for {span(job.busy_seconds)}.",
            "Use fewer workers with a higher `threads_per_worker`, since threads share data without copying it. "
            "Or reduce the data before you combine it.",
        )
    if job.bytes_out >= 16 * MiB and _matters(job, seconds := job.parts.get(Part.RESULT_GATHER, 0.0)):
        general = "Return less, or write it from the workers, or connect with `Client(direct_to_workers=True)`."
        return Finding(
            FindingCause.TRANSFER,
            f"Fetching {size(job.bytes_out)} of results took {span(seconds)} of its {span(job.duration)}.",
            fixes.for_result(Contents(library=job.library), general),
        )
    if job.bytes_in >= 16 * MiB and _matters(job, seconds := job.parts.get(Part.GRAPH_RECEIVE, 0.0)):
        return Finding(
            FindingCause.TRANSFER,
            f"Sending its graph of {size(job.bytes_in)} took {span(seconds)} of its {span(job.duration)}.",
            fixes.for_data(Contents(library=job.library)),
        )
    return None


def _not_on_cpu(job: Job) -> Finding | None:
    cpu, waiting, seconds = job.uses.get(Use.CPU, 0.0), job.uses.get(Use.WAITING, 0.0), job.compute_seconds
    # More threads or processes help only if all threads were taken, and tasks were left waiting for one.
    if job.busy_seconds < 0.6 * job.threads * seconds or job.finished_tasks <= job.threads:
        return None
    if not _matters(job, waiting / job.threads) or (job.cores and cpu > 0.7 * job.cores * seconds):
        return None
    share, per_worker, threads_each = cpu / (cpu + waiting), cpu / seconds / job.workers, job.threads / job.workers
    used = f"Its tasks were on a CPU for {share:.0%} of their {span(job.busy_seconds)}"
    if threads_each >= 2 and 0.6 <= per_worker <= 1.2 and share < 0.6:
        return Finding(
            FindingCause.NOT_ON_CPU,
            f"{used}. Each worker used {per_worker:.1f} of a core with {threads_each:.0f} threads, as when they "
            "take turns at the GIL.",
            f"Use processes instead of threads: `n_workers={min(job.threads, job.cores or job.threads)}, "
            "threads_per_worker=1`.",
        )
    if share < 0.15 and per_worker < 0.4:
        factor = min(8, math.ceil(job.finished_tasks / job.threads), int(0.8 / max(per_worker, 0.01)))
        return Finding(
            FindingCause.NOT_ON_CPU,
            f"{used}, so they mostly waited, as for a disk, a network or a lock. All threads were taken meanwhile.",
            f"Run more at once, with `threads_per_worker={math.ceil(threads_each * factor)}`, if what they wait for "
            "can take it.",
        )
    return None


def _seconds_with(job: Job, threads: float) -> float:
    """How long it would have taken, if each stretch with more tasks than that had slowed in proportion."""
    stretches = ((min(int(running), job.threads), seconds) for running, seconds in job.at_once.items())
    return sum(seconds * max(1.0, running / threads) for running, seconds in stretches)


def _idle_workers(job: Job) -> Finding | None:
    """Threads were idle because no task was ready for them. Older probes did not measure that."""
    spare, seen = _spare_seconds(job), sum(job.at_once.values())
    if job.narrow_seconds is not None:
        spare = min(spare, job.narrow_seconds / job.mean_threads)
    if job.disturbed:
        return None
    if job.mean_threads < 1.5 or not seen or spare < 0.4 * job.compute_seconds or not _matters(job, spare):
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
    if enough is None:
        return Finding(FindingCause.IDLE_WORKERS, summary, f"To use the idle threads, {wider}.")
    return Finding(
        FindingCause.IDLE_WORKERS,
        f"{summary} {count(enough, 'worker')} would have done as well as {job.workers:,}.",
        f"Set `n_workers={enough}`, or use `cluster.adapt()`. To finish sooner instead, {wider}.",
    )


def _near_memory_limit(job: Job) -> Finding | None:
    if not job.near_fatal or job.near_peak < 0.9 * job.near_fatal:
        return None
    added = next((op.peak or 0 for op in job.operations if op.name == job.near_operation), 0)
    threads = max(1, job.threads // job.workers)
    worker = sizing.WorkerShape(job.worker_limit or job.near_fatal, threads, max(0, job.near_peak - added * threads))
    pieces = sizing.smaller_pieces(worker, worker.room / threads, job.library)
    memory = sizing.more_memory(worker, added * 1.1, added, threads)
    advice, changes = sizing.advice(pieces, memory) if pieces.change else sizing.advice(memory, pieces)
    summary = f"A worker reached {size(job.near_peak)}, and is killed at {size(job.near_fatal)}."
    if added:
        about = "about " * (TASK_PEAKS in job.estimated)
        summary += f" One {code(job.near_operation or '?')} task added {about}{size(added)} to its worker."
    return Finding(FindingCause.NEAR_MEMORY_LIMIT, f"{summary} A slightly larger input would fail.", advice, changes)


def findings(job: Job) -> Iterator[Finding]:
    if job.state != Outcome.FINISHED or min(job.finished_tasks, job.threads, job.workers) < 1:
        return
    if near := _near_memory_limit(job):
        yield near
    if job.duration < 1 or job.compute_seconds <= 0:
        return
    # Each of these leaves threads idle, which then is no finding of its own.
    explained = [found for found in (_spill(job), _tiny_tasks(job) or _skew(job) or _transfer(job)) if found]
    yield from explained
    if not explained and (idle := _idle_workers(job)):
        yield idle
    # Which job's tasks waited is not known where two ran at once.
    if not explained and WORKER_SPLIT not in job.estimated and (waiting := _not_on_cpu(job)):
        yield waiting
