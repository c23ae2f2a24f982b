"""A call that has a far quicker form, if it takes most of a job's time."""

from __future__ import annotations

from dataclasses import dataclass

from dask_vitals.common.text import code, span
from dask_vitals.model import Finding, FindingCause, Job, Library, TaskLine, Use
from dask_vitals.reader.diagnosis.jobs.worth import matters

_MOST_OF_IT = 0.5
_DASKS_PART = 0.25  # If the user's function takes more than the rest, the function is what is slow.
_LIGHT_ROW_SECONDS = 3e-6, 3e-4  # Whole columns take less, and a function that does real work takes more.
_TOO_MANY_READS = 3  # Chunks that are merely not aligned read most stored ones twice.


@dataclass(frozen=True)
class _SlowForm:
    why: str
    advice: str
    moves_data: bool = False  # Then it also costs the waits for data, and its neighbours' time for packing that.
    least_seconds_a_row: float = 0.0  # For a call whose quick form has the same name.


_BY_ROW = _SlowForm(
    "It runs Python code for each row or group.",
    "Write it with whole columns, as in `df.a * df.b`, or with `groupby(...).agg([...])`.",
)
_GUESSED_DATES = _SlowForm(
    "That is as slow as when pandas guesses the format of each value.",
    'Pass the one format that the values have, as in `format="%d/%m/%Y %H:%M"`.',
    least_seconds_a_row=20e-6,  # With a format, it takes a tenth of that.
)
_OF_DASK: dict[tuple[str | None, str], _SlowForm] = {
    (Library.DATAFRAME, "apply"): _BY_ROW,
    (Library.DATAFRAME, "to_datetime"): _GUESSED_DATES,
    (Library.BAG, "groupby"): _SlowForm(
        "It moves every item to the partition of its group.",
        "Reduce with `foldby(key, binop, initial, combine, combine_initial)` instead, which moves only the totals.",
        moves_data=True,
    ),
}
_INSIDE_A_TASK = {"pandas.apply": _BY_ROW, "pandas.iterrows": _BY_ROW}


def _form_of(job: Job, line: TaskLine) -> _SlowForm | None:
    if not line.built:
        return _INSIDE_A_TASK.get(line.call or "")
    reads = max((op.built.reads for op in job.operations if op.built and op.built.site == line.site), default=1)
    if reads < _TOO_MANY_READS:
        return _OF_DASK.get((job.library, line.function))
    how = "with `chunks={}`" if job.library == Library.XARRAY else "without `chunks=`"
    return _SlowForm(
        f"Its chunks cut across those of the store, so each stored chunk is read and decoded {reads:,} times.",
        f"Open it {how}, which keeps the stored chunks. If a later step needs others, rechunk just before that.",
        moves_data=True,
    )


def _rows(job: Job, line: TaskLine) -> int | None:
    return line.rows or next((op.rows for op in job.operations if op.built and op.built.site == line.site), None)


def _seconds_under(job: Job, line: TaskLine, form: _SlowForm) -> float:
    """A function that takes next to no time for a row is slow only for being called on each, so its time counts."""
    rows = max((one.rows or 0 for one in job.lines), default=0)
    in_all = sum(op.seconds for op in job.operations if op.built and op.built.site == line.site)
    in_all -= sum(one.seconds for one in job.lines if one.built and one.site != line.site)
    is_light = form is _BY_ROW and _LIGHT_ROW_SECONDS[0] * rows < in_all < _LIGHT_ROW_SECONDS[1] * rows
    return max(line.seconds, in_all) if is_light else line.seconds


def _finding(job: Job, line: TaskLine, form: _SlowForm) -> Finding | None:
    own = _seconds_under(job, line, form)
    seconds = max(own, sum(one.seconds for one in job.lines if one.site == line.site))
    if own < _DASKS_PART * job.busy_seconds or (seconds < _MOST_OF_IT * job.busy_seconds and not form.moves_data):
        return None
    if form.least_seconds_a_row and line.seconds < form.least_seconds_a_row * (_rows(job, line) or float("inf")):
        return None
    # Threads that take turns at the GIL or at a core are computing too.
    waited = job.waits.io + job.waits.lock if job.waits else job.busy_seconds - job.uses.get(Use.CPU, 0.0)
    moving = job.moving_seconds if form.moves_data else 0.0
    if (waited > job.busy_seconds / 2 and not form.moves_data) or not matters(job, (seconds + moving) / job.threads):
        return None
    summary = (
        f"The {code(line.function if line.built else line.call or '')} at {code(line.site, 100)} took {span(seconds)} "
        f"of its tasks' {span(job.busy_seconds)}. {form.why}"
    )
    return Finding(FindingCause.SLOW_CALL, summary, form.advice, saves=seconds + moving, built_at=line.site)


def slow_call(job: Job) -> Finding | None:
    known = ((line, _form_of(job, line)) for line in job.lines)
    return next(filter(None, (_finding(job, line, form) for line, form in known if form)), None)
