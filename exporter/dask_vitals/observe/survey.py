"""Reads recordings once, for ``explain``."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from dask_vitals.model import Incident, Recording, VitalsError
from dask_vitals.observe.run import ObservedRun
from dask_vitals.recording import folder

_PATIENCE_SECONDS = 2.0


@dataclass
class Findings:
    recordings: list[Recording] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def recordings_at(path: Path) -> list[Path]:
    try:
        return folder.recordings(path) if path.is_dir() else [path]
    except OSError as error:
        raise VitalsError(f"Cannot list {path}: {error.strerror}. Run as the scheduler's user.") from None


def survey(path: Path, timeline: bool = False) -> Findings:
    """One file, or every recording in a folder. A bad file becomes a problem and spoils no other."""
    findings = Findings()
    for file in recordings_at(path):
        try:
            observed = ObservedRun(file, _PATIENCE_SECONDS)
        except VitalsError as error:
            findings.problems.append(str(error))
            continue
        try:
            findings.incidents += observed.poll(timeline)
            findings.recordings.append(observed.recording)
            findings.problems += observed.reader.problems(observed.recording)
        except OSError as error:
            findings.problems.append(f"Cannot read {file}: {error.strerror}. Copy it again.")
        finally:
            observed.reader.close()
    findings.incidents.sort(key=lambda incident: incident.started)
    return findings
