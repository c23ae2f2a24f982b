"""What a job would take on another cluster or with other chunks, and which of several would be best."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from dask_vitals.model import Change, GiB, Idle, Job, MiB, Use
from dask_vitals.reader.diagnosis import fixes
from dask_vitals.reader.diagnosis.memory_advice import PAUSE_SHARE, USABLE_SHARE

SPILL_SHARE = 0.6  # Dask spills from this share of a worker's limit.
GIL_BOUND = 0.3  # Of the tasks' time. Two threads that take turns wait for half of it.
AS_FAST = 1.15  # Two runs of a job differ by about this much.
_AS_GOOD = 1.05  # A smaller predicted gain does not pay for a larger cluster.
_BARE_WORKER = 200 * MiB  # With NumPy and pandas imported.
_ORDINARY_MACHINE = 16 * GiB  # Where an older record does not say.


@dataclass(frozen=True)
class Shape:
    workers: int
    threads: int  # Of each.
    memory_limit: int
    chunk_factor: float = 1


@dataclass(frozen=True)
class Prediction:
    seconds: float
    worker_bytes: float  # Of the fullest, in memory and on disk.


def shape_of(job: Job) -> Shape:
    return Shape(job.workers, job.threads_each, job.worker_limit)


def is_gil_bound(job: Job) -> bool:
    return job.waits is not None and job.waits.gil >= GIL_BOUND * job.busy_seconds > 0


def _work(job: Job) -> float:
    """Its tasks' time, had none waited for a core or the GIL."""
    return job.waits.cpu + job.waits.io + job.waits.lock if job.waits else job.busy_seconds


def _with_fewer_threads(job: Job, threads: int) -> float:
    """Each stretch with more running tasks than that slows in proportion."""
    unqueued = min(1.0, _work(job) / max(job.busy_seconds, 1e-9))
    stretches = [(min(int(n), job.threads), seconds) for n, seconds in job.at_once.items() if n.isdecimal()]
    slowed = sum(seconds * max(1.0, running * unqueued / threads) for running, seconds in stretches)
    seen = sum(seconds for _, seconds in stretches)
    return max(job.compute_seconds * (slowed / seen if seen else 1.0), _work(job) / threads)


def _with_other_threads(job: Job, shape: Shape) -> float:
    threads, tasks = shape.workers * shape.threads, max(1, job.finished_tasks)
    outside = max(0.0, job.compute_seconds - job.busy_seconds / job.mean_threads)
    if job.waits is None:
        return job.busy_seconds / threads + outside
    cpu, cores = job.waits.cpu + job.waits.library_cpu, job.waits.cores or threads
    if is_gil_bound(job):  # Its other idle time came of the worker's own loop waiting for the GIL.
        outside = (job.narrow_seconds or 0.0) / job.threads / 2
        return max(_work(job) / threads, job.waits.cpu / min(shape.workers, cores)) + outside
    if threads <= job.threads:
        return job.compute_seconds
    # The threads of a worker start together, and so take turns at the computing before they wait.
    crowding = cpu / tasks * (shape.threads / job.threads_each - 1)
    return max(math.ceil(tasks / threads) * job.busy_seconds / tasks + crowding, cpu / cores) + outside


def _seconds(job: Job, shape: Shape, worker_bytes: float) -> float:
    threads, compute, idle = shape.workers * shape.threads, job.compute_seconds, job.idle_seconds
    if (shape.workers, shape.threads) != (job.workers, job.threads_each):
        is_smaller = threads < job.threads and shape.workers <= job.workers
        compute = _with_fewer_threads(job, threads) if is_smaller else _with_other_threads(job, shape)
    if job.spilled_bytes and worker_bytes <= SPILL_SHARE * shape.memory_limit:
        compute = max(compute - job.uses.get(Use.SPILL, 0.0) / job.threads, min(compute, job.busy_seconds / threads))
    if shape.workers < job.workers <= threads >= job.threads:
        compute -= job.uses.get(Use.TRANSFER, 0.0) / job.threads * (1 - (shape.workers - 1) / job.workers)
    longest = max((op.longest for op in job.operations), default=0.0) * min(1.0, _work(job) / (job.busy_seconds or 1))
    handing_out = job.scheduler_busy * job.compute_seconds if idle.get(Idle.SCHEDULER, 0.0) > job.busy_seconds else 0.0
    seconds = job.duration - job.compute_seconds + max(compute, min(longest, job.compute_seconds), handing_out)
    # What is not the tasks' own time is Dask's, for each task.
    return min(seconds, job.busy_seconds / threads) * (1 - 1 / shape.chunk_factor) + seconds / shape.chunk_factor


def _worker_bytes(job: Job, shape: Shape) -> float:
    """Going by the fullest worker in its own cluster."""
    fullest = max(job.worker_peak, job.worker_held)
    stored = job.stored or (job.workers * max(0, fullest - _BARE_WORKER) if job.spilled_bytes else 0)
    peak = max((operation.peak or 0 for operation in job.operations), default=0)
    tasks = peak * shape.chunk_factor * shape.threads
    more = stored / shape.workers - stored / job.workers + tasks - peak * job.threads_each
    return max(fullest + more, min(fullest, tasks + stored / shape.workers + _BARE_WORKER))


def predict(job: Job, shape: Shape) -> Prediction:
    """Time is bounded by the work, by the longest task and by the scheduler's rate."""
    worker_bytes = _worker_bytes(job, shape)
    return Prediction(round(_seconds(job, shape, worker_bytes), 2), worker_bytes)


def hosts_of(job: Job) -> int:
    return job.hosts or (1 if job.cores else job.workers)


def fits(job: Job, shape: Shape) -> bool:
    """Its machines must hold it. A cluster of several machines can get more of the same."""
    beside = math.ceil(job.workers / hosts_of(job))
    usable = max(USABLE_SHARE * job.machine_bytes or _ORDINARY_MACHINE, job.worker_limit * beside)
    if hosts_of(job) == 1 and job.machine_bytes:
        return shape.workers * shape.memory_limit <= usable
    return shape.memory_limit <= usable


def lowest_safe_limit(job: Job) -> int:
    """Samples can miss a peak, so only the kernel's own mark shows that a lower limit would have been enough."""
    return job.worker_limit if job.worker_ceiling is None else fixes.round_up(job.worker_ceiling / PAUSE_SHARE)


def needed_limit(job: Job, shape: Shape, margin: float = 1.0) -> int:
    return fixes.round_up(margin * _worker_bytes(job, shape) / SPILL_SHARE)


def reshaped(job: Job, workers: int, threads: int) -> Shape:
    """More workers share out the same memory, if they can do with that. Fewer get what they need."""
    shape = Shape(workers, threads, job.worker_limit)
    needed = needed_limit(job, shape)
    if job.worker_limit and workers > job.workers:
        shared = job.worker_limit * job.workers // workers // MiB * MiB
        shared = shared if shared < GiB else shared // (512 * MiB) * 512 * MiB
        return replace(shape, memory_limit=min(job.worker_limit, max(needed, shared, lowest_safe_limit(job))))
    return replace(shape, memory_limit=needed) if workers < job.workers and 0 < job.worker_limit < needed else shape


def change_to(job: Job, shape: Shape) -> Change:
    names = "n_workers", "threads_per_worker", "memory_limit", "chunk_factor"
    pairs = zip(names, vars(shape).values(), vars(shape_of(job)).values(), strict=True)
    return {name: new for name, new, present in pairs if new != present}


def best(job: Job, shapes: Iterable[Shape], slack: float = _AS_GOOD) -> Shape | None:
    """Of those that fit and change something, the first that is about as fast as any. Give the cheapest first."""
    timed = [(shape, predict(job, shape).seconds) for shape in shapes if change_to(job, shape) and fits(job, shape)]
    fastest = min((seconds for _, seconds in timed), default=0.0)
    return next((shape for shape, seconds in timed if seconds <= slack * fastest), None)


def counts_up_to(most: int) -> list[int]:
    """Every small number, and then steps of a twentieth, so that a search stays short on any cluster."""
    steps = (math.ceil(1.05**power) for power in range(int(math.log(max(1, most), 1.05)) + 1))
    return sorted({*range(1, min(most, 20) + 1), *(count for count in steps if count <= most), most})
