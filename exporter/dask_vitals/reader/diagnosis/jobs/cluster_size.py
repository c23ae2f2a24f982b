"""The cluster that would run a finished job as fast for less, or faster for the same."""

from __future__ import annotations

from collections.abc import Sequence

from dask_vitals.model import Finding, FindingCause, GiB, Job, Outcome, Sizing
from dask_vitals.reader.diagnosis.jobs.prediction import Shape, fits, lowest_safe_limit, needed_limit, predict
from dask_vitals.reader.diagnosis.jobs.worth import LEAST_GAIN_SECONDS, SHARED

_MARGIN = 1.25  # For an input that grows a little.
_SHAPE = ("n_workers", "threads_per_worker", "memory_limit")


def sizing(job: Job, findings: Sequence[Finding]) -> Sizing | None:
    """A job that has to change itself, or that did not have its cluster to itself, says nothing of the right one."""
    if job.state != Outcome.FINISHED or job.stored is None or not job.worker_peak or not job.workers or job.scheduler:
        return None
    if job.compute_seconds < LEAST_GAIN_SECONDS or job.disturbed or job.others_seconds > SHARED * job.busy_seconds:
        return None
    settings = dict[str, object]()
    for finding in findings:
        change = next((change for change in finding.changes if set(change) <= set(_SHAPE)), None)
        if change is None and finding.cause != FindingCause.SLOWER_THAN_USUAL:
            return None
        if change and finding.cause != FindingCause.SLOWER_THAN_USUAL:
            settings = change | settings
    present = dict(zip(_SHAPE, (job.workers, job.threads_each, job.worker_limit), strict=True))
    workers, threads, limit = (int(str((present | settings)[name])) for name in _SHAPE)
    shape = Shape(workers, threads, limit)
    enough = max(GiB, needed_limit(job, shape, _MARGIN), lowest_safe_limit(job))
    is_oversized = limit >= 2 * enough + GiB and "memory_limit" not in settings and not job.spilled_bytes
    if not (settings or is_oversized) or not fits(job, shape):
        return None
    return Sizing(workers, threads, enough if is_oversized or not limit else limit, predict(job, shape).seconds)
