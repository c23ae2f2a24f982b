"""A program that nobody watches, and that has got worse than its earlier runs. Each change is one message."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from dask_vitals.common.capped import CappedDict
from dask_vitals.common.text import code, count, printable, size, span
from dask_vitals.model import Cause, Episode, Incident, Job, Kind, Outcome, Run, identity
from dask_vitals.reader.diagnosis import phrases
from dask_vitals.reader.diagnosis.diagnoser import Alert, Diagnoser, Verdict, cause
from dask_vitals.reader.diagnosis.jobs.comparison import RUNS_COMPARED, TIMES_WORSE, Launch, compare, launches
from dask_vitals.reader.diagnosis.jobs.worth import LEAST_GAIN_SECONDS

_LEAST_EARLIER_RUNS = 2  # One run is no habit.
_BEYOND_ITS_SLOWEST = 1.3  # Or it only varies, or stays as slow as when that was last said.
_LEAST_STEP = 0.02  # Of the limit. Two runs on the same input differ by less.
_LEAST_SHARE, _MOST_RUNS_LEFT = 0.5, 5  # A straight line says little of what lies further off.
_MOST_PROGRAMS, _MOST_JOBS = 200, 50
_NAMELESS = "python"  # What a program that has no script is called.


@dataclass(frozen=True)
class Runs:
    latest: Launch
    earlier: Sequence[Launch]  # That finished, the oldest first.


def _about(job: Job, line: str | None) -> dict[str, object]:
    facts = {"started": job.started, "duration_seconds": job.duration, "client": job.client}
    return facts | {"site": job.site, "built_at": line, "job": job.id}


def _seconds(run: Launch, name: str) -> float:
    return sum(job.duration for job in run.by_name.get(name, ()))


@cause(Cause.SLOWER_THAN_USUAL, "`dask-vitals compare` sets this run beside the earlier ones, line by line.")
def _slower(runs: Runs) -> Verdict | None:
    """A job took far longer than in any of its last runs, and had more tasks or its tasks took longer themselves."""
    found, earlier = compare(runs.latest, runs.earlier), runs.earlier[-RUNS_COMPARED:]
    for change in sorted(found.regressions, key=lambda change: -change.now["seconds"]):
        now, usual = change.now["seconds"], (change.usual or {})["seconds"]
        slowest = max(_seconds(run, change.name) for run in earlier)
        if change.worse != ("peak_bytes",) and now >= max(
            TIMES_WORSE * usual, usual + LEAST_GAIN_SECONDS, _BEYOND_ITS_SLOWEST * slowest
        ):
            evidence = f"That is against {count(found.earlier_runs, 'earlier run')}. {change.summary}"
            for name, (old, new) in found.packages.items():
                evidence += f" {printable(name)} went from {printable(old)} to {printable(new)}."
            headline = f"a job of {code(found.script)} took {span(now)}, and usually takes {span(usual)}"
            return Verdict(headline, evidence, facts=_about(runs.latest.by_name[change.name][-1], change.line))
    return None


def _memory(job: Job) -> tuple[int, int]:
    """Its peak, and where that kills it. A cluster spills its results, so there only what a task added counts."""
    return (job.worker_peak, job.worker_limit) if job.scheduler else (job.near_peak, job.near_fatal)


def _share(job: Job) -> float:
    peak, fatal = _memory(job)
    return peak / fatal if fatal else 0.0


def _runs_left(runs: Sequence[Launch]) -> float | None:
    """Until the limit, if the last three have each come nearer to it."""
    shares = [max(map(_share, run.jobs)) for run in runs[-3:]]
    steps = [later - before for before, later in pairwise(shares)]
    if len(steps) < 2 or min(steps) < _LEAST_STEP or shares[-1] < _LEAST_SHARE or not shares[0]:
        return None
    left = (1 - shares[-1]) / (sum(steps) / len(steps))
    return left if left <= _MOST_RUNS_LEFT else None


@cause(Cause.NEAR_MEMORY_LIMIT, "Make its chunks or partitions smaller, or raise its memory limit, before it fails.")
def _on_course_for_its_limit(runs: Runs) -> Verdict | None:
    """Its peak has risen in each of its last runs, and would reach the limit within five more."""
    if (left := _runs_left([*runs.earlier, runs.latest])) is None or _runs_left(runs.earlier) is not None:
        return None
    *before, job = (max(run.jobs, key=_share) for run in (*runs.earlier[-2:], runs.latest))
    peaks, (peak, fatal) = " to ".join(size(_memory(one)[0]) for one in before), _memory(job)
    line = max(job.lines, key=lambda line: line.peak or 0, default=None)
    return Verdict(
        f"{code(runs.latest.program.script)} is on course to run out of memory in {count(int(left) + 1, 'run')}",
        f"Its peak went from {peaks}, and now to {size(peak)}. It is killed at {size(fatal)}.",
        facts=_about(job, line.site if line and line.peak else None) | {"peak_bytes": peak},
    )


DIAGNOSER = Diagnoser(
    Kind.REGRESSION,
    causes=(_slower, _on_course_for_its_limit),
    alerts=(Alert("DaskProgramGotWorse", "An unattended program is much slower, or nears its memory limit.", "jobs"),),
    sent="Every one is serious. Only a program that has no terminal has them.",
)


def _incidents(run: Run, runs: Runs) -> list[Incident]:
    found = []
    for record in DIAGNOSER.causes:
        if verdict := record.test(runs):
            key = f"{record.cause}-{runs.latest.program.launch}"
            facts = {**verdict.facts, "job": identity(run.id, verdict.facts["job"])}
            verdict = replace(verdict, cause=record.cause, advice=record.advice, facts=facts)
            incident = DIAGNOSER.incident(run, Episode(0, 0.0, 0.0, False), verdict, key=key)
            found.append(phrases.finished(run, incident))
    return found


class Programs:
    """Takes jobs in any order. With ``most_runs``, it forgets the older runs of each program."""

    def __init__(self, most_runs: int | None = None) -> None:
        self._most_runs = most_runs
        self._jobs: dict[object, dict[str, list[Job]]] = CappedDict(_MOST_PROGRAMS)  # By program, then by launch.
        self._unjudged: dict[tuple[object, str], Run] = {}

    def add(self, run: Run, job: Job) -> None:
        if (program := job.program) is None or program.is_attended or program.script == _NAMELESS:
            return
        whose = run.owner.get("user"), run.owner.get("namespace"), None if run.is_unnamed else run.cluster
        self._jobs[key] = known = self._jobs.pop(key := (program.script, *whose), {})
        if job.state != Outcome.RUNNING and len(own := known.setdefault(program.launch, [])) < _MOST_JOBS:
            own.append(job)
            self._unjudged[key, program.launch] = run
        if self._most_runs and len(known) > self._most_runs:
            del known[min(known, key=lambda launch: known[launch][0].started)]

    def take(self) -> list[tuple[Run, Incident]]:
        """For the runs that have got a job since the last call."""
        found, unjudged, self._unjudged = list[tuple[Run, Incident]](), self._unjudged, {}
        for key in {key for key, _ in unjudged if key in self._jobs}:
            every = launches(job for jobs in self._jobs[key].values() for job in jobs)
            lacks_history = len(every) == self._most_runs
            finished = [one for one in every if all(job.state == Outcome.FINISHED for job in one.jobs)]
            for place, latest in enumerate(finished):
                least = RUNS_COMPARED if lacks_history else _LEAST_EARLIER_RUNS
                if place >= least and (run := unjudged.get((key, latest.program.launch))):
                    runs = Runs(latest, finished[max(0, place - RUNS_COMPARED) : place])
                    found += [(run, incident) for incident in _incidents(run, runs)]
        return found
