"""The cluster that would run a finished job as fast for less, or faster for the same."""

from __future__ import annotations

from collections.abc import Sequence

from dask_vitals.model import Finding, FindingCause, GiB, Job, Outcome, Sizing
from dask_vitals.reader.diagnosis import fixes
from dask_vitals.reader.diagnosis.jobs.prediction import (
    LEAST_GAIN_SECONDS,
    SPILL_SHARE,
    lowest_safe_limit,
    worker_memory,
)

_MARGIN = 1.25
_SHAPE = ("n_workers", "threads_per_worker", "memory_limit")


def sizing(job: Job, findings: Sequence[Finding]) -> Sizing | None:
    """A job that has to change itself, or that did not have its cluster to itself, says nothing of the right one."""
    if job.state != Outcome.FINISHED or job.stored is None or not job.worker_peak or not job.workers:
        return None
    if job.compute_seconds < LEAST_GAIN_SECONDS or job.disturbed or job.others_seconds > 0.1 * job.busy_seconds:
        return None
    settings, predicted = dict[str, object](), job.duration
    for finding in findings:
        change = next((change for change in finding.changes if set(change) <= set(_SHAPE)), None)
        if change is None and finding.cause != FindingCause.SLOWER_THAN_USUAL:
            return None
        if change and finding.cause != FindingCause.SLOWER_THAN_USUAL:
            settings, predicted = change | settings, min(predicted, finding.predicted_seconds or predicted)
    present = dict(zip(_SHAPE, (job.workers, job.threads_each, job.worker_limit), strict=True))
    workers, threads, limit = (int(str((present | settings)[name])) for name in _SHAPE)
    enough = max(GiB, fixes.round_up(_MARGIN * worker_memory(job, workers, threads) / SPILL_SHARE))
    enough = max(enough, lowest_safe_limit(job))
    is_oversized = limit >= 2 * enough + GiB and "memory_limit" not in settings and not job.spilled_bytes
    if not (settings or is_oversized):
        return None
    return Sizing(workers, threads, enough if is_oversized or not limit else limit, predicted)
