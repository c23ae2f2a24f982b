"""Reads recordings once, for ``explain``, ``jobs`` and ``doctor``."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from dask_vitals.common.masking import without_login
from dask_vitals.common.recording import archive, folder
from dask_vitals.common.text import clock
from dask_vitals.model import Dismissal, Incident, JobReport, Problem, Recording, Run, VitalsError
from dask_vitals.reader.diagnosis import dismissals
from dask_vitals.reader.diagnosis.jobs.history import accounts
from dask_vitals.reader.diagnosis.regressions import Programs
from dask_vitals.reader.observe import parallel
from dask_vitals.reader.observe.run import ObservedRun
from dask_vitals.reader.policy import Clock, in_hindsight

_PATIENCE_SECONDS = 2.0


@dataclass(frozen=True)
class Choice:
    """Which runs, incidents and jobs are wanted. A cluster's name may hold ``*`` and ``?``."""

    clusters: tuple[str, ...] = ()
    since: float = -math.inf
    until: float = math.inf

    def has_cluster(self, name: str) -> bool:
        return not self.clusters or any(name == wanted or fnmatchcase(name, wanted) for wanted in self.clusters)

    def overlaps(self, start: float, end: float) -> bool:
        return start <= self.until and end >= self.since


EVERYTHING = Choice()


@dataclass
class SurveyResult:
    runs: list[tuple[Recording, list[Incident]]] = field(default_factory=list)
    alive: list[Run] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    dismissed: list[Dismissal] = field(default_factory=list)
    passed_over: int = 0  # Runs that were not chosen.

    def add(self, other: SurveyResult) -> None:
        self.runs += other.runs
        self.alive += other.alive
        self.problems += other.problems
        self.dismissed += other.dismissed
        self.passed_over += other.passed_over

    @property
    def incidents(self) -> list[Incident]:
        return sorted((incident for _, found in self.runs for incident in found), key=lambda i: i.started)

    @property
    def accounts(self) -> list[JobReport]:
        jobs = ((found.run.id, found.run.cluster, job) for found, _ in self.runs for job in found.jobs)
        return accounts(jobs, self.incidents)


def _whole(recording: Recording, files: int) -> Recording:
    return recording


def survey(
    path: Path | str,
    timeline: bool = False,
    jobs: bool = False,
    choice: Choice = EVERYTHING,
    progress: Callable[[Sequence[Any]], Iterable[Any]] = iter,
    reduce: Callable[[Recording, int], Recording] = _whole,
) -> SurveyResult:
    """One file, or every recording in a folder or at a URL. A bad file becomes a problem and spoils no other.

    ``reduce`` gets each recording and the number of files, so that many timelines need not be held whole.
    """
    findings, read = SurveyResult(), partial(_survey_file, timeline, jobs, choice, reduce)
    if isinstance(path, str) and archive.is_url(path):
        for name in progress(names := archive.listing(path)):
            findings.add(_read_remote(path, name, partial(read, len(names))))
        return _with_regressions(findings)
    files = _listing(Path(path))
    # Progress may be drawn by a thread, so it begins after the forks.
    with parallel.mapped(partial(_read_local, partial(read, len(files))), files) as results:
        for _, found in zip(progress(files), results, strict=True):
            findings.add(found)
    return _with_regressions(findings)


def _with_regressions(findings: SurveyResult) -> SurveyResult:
    """These come from the jobs of several recordings."""
    programs, incidents = Programs(), {recording.run.id: found for recording, found in findings.runs}
    for recording, _ in findings.runs:
        for job in recording.jobs:
            programs.add(recording.run, job)
    for run, incident in programs.take():
        incidents[run.id] += in_hindsight([incident], run.repeat_window, Clock(incident.ended, True))
    return findings


def _survey_file(
    timeline: bool, jobs: bool, choice: Choice, reduce: Callable[[Recording, int], Recording], files: int, file: Path
) -> SurveyResult:
    findings = SurveyResult()
    try:
        _read(file, timeline, jobs, choice, findings)
    except VitalsError as error:
        findings.problems.append(error.problem)
    except (OSError, ValueError, ArithmeticError) as error:
        findings.problems.append(Problem(f"Cannot make sense of {file}: {error}.", "Copy it again, or delete it."))
    findings.runs = [(reduce(recording, files), found) for recording, found in findings.runs]
    return findings


def _listing(path: Path) -> list[Path]:
    try:
        if not path.is_dir():
            return [path]
        unpacked = folder.recordings(path)
        packed = [file for file in path.glob(f"*{archive.PACKED}") if file.with_suffix("") not in unpacked]
        return list(map(Path, archive.latest(map(str, [*unpacked, *packed]))))
    except OSError as error:
        raise VitalsError(f"Cannot list {path}: {error.strerror}. Run as the scheduler's user.") from None


def _read_local(read: Callable[[Path], SurveyResult], file: Path) -> SurveyResult:
    return _read_remote(str(file.parent), file.as_posix(), read) if file.name.endswith(archive.PACKED) else read(file)


def _read_remote(url: str, file: str, read: Callable[[Path], SurveyResult]) -> SurveyResult:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            findings = read(archive.fetch(url, file, Path(scratch)))
        except VitalsError as error:
            findings = SurveyResult(problems=[error.problem])
    place = without_login(url).removesuffix(Path(file).name).rstrip("/")
    findings.problems = [Problem(p.wrong.replace(scratch, place), p.fix) for p in findings.problems]
    return findings


def _read(file: Path, timeline: bool, jobs: bool, choice: Choice, findings: SurveyResult) -> None:
    observed = ObservedRun(file, _PATIENCE_SECONDS, copies_are_final=True)
    try:
        if not (choice.has_cluster(observed.run.cluster) and observed.run.started <= choice.until):
            findings.passed_over += 1
            return
        incidents = observed.poll()
        dismissed = dismissals(observed.recording, incidents)
        now = observed.recording.last_heard + observed.liveness.silence
        incidents = in_hindsight(incidents, observed.run.repeat_window, Clock(now, observed.over))
        incidents = [found for found in incidents if choice.overlaps(found.started, found.ended)]
        recording = observed.recording
        if observed.over and recording.last_heard < choice.since and not incidents:
            findings.passed_over += 1
            return
        if timeline:
            points = observed.reader.read_timeline()
            recording = replace(
                recording, timeline=tuple([p for p in points if choice.since <= p.time <= choice.until])
            )
        if jobs:
            chosen = (job for job in observed.all_jobs() if choice.overlaps(job.started, job.started + job.duration))
            recording = replace(recording, jobs=tuple(chosen))
        findings.runs.append((recording, incidents))
        findings.dismissed += (d for d in dismissed if choice.overlaps(d.started, d.started + d.duration_seconds))
        findings.problems += observed.reader.problems(observed.recording)
        if observed.is_snapshot and not observed.over:
            copied = f"{file} was copied at {clock(recording.last_heard, '%Y-%m-%d %H:%M:%S UTC')}, while it ran."
            findings.problems.append(Problem(copied, "What happened after that is not in it."))
        elif not observed.over:
            findings.alive.append(observed.run)
    finally:
        observed.reader.close()
