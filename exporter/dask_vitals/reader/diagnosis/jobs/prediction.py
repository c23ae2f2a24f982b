"""What a change would gain a job, and whether that is worth a finding."""

from __future__ import annotations

from dask_vitals.model import Change, Job, MiB
from dask_vitals.reader.diagnosis import fixes
from dask_vitals.reader.diagnosis.memory_advice import PAUSE_SHARE

LEAST_GAIN_SECONDS = 1.5
_LEAST_GAIN_SHARE = 0.25
_BARE_WORKER = 200 * MiB
SPILL_SHARE = 0.6  # Dask spills from this share of a worker's limit.


def matters(job: Job, gain: float) -> bool:
    return gain >= max(LEAST_GAIN_SECONDS, _LEAST_GAIN_SHARE * job.duration)


def duration_with(job: Job, compute_seconds: float) -> float:
    return round(job.duration - job.compute_seconds + compute_seconds, 2)


def task_peak(job: Job) -> int:
    return max((operation.peak or 0 for operation in job.operations), default=0)


def worker_memory(job: Job, workers: int, threads: int) -> float:
    """What the fullest worker would hold in another cluster, going by the fullest in this one."""
    stored = job.stored or 0
    fullest = max(job.worker_peak, job.worker_held)
    more = stored / workers - stored / job.workers + task_peak(job) * (threads - job.threads_each)
    return max(fullest + more, min(fullest, task_peak(job) * threads + stored / workers + _BARE_WORKER))


def lowest_safe_limit(job: Job) -> int:
    """Samples can miss a peak, so only the kernel's own mark shows that a lower limit would have been enough."""
    if job.worker_ceiling is None:
        return job.worker_limit
    return fixes.round_up(job.worker_ceiling / PAUSE_SHARE)


def reshaped(job: Job, workers: int, threads: int) -> Change:
    """More workers share out the same memory, if they can do with that."""
    change: Change = {"n_workers": workers} if workers != job.workers else {}
    change |= {"threads_per_worker": threads} if threads != job.threads_each else {}
    needed = fixes.round_up(worker_memory(job, workers, threads) / SPILL_SHARE)
    if job.worker_limit and workers > job.workers:
        shared = job.worker_limit * job.workers // workers // MiB * MiB
        shared = shared if shared < 1024 * MiB else shared // (512 * MiB) * 512 * MiB
        change["memory_limit"] = min(job.worker_limit, max(needed, shared, lowest_safe_limit(job)))
    elif workers < job.workers and 0 < job.worker_limit < needed:
        change["memory_limit"] = needed
    return change
