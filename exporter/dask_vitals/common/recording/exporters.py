"""The exporters of one folder: their locks, where each listens, and the token of those that start by themselves."""

from __future__ import annotations

import contextlib
import os
import secrets
from dataclasses import dataclass
from pathlib import Path

from dask_vitals.common.host import files
from dask_vitals.common.recording import codec
from dask_vitals.model import Exposure, Run

LOCK, LOG, TOKEN = "exporter.lock", "exporter.log", "exporter.token"


@dataclass(frozen=True)
class ExporterNote:
    """What an exporter says of itself, beside its lock."""

    exposure: Exposure = Exposure()  # noqa: RUF009 (it is frozen)
    port: int = 0
    id: str = ""  # Empty if someone started it by hand.
    problem: str = ""  # Why it cannot deliver, for the scheduler's log.

    def may_serve(self, run: Run) -> bool:
        return run.exporter == self.id if self.id else run.exposure.allows(self.exposure)


def lock_path(directory: Path, name: str) -> Path:
    return directory / (f"exporter-{name}.lock" if name else LOCK)


def is_held(lock: Path) -> bool:
    try:
        fd = files.open_file(lock, os.O_RDWR)
    except OSError:
        return False
    try:
        return bool(files.is_locked(fd, shared=False))
    finally:
        os.close(fd)


def write_note(lock: Path, note: ExporterNote) -> None:
    files.write_private(lock.with_suffix(".json"), codec.to_json(note).encode())


def running(directory: Path) -> list[ExporterNote]:
    notes = []
    for lock in filter(is_held, sorted(directory.glob("exporter*.lock"))):
        with contextlib.suppress(OSError, ValueError):  # It is only starting.
            notes.append(codec.decode(lock.with_suffix(".json").read_bytes(), ExporterNote))
    return notes


def serving(directory: Path, run: Run) -> ExporterNote | None:
    """The one that does all that the run's settings ask for."""
    fitting = (note for note in running(directory) if note.may_serve(run))
    return next((note for note in fitting if run.exposure.outlets in ("", note.exposure.outlets)), None)


def token(directory: Path) -> str:
    """It stays the same when an exporter restarts, so that scrapes go on."""
    path = directory / TOKEN
    with (
        contextlib.suppress(FileExistsError),
        open(files.open_file(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "w") as new,
    ):
        new.write(secrets.token_urlsafe(24))
    return path.read_text().strip()
