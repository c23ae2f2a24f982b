"""When a part of a job's time is worth a finding."""

from __future__ import annotations

from dask_vitals.model import Job, Use

LEAST_GAIN_SECONDS = 1.5  # Two runs of a job differ by about a second.
LEAST_GAIN_SHARE = 0.25  # Predictions are good to a fifth, so a smaller gain may be none.
SHARED = 0.1  # If other jobs took more of the threads' time, the idle time is not this job's to explain.


def matters(job: Job, gain: float) -> bool:
    return gain >= max(LEAST_GAIN_SECONDS, LEAST_GAIN_SHARE * job.duration)


def gain_from(job: Job, idle_seconds: float) -> float:
    """The wall time saved if threads had run its tasks for that long, rather than stand idle."""
    at_work = sum(job.uses.values()) - job.uses.get(Use.IDLE, 0.0) + job.others_seconds
    return min(idle_seconds, job.compute_seconds * idle_seconds / max(at_work + idle_seconds, 1e-9))
