"""Turns a job's running totals into its record."""

from __future__ import annotations

import heapq
import math
from dataclasses import replace

from dask_vitals.common.text import shorten
from dask_vitals.model import CLIENT_TIME, TASK_PEAKS, WALL_SPLIT, WORKER_SPLIT, Job, Operation, Outcome, Part, Use
from dask_vitals.scheduler.core.ledger import brief, wall_time
from dask_vitals.scheduler.jobs import idleness
from dask_vitals.scheduler.jobs.totals import JobTotals, OperationTotals

_MOST_OPERATIONS = 5


def outcome_of(job: JobTotals, unfinished: Outcome) -> Outcome:
    if job.computed is None:
        return unfinished
    if job.failed:
        return Outcome.FAILED
    if job.was_fetched and not job.end.was_cancelled_under_it:  # Counts can be off where jobs reuse Dask's groups.
        return Outcome.FINISHED
    # Only a sample of a graph's tasks shows which older groups it added to, so a few may go uncounted.
    lacking = job.tasks - job.finished_tasks
    was_seen = job.end.was_cancelled_under_it or job.end.dropped_tasks
    # Results that went with a retired worker are due again, and dropping those does not undo a job that had finished.
    dropped = job.dropped_tasks and (lacking > 0 or bool(job.end.lost_unasked))
    dropped |= job.end.lost_scattered_data and job.tasks > 0 and not job.finished_tasks
    given_up = was_seen or dropped or (lacking > job.tasks / 20 and not job.shares_groups)
    return Outcome.CANCELLED if given_up else Outcome.FINISHED


def _parts(job: JobTotals, first_run: float, computed: float, ended: float) -> dict[str, float]:
    parts: dict[str, float] = {
        Part.CLIENT_BUILD: job.client_build,
        Part.GRAPH_RECEIVE: job.receive,
        Part.GRAPH_BUILD: job.build,
        Part.WAITING: first_run - job.first_built,
        Part.COMPUTE: 0.0,
        Part.RESULT_GATHER: ended - computed if job.submissions == 1 else max(ended - computed, job.gather),
    }
    # In a burst these overlap each other and the tasks, which ran for at least this long.
    duration = ended - job.started
    least = min(computed - first_run, job.busy_seconds / max(1, job.threads))
    scale = min(1.0, (duration - least) / max(sum(parts.values()), 1e-9))
    parts = {part: round(seconds * scale, 3) for part, seconds in parts.items()}
    parts[Part.COMPUTE] = max(0.0, round(duration - sum(parts.values()), 3))
    return parts


def _uses(job: JobTotals, running_seconds: float, state: Outcome) -> dict[str, float]:
    cpu = unknown = 0.0
    for totals in job.operations.values():
        if explained := totals.cpu + totals.waiting:
            cpu += totals.seconds * min(1.0, max(0.0, totals.cpu / explained))
        else:
            unknown += totals.seconds
    # Libraries such as BLAS and Polars compute on threads of their own, while the task's thread waits for them.
    beside = job.process_cpu - cpu
    if beside > max(0.3 * cpu, 0.3 * job.busy_seconds * job.workers / max(1, job.threads)):
        cpu = min(job.busy_seconds - unknown, job.process_cpu)
    threads = job.thread_seconds / job.active_seconds if job.active_seconds else job.threads
    free = max(0.0, threads * running_seconds - job.lent_seconds - job.busy_seconds - job.failed_seconds)
    killed = job.cut_short  # Its surveys can miss a worker that lived only briefly, so there may be less free.
    free = max(free, killed)
    unfinished = 0.0 if state == Outcome.FINISHED else min(free - killed, job.in_progress)
    free -= killed + unfinished
    cancelled = 0.0 if state == Outcome.RUNNING else unfinished
    # Workers move data beside their tasks, so only what left a thread without work counts.
    transfer = min(job.transfer, max(0.0, free - job.spill))
    uses: dict[str, float] = {
        Use.CPU: cpu,
        Use.WAITING: max(0.0, job.busy_seconds - cpu - unknown),
        Use.TRANSFER: transfer,
        Use.SPILL: job.spill,
        Use.IDLE: max(0.0, free - job.spill - transfer),
    }
    rare = {Use.FAILED: job.failed_seconds, Use.KILLED: killed, Use.CANCELLED: cancelled}
    rare[Use.UNKNOWN] = unknown + unfinished - cancelled
    uses |= {use: seconds for use, seconds in rare.items() if seconds > 0}
    return {use: round(seconds, 3) for use, seconds in uses.items()}


def _estimated(job: JobTotals) -> tuple[str, ...]:
    overlapped = job.lent_seconds > 0.05 * job.thread_seconds
    doubtful = job.shares_groups or job.is_blended or job.unexplained_seconds > 0.2 * job.busy_seconds
    found = {
        WALL_SPLIT: job.submissions > 1 or job.shares_groups,
        WORKER_SPLIT: overlapped or doubtful or job.computed is None,
        CLIENT_TIME: not job.times_client,
        TASK_PEAKS: any(totals.peak_is_estimated for totals in job.operations.values()),
    }
    return tuple(name for name, is_estimated in found.items() if is_estimated)


def _operation(name: str, totals: OperationTotals, started: float) -> Operation:
    sizes = round(totals.tasks), round(totals.seconds, 3), round(totals.longest, 2), totals.peak, totals.result_bytes
    operation = Operation(shorten(name, 40), *sizes, inputs=totals.longest_inputs, killed=round(totals.killed, 2))
    if not totals.last:
        return operation
    return replace(operation, first=round(totals.first - started, 2), last=round(totals.last - started, 2))


def summarise(job: JobTotals, now: float, unfinished: Outcome, scheduler_peak: int, caller: str | None) -> Job:
    computed = now if job.computed is None else job.computed
    first_run = computed if job.first_run == math.inf else min(computed, max(job.first_built, job.first_run))
    if not job.shares_groups and job.threads:
        first_run = max(job.first_built, min(first_run, computed - job.busy_seconds / job.threads))
    parts = _parts(job, first_run, computed, max(computed, job.ended))
    largest = heapq.nlargest(_MOST_OPERATIONS, job.operations.items(), key=lambda item: item[1].all_seconds)
    hungriest = max(job.operations.items(), key=lambda item: item[1].peak or 0, default=None)
    if hungriest and hungriest[1].peak and hungriest[0] not in dict(largest):
        largest.append(hungriest)
    state, idle = outcome_of(job, unfinished), job.idle
    uses = _uses(job, computed - first_run, state)
    return Job(
        id=job.id,
        started=wall_time(job.started),
        duration=round(sum(parts.values()), 3),
        state=state,
        client=brief(job.client, 120),
        caller=caller,
        site=job.site,
        library=job.library,
        submissions=job.submissions,
        tasks=job.tasks if job.shares_groups or job.lost_workers else max(job.tasks, round(job.finished_tasks)),
        finished_tasks=round(job.finished_tasks),
        bytes_in=job.bytes_in,
        bytes_out=job.bytes_out,
        scheduler_peak=scheduler_peak,
        parts=parts,
        uses=uses,
        idle=idleness.split(uses[Use.IDLE], idle, computed - first_run, uses[Use.TRANSFER]),
        held_by=max(idle.held_by, key=idle.held_by.__getitem__, default=None),
        handed_bytes=idle.handed_bytes,
        scheduler_busy=round(idle.scheduler_seconds / idle.seconds, 2) if idle.seconds else 0.0,
        hosts=job.hosts,
        machine_bytes=idle.machine_bytes,
        worker_kept=job.kept[0],
        worker_kept_at_first=job.kept_at_first,
        trims_at_once=job.kept[1],
        name=brief(job.name, 60),
        persists=job.persists,
        operations=tuple(_operation(name, totals, job.started) for name, totals in largest),
        estimated=_estimated(job),
        workers=job.workers,
        threads=job.threads,
        cores=job.cores,
        at_once={str(count): round(seconds, 2) for count, seconds in sorted(job.at_once.items())},
        others_seconds=round(job.others_seconds, 2),
        worker_peak=job.worker_peak,
        worker_ceiling=job.worker_ceiling or None,
        worker_limit=job.worker_limit,
        worker_held=job.worker_held,
        spilled_bytes=round(job.spilled_bytes),
        narrow_seconds=round(job.narrow_seconds, 2),
        disturbed=job.disturbed,
        near_peak=job.near_peak,
        near_fatal=job.near_fatal,
        near_operation=brief(job.near_operation, 40),
        resent=job.resent,
        lost_workers=job.lost_workers,
        stored=job.stored,
        largest_result=max((totals.result_bytes for totals in job.operations.values()), default=0),
    )
