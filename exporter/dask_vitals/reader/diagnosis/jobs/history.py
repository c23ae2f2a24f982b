"""Diagnoses jobs in the order in which they began, and compares each with earlier runs of itself."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median

from dask_vitals.common.capped import CappedDict
from dask_vitals.common.text import code, count, given_name, size, span
from dask_vitals.model import (
    PART_WORDS,
    USE_WORDS,
    Change,
    Finding,
    FindingCause,
    Incident,
    Job,
    JobReport,
    Kind,
    Outcome,
    Part,
    Use,
)
from dask_vitals.reader.diagnosis.jobs.cluster_size import sizing
from dask_vitals.reader.diagnosis.jobs.findings import findings
from dask_vitals.reader.diagnosis.jobs.waits import lost_to_others
from dask_vitals.reader.diagnosis.jobs.worth import LEAST_GAIN_SECONDS
from dask_vitals.reader.diagnosis.memory_advice import settings
from dask_vitals.reader.diagnosis.reasons import reason_of

_RUNS_COMPARED = 10
_SLOWER, _SLOWER_THAN_ONE_RUN = 1.5, 1.7  # Times the median. One earlier run may have been a lucky one.
_BEYOND_THE_SLOW_RUNS = 1.2  # Times their upper quartile, for a job whose time varies.
_MUCH_LESS, _MUCH_MORE = 0.75, 1.3  # Times the usual count. Inputs and adaptive clusters vary by less.
_MOST_LINES = 2000
_MOST_REPEATS, _REPEAT_SECONDS = 200, 3600.0
_ADVICE: dict[str, str] = {
    Part.CLIENT_BUILD: "Check whether the input has more files or chunks, and use larger `chunks=` or `blocksize=`.",
    Part.GRAPH_RECEIVE: "Check what data the graph now carries, and load it on the workers instead.",
    Part.GRAPH_BUILD: "Check whether the graph has grown, and use larger `chunks=` or `blocksize=`.",
    Part.WAITING: "Start the workers earlier, add some, or give this job a higher `priority=`.",
    Part.RESULT_GATHER: "Check the size of the result, and reduce it or write it from the workers.",
}


def _line(job: Job) -> tuple[object, ...]:
    """One line may compute many things, and an unwatched client gives no line, so the operations count too."""
    least = job.busy_seconds / 5
    names = frozenset(op.name for op in job.operations if op.seconds >= least)
    return given_name(job.client) or job.caller, job.name or job.site, names


def _usual_shape(usual: Job) -> Change:
    return {"n_workers": usual.workers, "threads_per_worker": usual.threads_each}


def _why_computing(job: Job, usual: Job) -> tuple[str, str]:
    if job.threads <= usual.threads * _MUCH_LESS:
        had = f"It had {count(job.threads, 'thread')}, and usually {usual.threads:,}."
        return had, f"Set {settings(_usual_shape(usual))} again."
    if job.tasks >= usual.tasks * _MUCH_MORE:
        return f"It had {count(job.tasks, 'task')}, and usually {usual.tasks:,}.", "Raise `n_workers` with the input."
    if job.others_seconds - usual.others_seconds > job.busy_seconds / 3:
        return "Other jobs were using the workers.", "Add workers, or give this job a higher `priority=`."
    use = max(USE_WORDS, key=lambda use: job.uses.get(use, 0.0) - usual.uses.get(use, 0.0))
    now, before = job.uses.get(use, 0.0), usual.uses.get(use, 0.0)
    evidence = f"Of the workers' time, {USE_WORDS[use]} went from {span(before)} to {span(now)}."
    name = code(job.operations[0].name)
    if use == Use.SPILL:
        return evidence, f"Raise `memory_limit` above {size(job.worker_limit)}."
    if use == Use.WAITING:
        return evidence, f"Check what {name} waits for, such as storage or a core, or raise `threads_per_worker`."
    if use == Use.CPU:
        return evidence, f"Check what changed in {name}, its inputs or its packages, or raise `n_workers`."
    return evidence, "Compare the two runs with `dask-vitals explain --html report.html`."


def _slower(job: Job, earlier: Sequence[Job]) -> Finding | None:
    middle = median(run.duration for run in earlier)
    least = max(middle * (_SLOWER if len(earlier) > 1 else _SLOWER_THAN_ONE_RUN), middle + LEAST_GAIN_SECONDS)
    slow_run = sorted(run.duration for run in earlier)[len(earlier) * 3 // 4]
    if job.duration - lost_to_others(job) < max(least, _BEYOND_THE_SLOW_RUNS * slow_run):
        return None
    usual = min(earlier, key=lambda run: abs(run.duration - middle))
    if job.submissions > _MUCH_MORE * usual.submissions:  # A longer burst is more work, not slower work.
        return None
    if job.site is None and not _MUCH_LESS < job.tasks / max(1, usual.tasks) < _MUCH_MORE:
        return None  # It may be another job altogether.
    part = max(PART_WORDS, key=lambda part: job.parts.get(part, 0.0) - usual.parts.get(part, 0.0))
    why, advice = _why_computing(job, usual) if part == Part.COMPUTE else ("", _ADVICE[part])
    same = "from this line" if job.site else "of the same operations"
    return Finding(
        FindingCause.SLOWER_THAN_USUAL,
        f"It took {span(job.duration)}, against {span(middle)} in {count(len(earlier), 'earlier run')} {same}. "
        f"What grew is {PART_WORDS[part]}, from {span(usual.parts.get(part, 0.0))} to "
        f"{span(job.parts.get(part, 0.0))}. {why}".strip(),
        advice,
        (_usual_shape(usual),) if part == Part.COMPUTE and job.threads <= usual.threads * _MUCH_LESS else (),
    )


class History:
    def __init__(self) -> None:
        self._earlier: dict[tuple[object, ...], list[Job]] = CappedDict(_MOST_LINES)
        self._repeating: deque[Job] = deque(maxlen=_MOST_REPEATS)

    def account(self, run: str, cluster: str, job: Job) -> JobReport:
        recent = list[Job]()
        if job.recomputed or job.resent:
            recent = [one for one in self._repeating if one.client == job.client]
            recent = [one for one in recent if 0 < job.started - one.started < _REPEAT_SECONDS]
            self._repeating.append(job)
        found, line, trend = findings(job, recent), _line(job), []
        if job.state == Outcome.FINISHED and job.operations:
            earlier = self._note(line, job)
            if earlier and (slower := _slower(job, earlier)):
                if any(one.changes for one in found):  # Then the usual cluster is no cure.
                    slower = replace(slower, advice="Follow the other finding first.", changes=())
                found.append(slower)
            trend = self._note(line[:2], job) if job.name else earlier  # Whichever operations took its time.
        return JobReport(run, cluster, job, tuple(found), (), sizing(job, found), reason_of(job), tuple(trend))

    def _note(self, key: tuple[object, ...], job: Job) -> list[Job]:
        """Return the runs before it. An exporter reads old runs last."""
        known = self._earlier.pop(key, [])
        self._earlier[key] = sorted([*known, job], key=lambda run: run.started)[-_RUNS_COMPARED:]
        return [run for run in known if run.started <= job.started]


def accounts(jobs: Iterable[tuple[str, str, Job]], incidents: Iterable[Incident] = ()) -> list[JobReport]:
    """Each job comes after the id of its run and the name of its cluster."""
    history = History()
    return with_incidents((history.account(*entry) for entry in sorted(jobs, key=lambda e: e[2].started)), incidents)


def with_incidents(reports: Iterable[JobReport], incidents: Iterable[Incident]) -> list[JobReport]:
    struck: dict[str, list[Incident]] = {}
    for incident in incidents:
        if incident.job and incident.kind != Kind.JOB_FAILURE:  # That one is its reason.
            struck.setdefault(incident.job, []).append(incident)
    return [_with(report, struck[report.id]) if struck and report.id in struck else report for report in reports]


def _with(report: JobReport, incidents: list[Incident]) -> JobReport:
    return replace(report, incidents=tuple(incidents), reason=reason_of(report.job, incidents))
