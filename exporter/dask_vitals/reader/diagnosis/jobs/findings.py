"""A job's findings: the part of its account that leads, with the first explanation whose evidence holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from dask_vitals.common.text import span
from dask_vitals.model import WORKER_SPLIT, Finding, FindingCause, Idle, Job, Outcome, Part
from dask_vitals.reader.diagnosis.jobs import calls, handling, local, memory, placement, repeats, waits
from dask_vitals.reader.diagnosis.jobs.worth import SHARED, matters

Explanation = Callable[[Job], Finding | None]


def _why_idle(job: Job, has_room: bool, is_explained: bool, is_resent: bool) -> Finding | None:
    """An explanation whose cure takes more memory needs room for it. Data that is sent again and again has one cure."""

    def provided(condition: bool, *explanations: Explanation) -> tuple[Explanation, ...]:
        return explanations if condition else ()

    idle = job.idle_seconds
    at_the_client = job.threads * (job.parts.get(Part.GRAPH_RECEIVE, 0.0) + job.parts.get(Part.RESULT_GATHER, 0.0))
    too_many = provided(has_room, handling.scheduler_bound, handling.tiny_tasks)
    narrow = provided(not is_explained, partial(placement.narrow, may_use_memory=has_room))
    payload = provided(not is_resent, handling.task_payload)
    parts: list[tuple[float, tuple[Explanation, ...]]] = [
        (handling.handling_seconds(job), (*payload, handling.worker_loop, *too_many)),
        (idle.get(Idle.MISPLACED, 0.0), (*too_many, *provided(not is_resent, placement.misplaced))),
        (job.moving_seconds, provided(has_room, *too_many, placement.between_workers)),
        (at_the_client, provided(has_room and not job.resent, placement.to_or_from_the_client)),
        (idle.get(Idle.NARROW, 0.0), (*too_many, placement.skew, *narrow)),
    ]
    ranked = (explain for _, explanations in sorted(parts, key=lambda part: -part[0]) for explain in explanations)
    return placement.slow_worker(job) or next(filter(None, (explain(job) for explain in ranked)), None)


def _unexplained(job: Job) -> Finding | None:
    loop, unknown = job.idle.get(Idle.WORKER_LOOP, 0.0), job.idle.get(Idle.UNKNOWN, 0.0)
    if job.disturbed or job.state != Outcome.FINISHED or WORKER_SPLIT in job.estimated:
        return None
    if loop > unknown and matters(job, loop / job.mean_threads):
        summary = f"Threads stood idle for {span(loop)} while their workers' event loops were busy in Dask's own code."
        advice = "Use more workers with fewer threads each, or fewer and larger tasks."
        return Finding(FindingCause.WORKER_LOOP, summary, advice, saves=loop)
    if not matters(job, unknown / job.mean_threads):
        return None
    return Finding(
        FindingCause.UNKNOWN,
        f"Threads stood idle for {span(unknown)} although they had been given tasks, and why is unknown. Its tasks ran "
        f"for {span(job.busy_seconds)}, and the scheduler was busy for {job.scheduler_busy:.0%} of the time.",
        "Check that `vitals.watch-workers` is on, and run `py-spy dump` on a worker while the job runs.",
        saves=unknown,
    )


def findings(job: Job, earlier: Sequence[Job] = ()) -> list[Finding]:
    """``earlier`` are its client's recent jobs. No advice takes more memory if a finding says that it is short."""
    if job.state == Outcome.RUNNING or min(job.finished_tasks, job.threads, job.workers) < 1:
        return []
    is_long = job.duration >= 1 and job.compute_seconds > 0
    spill = memory.spill(job) if is_long else None
    near = memory.near_limit(job, spill) or memory.paused(job) or memory.kept(job)
    has_room = not (near or spill)
    repeated = repeats.resent(job, earlier), repeats.recomputed(job, earlier, has_room) or repeats.redone(job)
    found = [near, spill, *repeated]
    if is_long:
        # A call's quicker form also changes what its tasks move and wait for, so it comes first.
        slow_call = calls.slow_call(job)
        idle = _why_idle(job, has_room, is_explained=bool(spill or any(repeated)), is_resent=bool(repeated[0]))
        found += [slow_call, None if slow_call and idle and idle.cause == FindingCause.TRANSFER else idle]
        # Which job's tasks waited is not known where two ran at once.
        is_clear = WORKER_SPLIT not in job.estimated or (job.waits and job.others_seconds < SHARED * job.busy_seconds)
        if is_clear and not (idle or spill or slow_call):
            found.append(waits.why_not_computing(job, has_room))
        if not (idle and idle.cause == FindingCause.SLOW_WORKER):
            found.append(waits.busy_machine(job))
        if not any(found):
            found.append(_unexplained(job))
    return local.findings_for(job, list(filter(None, found))) if job.scheduler else list(filter(None, found))
