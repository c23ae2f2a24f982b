"""Findings about how a job's tasks were spread over time and over its workers."""

from __future__ import annotations

import math

from dask_vitals.common.text import code, count, printable, size, span
from dask_vitals.model import RESTRICTION, Contents, Finding, FindingCause, Idle, Job, Library, MiB, Part, Use
from dask_vitals.reader.diagnosis import fixes
from dask_vitals.reader.diagnosis import skew as skew_words
from dask_vitals.reader.diagnosis.jobs.prediction import (
    AS_FAST,
    Shape,
    best,
    change_to,
    counts_up_to,
    fits,
    hosts_of,
    predict,
    reshaped,
)
from dask_vitals.reader.diagnosis.jobs.worth import LEAST_GAIN_SECONDS, SHARED, gain_from, matters
from dask_vitals.reader.diagnosis.memory_advice import settings

_SKEWED = 4  # Times its peers. Tasks of one operation commonly differ by two.
_NARROW = 0.4  # Of the computing time. Any job has a tail, and a reduction at its end.
_LARGE_MESSAGE = 16 * MiB  # A smaller one is not slow for its size.
_MOST_MERGED_THREADS = 16  # One process has one GIL and one loop, which more threads would queue for.
_MORE_TASKS: dict[str | None, str] = {
    **dict.fromkeys((Library.XARRAY, Library.ARRAY), "use smaller `chunks=`"),
    **dict.fromkeys((Library.DATAFRAME, Library.BAG), "use more partitions, with `.repartition(npartitions=...)`"),
}
_EVEN_OUT: dict[str | None, str] = {
    Library.DATAFRAME: 'Even out the partitions with `.repartition(partition_size="100MB")`, or split the largest key.',
    Library.BAG: "Even out the partitions with `.repartition(partition_size=...)`, or split the largest item.",
    **dict.fromkeys(
        (Library.XARRAY, Library.ARRAY), "Use even, smaller `chunks=`, so that several tasks share the slow region."
    ),
}
_WHY_SLOWER: dict[str | None, tuple[str, str]] = {
    "cpu": ("computing", "Check its kind of CPU, and whether that is throttled"),
    "core": ("waiting for a core", "See what else runs there, as with `top`"),
    "gil": ("waiting for the GIL", "Give it as few threads as the others"),
    "lock": ("waiting for a lock", "See what else holds that lock there"),
    "io": ("waiting for a disk or a network", "Check its disks and its network"),
}


def _spare_seconds(job: Job) -> float:
    """The computing time beyond what its tasks would take, spread evenly over the threads that were free."""
    return job.compute_seconds - (job.busy_seconds + job.others_seconds) / job.mean_threads


def slow_worker(job: Job) -> Finding | None:
    if (slow := job.slow_worker) is None or (
        lost := slow.tasks * (slow.seconds - slow.usual_seconds)
    ) < LEAST_GAIN_SECONDS:
        return None
    host = printable(slow.address.rpartition("://")[2].rpartition(":")[0])
    summary = (
        f"Worker {code(slow.address, 60)}, on host {code(host)}, took {span(slow.seconds)} for each "
        f"{code(slow.operation)} task, and the others {span(slow.usual_seconds)}."
    )
    doing, check = _WHY_SLOWER.get(slow.differs_in, ("", "Compare its machine with the others"))
    line = next((line for line in job.lines[:1] if not line.submitted), None)
    if doing:
        summary += f" It spent the difference {doing}."
    if line:
        summary += f" The job's time is mostly at {code(line.site, 100)}."
    if slow.others:
        summary += (
            f" {count(slow.others, 'more worker')}{' on that host' if slow.shares_a_host else ''} ran slowly too."
        )
    advice = f"{check}. Until then, take that worker out with `client.retire_workers`."
    return Finding(FindingCause.SLOW_WORKER, summary, advice, saves=lost)


def skew(job: Job) -> Finding | None:
    for operation in sorted(job.operations, key=lambda operation: -operation.longest):
        if operation.tasks < 3 or operation.longest > operation.seconds:
            continue
        usual = (operation.seconds - operation.longest) / (operation.tasks - 1)
        gain = min(_spare_seconds(job), operation.longest - usual)
        if operation.longest >= _SKEWED * usual and matters(job, gain):
            name = code(operation.built.call if operation.built else operation.name)
            advice = _EVEN_OUT.get(
                job.library, "Split the largest input into several tasks, about as large as the rest."
            )
            if column := skew_words.column_of(operation.inputs, operation.built):
                advice = f"{skew_words.split_the_key(column)}."
            return Finding(
                FindingCause.SKEW,
                f"One {name} task ran for {span(operation.longest)}, and the other "
                f"{operation.tasks - 1:,} for {span(max(usual, 0.001))} each. Threads stood idle while it finished."
                + skew_words.evidence(operation.inputs, operation.built),
                advice,
                saves=gain * job.threads,
                built_at=operation.built.site if operation.built else None,
            )
    return None


def misplaced(job: Job) -> Finding | None:
    seconds = job.idle_seconds.get(Idle.MISPLACED, 0.0)
    if not matters(job, gain := gain_from(job, seconds)):
        return None
    if job.held_by == RESTRICTION:
        why, advice = " They were restricted to it.", "Remove `workers=`, or add `allow_other_workers=True`."
    elif job.held_by:
        why = f" They needed the resource {code(job.held_by)}, and Dask left them where it had first put them."
        advice = "Call `client.wait_for_workers(n)` before you submit them, or submit a few at a time."
    else:
        why = " Dask did not move them."
        advice = (
            "Check that `distributed.scheduler.work-stealing` is on. If their input is on that worker, spread it "
            "with `client.scatter(obj, broadcast=True)` or `client.rebalance()`."
        )
    summary = f"Ready tasks waited at one worker while others had room for {span(seconds)} of work.{why}"
    return Finding(FindingCause.MISPLACED_TASKS, summary, advice, (), round(job.duration - gain, 2), seconds)


def between_workers(job: Job) -> Finding | None:
    moving = job.moving_seconds
    if not matters(job, moving / job.threads):
        return None
    summary = f"Threads waited {span(moving)} for data from other workers, and ran tasks for {span(job.busy_seconds)}."
    fewest = max(hosts_of(job), job.workers // 4, math.ceil(job.threads / _MOST_MERGED_THREADS))
    merged = [
        Shape(n, job.threads // n, job.worker_limit and fixes.round_up(job.worker_limit * job.workers / n))
        for n in counts_up_to(job.workers)
        if fewest <= n < job.workers and job.threads % n == 0
    ]
    # A bag's tasks are pure Python, so threads would only take turns.
    if job.library == Library.BAG or (shape := best(job, merged)) is None:
        advice = "Reduce the data before you combine it, or choose chunks that need less of one another."
        return Finding(FindingCause.TRANSFER, summary, advice, saves=moving)
    change = change_to(job, shape)
    advice = (
        f"Use fewer, larger workers, with {settings(change)}, since threads share data without copying it. Or reduce "
        "the data before you combine it."
    )
    return Finding(FindingCause.TRANSFER, summary, advice, (change,), predict(job, shape).seconds, moving)


def to_or_from_the_client(job: Job) -> Finding | None:
    contents = Contents(library=job.library)
    if job.bytes_out >= _LARGE_MESSAGE and matters(job, seconds := job.parts.get(Part.RESULT_GATHER, 0.0)):
        general = "Return less, or write it from the workers, or connect with `Client(direct_to_workers=True)`."
        what, advice = f"Fetching {size(job.bytes_out)} of results", fixes.for_result(contents, general)
    elif job.bytes_in >= _LARGE_MESSAGE and matters(job, seconds := job.parts.get(Part.GRAPH_RECEIVE, 0.0)):
        what, advice = f"Sending its graph of {size(job.bytes_in)}", fixes.for_data(contents)
    else:
        return None
    summary = f"{what} took {span(seconds)} of its {span(job.duration)}."
    return Finding(FindingCause.TRANSFER, summary, advice, saves=seconds * job.threads)


def narrow(job: Job, may_use_memory: bool) -> Finding | None:
    """Threads were idle because no task was ready for them. The oldest probes did not measure that."""
    spare = _spare_seconds(job)
    if job.narrow_seconds is not None:
        spare = min(spare, (job.idle.get(Idle.NARROW, 0.0) if job.idle else job.narrow_seconds) / job.mean_threads)
    if job.disturbed or job.others_seconds > SHARED * job.threads * job.compute_seconds or not job.at_once:
        return None
    if job.uses.get(Use.CANCELLED, 0.0) > job.busy_seconds:  # It waited for a task that never ended.
        return None
    if job.mean_threads < 1.5 or spare < _NARROW * job.compute_seconds or not matters(job, spare):
        return None
    mean = job.busy_seconds / job.compute_seconds
    wider = _MORE_TASKS.get(job.library, "split the work into tasks that do not depend on one another")
    if job.submissions > 1 and job.submissions >= job.finished_tasks / 2:
        wider = "submit all the tasks before you wait for any, and let fewer depend on one another"
    summary = (
        f"On average {mean:.1f} of {round(job.mean_threads):,} threads had a task, so the graph is too narrow for them."
    )
    longest = job.duration + (AS_FAST - 1) * job.compute_seconds
    counts = [n for n in counts_up_to(job.workers) if n < job.workers and n * job.threads_each >= mean / AS_FAST]
    shapes = (reshaped(job, n, job.threads_each) for n in counts if may_use_memory)
    shape = next((shape for shape in shapes if fits(job, shape) and predict(job, shape).seconds < longest), None)
    if shape is None:
        advice = f"To use the idle threads, {wider}."
        return Finding(FindingCause.IDLE_WORKERS, summary, advice, saves=spare * job.threads)
    change = change_to(job, shape)
    return Finding(
        FindingCause.IDLE_WORKERS,
        f"{summary} {count(shape.workers, 'worker')} would have done as well as {job.workers:,}.",
        f"Set {settings(change)}, or use `cluster.adapt()`. To finish sooner instead, {wider}.",
        (change,),
        predict(job, shape).seconds,
        (job.workers - shape.workers) * job.threads_each * job.duration,
    )
