"""Findings about a job that was short of memory."""

from __future__ import annotations

from dataclasses import replace

from dask_vitals.common.text import code, size, span
from dask_vitals.model import TASK_PEAKS, Cause, Finding, FindingCause, Idle, Job, MiB, TaskPlace, Use
from dask_vitals.reader.diagnosis import footprints, memory_advice, phrases
from dask_vitals.reader.diagnosis.jobs.prediction import (
    change_to,
    counts_up_to,
    fits,
    hosts_of,
    needed_limit,
    predict,
    shape_of,
)
from dask_vitals.reader.diagnosis.jobs.worth import LEAST_GAIN_SECONDS

_LEAST_SPILL_BYTES, _LEAST_SPILL_SECONDS = 64 * MiB, 0.3  # Less is one result that was moved once.
_SPILLING = 0.1  # Of the threads' time.
_NEAR = 0.9  # Inputs vary by more than the rest.
_SEVERAL_TASKS = 2  # Times the largest peak of one.
_MOST_TIMES_THE_WORKERS = 10  # Beyond that, the job must change.
_KEEP_LESS = "keep less at once, by reducing the data before any `persist`, shuffle or rechunk"


def spill(job: Job) -> Finding | None:
    seconds = job.uses.get(Use.SPILL, 0.0)
    least = max(_LEAST_SPILL_SECONDS, _SPILLING * job.threads * job.compute_seconds)
    if job.spilled_bytes < _LEAST_SPILL_BYTES or seconds < least:
        return None
    limit = f"of {size(job.worker_limit)} " if job.worker_limit else ""
    summary = (
        f"Workers {limit}wrote {size(job.spilled_bytes)} to disk, and spent {span(seconds)} writing and reading it. "
        f"The fullest held {size(job.worker_held)}, in memory and on disk."
    )
    present = shape_of(job)
    if (needed := needed_limit(job, present)) <= job.worker_limit:
        advice = f"Give each worker a higher `memory_limit`, or {_KEEP_LESS}."
        return Finding(FindingCause.SPILL, summary, advice, saves=seconds)
    counts = counts_up_to(_MOST_TIMES_THE_WORKERS * job.workers) if hosts_of(job) > 1 else []
    more = (replace(present, workers=count) for count in counts if count > job.workers)
    shapes = [
        replace(present, memory_limit=needed),
        *(one for one in more if needed_limit(job, one) <= job.worker_limit),
    ]
    if (shape := next((shape for shape in shapes if fits(job, shape)), None)) is None:
        advice = f"That is more than its machines can hold, so {_KEEP_LESS}."
        return Finding(FindingCause.SPILL, summary, advice, saves=seconds)
    change = change_to(job, shape)
    advice = f"Set {memory_advice.settings(change)}, or {_KEEP_LESS}."
    return Finding(FindingCause.SPILL, summary, advice, (change,), predict(job, shape).seconds, seconds)


def near_limit(job: Job, spilled: Finding | None) -> Finding | None:
    if not job.near_fatal or job.near_peak < _NEAR * job.near_fatal:
        return None
    added = next((op.peak or 0 for op in job.operations if op.name == job.near_operation), 0)
    threads, baseline = job.threads_each, max(0, job.near_peak - added * job.threads_each)
    worker = memory_advice.WorkerShape(job.worker_limit or job.near_fatal, threads, baseline, job.machine_bytes)
    pieces = memory_advice.smaller_pieces(worker, worker.room / threads, job.library, TaskPlace(cut=job.cut))
    memory = memory_advice.more_memory(worker, added / _NEAR, added, threads)
    if spilled and spilled.changes and "memory_limit" in (change := spilled.changes[0]):  # One limit must cure both.
        memory = memory_advice.Way(f"Give each worker {memory_advice.settings(change)}", change)
    advice, changes = memory_advice.advice(*((pieces, memory) if pieces.change else (memory, pieces)))
    summary = f"A worker reached {size(job.near_peak)}, and is killed at {size(job.near_fatal)}."
    if added:
        about = "about " if TASK_PEAKS in job.estimated else ""
        summary += f" One {code(job.near_operation or '?')} task added {about}{size(added)} to its worker."
    built = next((op.built for op in job.operations if op.name == job.near_operation), None)
    summary += f" That is {phrases.operation(built)}." if built else ""
    summary += "" if job.lost_workers else " A slightly larger input would fail."
    return Finding(FindingCause.NEAR_MEMORY_LIMIT, summary, advice, changes, built_at=built.site if built else None)


def paused(job: Job) -> Finding | None:
    """Memory that Dask cannot spill stops a worker, and it then takes no more tasks."""
    seconds = job.idle_seconds.get(Idle.PAUSED, 0.0)
    if seconds / job.threads_each < LEAST_GAIN_SECONDS or job.worker_kept < job.worker_peak / 2:
        return None
    summary = (
        f"Workers paused for {span(seconds / job.threads_each)} in all. One reached {size(job.worker_peak)} of "
        f"{size(job.worker_limit)}, of which {size(job.worker_kept)} was no task's, result or buffer."
    )
    advice = footprints.for_kept_memory(job.trims_at_once)
    if job.handed_bytes / job.workers > job.worker_kept / 2:  # A worker keeps the arguments of the tasks that it has.
        summary += f" Its tasks had brought {size(job.handed_bytes)} with them."
        advice = footprints.ADVICE[Cause.TASK_PAYLOAD]
    return Finding(FindingCause.NEAR_MEMORY_LIMIT, summary, advice, saves=seconds)


def kept(job: Job) -> Finding | None:
    """It grew over many tasks, unlike a model that one task loads, and would soon pause the worker."""
    growth, largest = (
        job.worker_kept - job.worker_kept_at_first,
        max((op.peak or 0 for op in job.operations), default=0),
    )
    if not (job.worker_kept_at_first and job.worker_limit and largest) or job.worker_kept < job.worker_limit / 2:
        return None
    if growth < max(job.worker_kept / 2, _SEVERAL_TASKS * largest):
        return None
    summary = (
        f"A worker's memory that is no task's, result or buffer grew by {size(growth)} during it, to "
        f"{size(job.worker_kept)} of its {size(job.worker_limit)}. Dask cannot spill that, so a longer job would pause."
    )
    return Finding(FindingCause.NEAR_MEMORY_LIMIT, summary, footprints.for_kept_memory(job.trims_at_once))
