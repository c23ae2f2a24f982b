"""A call that has a far quicker form, if it takes most of a job's time."""

from __future__ import annotations

from dataclasses import dataclass

from dask_vitals.common.text import code, span
from dask_vitals.model import Finding, FindingCause, Job, Library, TaskLine, Use
from dask_vitals.reader.diagnosis.jobs.worth import matters

_MOST_OF_IT = 0.5
_DASKS_PART = 0.25  # If the user's function takes more than the rest, the function is what is slow.


@dataclass(frozen=True)
class _SlowForm:
    why: str
    advice: str
    shuffles: bool = False  # The time that threads wait for data is its own too.
    least_seconds_a_row: float = 0.0  # For a call whose quick form has the same name.


_SLOW_FORMS: dict[tuple[str | None, str], _SlowForm] = {
    (Library.DATAFRAME, "apply"): _SlowForm(
        "It calls a Python function for each row or group, and shuffles the table to gather groups.",
        "Write it with whole columns, as in `df.a * df.b`, or with `groupby(...).agg([...])`.",
    ),
    (Library.DATAFRAME, "to_datetime"): _SlowForm(
        "That is as slow as when pandas guesses the format of each value.",
        "Pass `format=`.",
        least_seconds_a_row=20e-6,  # With a format, it takes a tenth of that.
    ),
    (Library.BAG, "groupby"): _SlowForm(
        "It moves every item to the partition of its group.",
        "Reduce with `foldby(key, binop, initial, combine, combine_initial)` instead, which moves only the totals.",
        shuffles=True,
    ),
}


def _rows(job: Job, line: TaskLine) -> int | None:
    return line.rows or next((op.rows for op in job.operations if op.built and op.built.site == line.site), None)


def _finding(job: Job, line: TaskLine, form: _SlowForm) -> Finding | None:
    seconds = sum(one.seconds for one in job.lines if one.site == line.site)
    if seconds < _MOST_OF_IT * job.busy_seconds or line.seconds < _DASKS_PART * job.busy_seconds:
        return None
    if form.least_seconds_a_row and line.seconds < form.least_seconds_a_row * (_rows(job, line) or float("inf")):
        return None
    moving = job.moving_seconds if form.shuffles else 0.0
    is_computing = form.shuffles or job.uses.get(Use.CPU, 0.0) >= job.busy_seconds / 2
    if not is_computing or not matters(job, (seconds + moving) / job.threads):
        return None
    summary = (
        f"The {code(line.function)} at {code(line.site, 100)} took {span(seconds)} of its tasks' "
        f"{span(job.busy_seconds)}. {form.why}"
    )
    return Finding(FindingCause.SLOW_CALL, summary, form.advice, saves=seconds + moving, built_at=line.site)


def slow_call(job: Job) -> Finding | None:
    known = ((line, _SLOW_FORMS.get((job.library, line.function))) for line in job.lines if line.built)
    return next(filter(None, (_finding(job, line, form) for line, form in known if form)), None)
