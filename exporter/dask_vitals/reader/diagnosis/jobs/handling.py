"""Findings about threads that waited while Dask handled their tasks, in the scheduler or on a worker's loop."""

from __future__ import annotations

import math
from dataclasses import replace

from dask_vitals.common.text import code, count, size, span, task_name
from dask_vitals.model import CUTTERS, Contents, Finding, FindingCause, Idle, Job, Library, MiB, Part
from dask_vitals.reader.diagnosis import fixes, memory_advice, phrases
from dask_vitals.reader.diagnosis.jobs.prediction import predict, shape_of
from dask_vitals.reader.diagnosis.jobs.worth import LEAST_GAIN_SECONDS, gain_from, matters

_TINY_SECONDS = 0.01  # Dask takes about a millisecond for a task, which is a tenth of this.
_GOOD_TASK_SECONDS = 0.1
_MANY_TASKS = 500  # Dask handles fewer in under a second.
_LONGEST_HANDLING = 0.05  # For one task. More than that is someone else's pause.
_TASKS_A_THREAD = 4  # So many must remain, to fill the threads to the end.
_GOOD_CHUNK = 128 * MiB  # Dask's own default.
_HEAVY_TASK = 256 * 1024  # A function and its arguments take about 1 KiB.
_BUSY_SCHEDULER = 0.6  # Of the time. Messages queue from about there.
_TASKS_A_SECOND = 1000  # About the most that a scheduler manages.
_HEADROOM = 1.25  # Threads beyond the mean at work, since tasks do not come evenly.
_LARGE_CLUSTER_THREADS = 64  # It would wait for the scheduler even if its tasks were not tiny.
_TOGETHER = (
    "Take the call out of its loop. Do the work for all items in one operation, such as a `groupby`, or collect the "
    "lazy results and pass them to one `dask.compute`."
)


def handling_seconds(job: Job) -> float:
    return sum(job.idle_seconds.get(part, 0.0) for part in (Idle.WORKER_LOOP, Idle.SCHEDULER, Idle.UNKNOWN))


def _each(job: Job) -> str:
    mean = job.busy_seconds / job.finished_tasks
    return span(mean) if mean >= 0.1 else f"{mean * 1000:.2g} ms" if mean >= 1e-5 else "under 0.01 ms"


def _fewer_tasks(job: Job, cause: FindingCause, summary: str, overhead: float) -> Finding | None:
    """In one step. A tiny task's time is mostly Dask's and does not grow with it, so the overhead sets a floor too."""
    work = job.busy_seconds / job.mean_threads
    wanted = max(
        fixes.times_fewer(_GOOD_TASK_SECONDS * 1e6, job.busy_seconds / job.finished_tasks * 1e6),
        fixes.times_fewer(overhead * 1e6, max(LEAST_GAIN_SECONDS / 2, work / 4) * 1e6),
    )
    factor = min(wanted, job.finished_tasks // (_TASKS_A_THREAD * job.threads))
    room = min(_GOOD_CHUNK, job.worker_limit / 10 / job.threads_each or _GOOD_CHUNK) // max(1, job.largest_result)
    most = max(job.operations, key=lambda operation: operation.tasks, default=None)
    is_a_loop = job.submissions > 1 and job.library not in (Library.FUTURES, Library.JOBLIB, None)
    if most and is_a_loop and most.tasks < factor * job.threads * job.submissions:
        summary += f" They came in {count(job.submissions, 'call')}, too few in each for larger pieces to cure that."
        return Finding(cause, summary, _TOGETHER, saves=overhead * job.threads)
    built_at, contents = job.cut.site if job.cut else None, Contents(library=job.library, cut=job.cut)
    if job.cut and job.cut.call in CUTTERS:
        summary += f" They were cut by {phrases.operation(job.cut)}."
        advice = fixes.for_tasks(contents, max(2, factor))
        return Finding(cause, summary, advice, saves=overhead * job.threads, built_at=built_at)
    if job.cut:
        summary += f" Their size was set by {phrases.operation(job.cut)}."
    if room < factor / 4 and most and most.result < job.largest_result / 10:
        advice = (
            f"Some of its results take {size(job.largest_result)} already. Leave those chunks as they are, and rewrite "
            f"the step that cuts them into {most.tasks:,} {code(task_name(most.name))} tasks."
        )
        return Finding(cause, summary, advice, saves=overhead * job.threads)
    if (factor := int(min(room, float(f"{max(2, factor):.1g}")))) < 2:
        return None
    return Finding(
        cause,
        summary,
        fixes.for_tasks(contents, factor),
        ({"chunk_factor": factor},) if memory_advice.piece_of(job.library) else (),
        predict(job, replace(shape_of(job), chunk_factor=factor)).seconds if cause != FindingCause.TINY_TASKS else None,
        overhead * (1 - 1 / factor) * job.threads,
        built_at,
    )


def tiny_tasks(job: Job) -> Finding | None:
    own = job.duration - job.parts.get(Part.WAITING, 0.0)
    overhead = own - (job.busy_seconds + job.others_seconds) / job.mean_threads
    if job.finished_tasks < _MANY_TASKS or job.busy_seconds > _TINY_SECONDS * job.finished_tasks:
        return None
    if overhead > _LONGEST_HANDLING * job.finished_tasks or overhead < own / 2 or not matters(job, overhead):
        return None
    summary = (
        f"Its {count(job.finished_tasks, 'task')} ran for {_each(job)} each, so about {span(overhead)} of its "
        f"{span(job.duration)} went into Dask's own handling of them."
    )
    return _fewer_tasks(job, FindingCause.TINY_TASKS, summary, overhead)


def scheduler_bound(job: Job) -> Finding | None:
    rate, idle = job.finished_tasks / job.compute_seconds, job.idle_seconds
    waited = idle.get(Idle.SCHEDULER, 0.0) + (idle.get(Idle.UNKNOWN, 0.0) if rate >= _TASKS_A_SECOND else 0.0)
    if (job.scheduler_busy < _BUSY_SCHEDULER and rate < _TASKS_A_SECOND) or not matters(
        job, gain := gain_from(job, waited)
    ):
        return None
    if job.threads < _LARGE_CLUSTER_THREADS and job.busy_seconds <= _TINY_SECONDS * job.finished_tasks:
        return None
    summary = (
        f"The scheduler handed out {rate:,.0f} tasks a second, of {_each(job)} each, which kept "
        f"{job.busy_seconds / job.compute_seconds:,.0f} of {round(job.mean_threads):,} threads at work."
    )
    if rate * _LONGEST_HANDLING < 1 or job.others_seconds > job.busy_seconds:
        advice = "It was busy with something other than these tasks. `dask-vitals explain` says with what."
        return Finding(FindingCause.SCHEDULER_BOUND, summary, advice, saves=waited)
    enough = max(1, math.ceil(_HEADROOM * job.busy_seconds / job.compute_seconds / job.threads_each))
    fewer = f"More workers cannot help, and {count(enough, 'worker')} would do as well."
    found = _fewer_tasks(job, FindingCause.SCHEDULER_BOUND, f"{summary} {fewer}", gain)
    return found or Finding(
        FindingCause.SCHEDULER_BOUND, summary, fewer, ({"n_workers": enough},), job.duration, waited
    )


def task_payload(job: Job) -> Finding | None:
    each = job.handed_bytes / job.finished_tasks
    if (
        each < _HEAVY_TASK
        or job.finished_tasks <= job.threads
        or not matters(job, gain_from(job, handling_seconds(job)))
    ):
        return None
    return Finding(
        FindingCause.TASK_PAYLOAD,
        f"The scheduler sent {size(each)} with each of its {count(job.finished_tasks, 'task')}, and threads waited "
        f"{span(handling_seconds(job))} while that was packed, sent and unpacked.",
        "Send the object once, with `client.scatter(obj, broadcast=True)` or `dask.delayed(obj)`, and pass what that "
        "returns. Or load it inside the task.",
        saves=handling_seconds(job),
    )


def worker_loop(job: Job) -> Finding | None:
    if (line := job.loop_line) is None or not matters(job, gain := gain_from(job, line.seconds)):
        return None
    if line.seconds < job.idle_seconds.get(Idle.WORKER_LOOP, 0.0) / 3:
        return None
    where = f"in {code(line.function or line.call or '?')}" + (f", at {code(line.site, 100)}" if line.site else "")
    if "sizeof" in f"{line.function}{line.call}":
        advice = "Dask measures each result on that loop. Return arrays or tables, or register a quick `sizeof`."
    elif line.function.startswith("__") or not line.function:
        advice = "Dask unpickles each task on that loop. Do that work inside the task, and cache it for the process."
    else:
        advice = "Move that work off the loop: into the task, or into a thread if it is a plugin's or a coroutine's."
    return Finding(
        FindingCause.WORKER_LOOP,
        f"Threads stood idle for {span(line.seconds)} while their workers' event loops were busy {where}. Its tasks "
        f"ran for {span(job.busy_seconds)}.",
        advice,
        predicted_seconds=round(job.duration - gain, 2),
        saves=line.seconds,
    )
