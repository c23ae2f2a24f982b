"""Reads recordings once, for ``explain`` and ``doctor``."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

from dask_vitals.diagnosis.history import accounts
from dask_vitals.model import Account, Incident, Problem, Recording, Run, VitalsError
from dask_vitals.observe.run import ObservedRun
from dask_vitals.recording import folder

_PATIENCE_SECONDS = 2.0


@dataclass
class Findings:
    runs: list[tuple[Recording, list[Incident]]] = field(default_factory=list)
    alive: list[Run] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @property
    def incidents(self) -> list[Incident]:
        return sorted((incident for _, found in self.runs for incident in found), key=lambda i: i.started)

    @property
    def accounts(self) -> list[Account]:
        return accounts((found.run.id, found.run.cluster, job) for found, _ in self.runs for job in found.jobs)


def survey(path: Path, timeline: bool = False, jobs: bool = False) -> Findings:
    """One file, or every recording in a folder. A bad file becomes a problem and spoils no other."""
    findings = Findings()
    try:
        files = folder.recordings(path) if path.is_dir() else [path]
    except OSError as error:
        raise VitalsError(f"Cannot list {path}: {error.strerror}. Run as the scheduler's user.") from None
    for file in files:
        try:
            _read(file, timeline, jobs, findings)
        except VitalsError as error:
            findings.problems.append(error.problem)
        except (OSError, ValueError, ArithmeticError) as error:
            findings.problems.append(Problem(f"Cannot make sense of {file}: {error}.", "Copy it again, or delete it."))
    return findings


def _read(file: Path, timeline: bool, jobs: bool, findings: Findings) -> None:
    observed = ObservedRun(file, _PATIENCE_SECONDS, copies_are_final=True)
    try:
        incidents = observed.poll(timeline)
        recording = replace(observed.recording, jobs=observed.all_jobs()) if jobs else observed.recording
        findings.runs.append((recording, incidents))
        findings.problems += observed.reader.problems(observed.recording)
        if not observed.over:
            findings.alive.append(observed.run)
    finally:
        observed.reader.close()
