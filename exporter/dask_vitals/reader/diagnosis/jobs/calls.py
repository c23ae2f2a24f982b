"""A call that has a far quicker form, if it takes most of a job's time."""

from __future__ import annotations

from dask_vitals.common.text import code, span
from dask_vitals.model import Finding, FindingCause, Job, Library, Use
from dask_vitals.reader.diagnosis.jobs.worth import matters

_MOST_OF_IT = 0.5
_DASKS_PART = 0.25  # If the user's function takes more than the rest, the function is what is slow.


def slow_call(job: Job) -> Finding | None:
    line = next((line for line in job.lines if line.built and line.function == "apply"), None)
    if line is None or job.library != Library.DATAFRAME or job.uses.get(Use.CPU, 0.0) < job.busy_seconds / 2:
        return None
    seconds = sum(one.seconds for one in job.lines if one.site == line.site)
    if seconds < _MOST_OF_IT * job.busy_seconds or line.seconds < _DASKS_PART * job.busy_seconds:
        return None
    if not matters(job, seconds / job.threads):
        return None
    return Finding(
        FindingCause.SLOW_CALL,
        f"The `apply` at {code(line.site, 100)} took {span(seconds)} of its tasks' {span(job.busy_seconds)}. It calls "
        "a Python function for each row or group, and shuffles the table to gather groups.",
        "Write it with whole columns, as in `df.a * df.b`, or with `groupby(...).agg([...])`.",
        saves=seconds,
        built_at=line.site,
    )
