"""The folder of recordings: keeping it private, listing it, and expiring old runs."""

from __future__ import annotations

import contextlib
import os
import stat
import time
from pathlib import Path

from dask_vitals.common.host import files, owner
from dask_vitals.common.recording import codec, layout
from dask_vitals.model import DeathRecord, VitalsError

RUNNING = ".running"
_DEATH_RECORD_SUFFIX = ".witness"
_TOO_FRESH_TO_EXPIRE = 600
_FIX = "Set vitals.directory (DASK_VITALS__DIRECTORY) to a folder of your own."


def prepare(directory: Path) -> None:
    """Create the folder if need be, and refuse one in which someone else could plant or read files."""
    try:
        if not directory.is_symlink():
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        facts = directory.lstat()
    except OSError as error:
        raise VitalsError(f"Cannot create the folder {directory}: {error.strerror}. {_FIX}") from None
    if stat.S_ISLNK(facts.st_mode):
        raise VitalsError(f"The folder {directory} is a link, which could lead anywhere. {_FIX}")
    if owner.user_id() not in (None, facts.st_uid):
        raise VitalsError(f"The folder {directory} belongs to another user (uid {facts.st_uid}). {_FIX}")
    if files.others_can_write(facts):
        raise VitalsError(
            f"Other users can write to the folder {directory}, and so plant files in it. Run `chmod go-w` on it, "
            "or set vitals.directory (DASK_VITALS__DIRECTORY) to a folder of your own."
        )
    if not os.access(directory, os.W_OK | os.X_OK):
        raise VitalsError(f"The folder {directory} is not writable. {_FIX}")


def recordings(directory: Path) -> list[Path]:
    try:
        with os.scandir(directory) as entries:
            names = [e.name for e in entries if e.name.endswith(layout.SUFFIX) and e.is_file(follow_symlinks=False)]
        return [directory / name for name in sorted(names)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def is_held(recording: Path) -> bool:
    """Whether its scheduler's lock can be seen from here."""
    with contextlib.suppress(OSError), open(files.open_file(recording), "rb") as file:
        # Asking takes the lock for an instant, which must not happen before the writer has it.
        return bool(file.read(1) and files.is_locked(file.fileno()))
    return False


def running_path(recording: Path) -> Path:
    """Marks a copy that was made while its scheduler ran."""
    return recording.with_suffix(RUNNING)


def was_copied_while_running(recording: Path) -> bool:
    return recording.stem.endswith(RUNNING) or running_path(recording).exists()


def cut_off_path(recording: Path) -> Path:
    """Marks a copy whose scheduler is out of reach. Its time is when contact was lost."""
    return recording.with_suffix(".cut-off")


def waiting_path(recording: Path) -> Path:
    """A scheduler that is about to exit makes this file, and the exporter deletes it once that is told."""
    return recording.with_suffix(".waiting")


def death_record_path(recording: Path, directory: Path | None = None) -> Path:
    return (directory or recording.parent) / (recording.stem + _DEATH_RECORD_SUFFIX)


def read_death_record(path: Path) -> DeathRecord | None:
    try:
        with open(files.open_file(path), "rb") as file:
            return codec.decode(file.read(4096), DeathRecord)
    except (OSError, ValueError):
        return None


def write_death_record(path: Path, death_record: DeathRecord) -> None:
    with open(files.open_file(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), "wb") as file:
        file.write(codec.encode(death_record))


def expire(directory: Path, keep_runs: int, keep_age: float) -> None:
    """Delete ended runs past the count or the age. Files that we did not write are left alone."""
    ended = []
    for path in recordings(directory):
        with contextlib.suppress(OSError), open(files.open_file(path), "rb") as file:
            if file.read(len(layout.MAGIC)) == layout.MAGIC and not files.is_locked(file.fileno()):
                ended.append((time.time() - path.stat().st_mtime, path))
    for rank, (age, path) in enumerate(sorted(ended)):
        if age > keep_age or (rank >= keep_runs and age > _TOO_FRESH_TO_EXPIRE):
            with contextlib.suppress(OSError):
                path.unlink()
                death_record_path(path).unlink(missing_ok=True)
                cut_off_path(path).unlink(missing_ok=True)
