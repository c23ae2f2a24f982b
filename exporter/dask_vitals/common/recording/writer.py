"""Writes a recording. Every call may wait for the disk, so in a scheduler only the writer thread makes them."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from dask_vitals.common.host import files
from dask_vitals.common.recording import codec, folder, layout
from dask_vitals.common.recording.layout import Track
from dask_vitals.model import Run


def path_for(directory: Path, run: Run) -> Path:
    return directory / (re.sub(r"[^A-Za-z0-9_-]+", "_", f"{run.cluster}-{run.id}") + layout.SUFFIX)


class Writer:
    """Uses pwrite, not a map: a mapped file that someone truncates kills its writer with SIGBUS."""

    def __init__(self, directory: Path, run: Run, on_error: Callable[[Exception], None]) -> None:
        self.path = path_for(directory, run)
        self.errors = 0
        self._run = run
        self._on_error = on_error
        self._sequences: Counter[str] = Counter()
        self._fd: int | None = self._create()

    def _opening(self) -> bytes:
        """Everything before the rings, in full, so that a disk that fills later still takes the slots."""
        opening = bytearray(layout.OPEN.end)
        layout.PREAMBLE.pack_into(opening, 0, layout.MAGIC, layout.VERSION)
        for sequence in range(layout.RUN.cell_count):
            body = codec.encode(self._run, layout.RUN.cell_size - layout.CELL_HEAD.size)
            cell, at = layout.frame(sequence, body), layout.RUN.position(sequence)
            opening[at : at + len(cell)] = cell
        return bytes(opening)

    def _create(self) -> int:
        folder.prepare(self.path.parent)
        fd = files.open_file(self.path, os.O_RDWR | os.O_CREAT)
        try:
            # The kernel drops this lock at death, which tells a dead scheduler from a frozen one.
            with contextlib.suppress(OSError):
                files.try_lock(fd)
            self._run = replace(self._run, inode=os.fstat(fd).st_ino % 2**63)
            _write_all(fd, self._opening(), 0)
        except OSError:
            os.close(fd)
            self.path.unlink(missing_ok=True)
            raise
        return fd

    def write(self, track: Track, record: object) -> bool:
        """Return whether it was written. After a failure, the next record takes the same cell."""
        try:
            body = codec.encode(record, track.cell_size - layout.CELL_HEAD.size)
        except ValueError as error:
            self._failed(error)
            return False
        return self.put(track, self._sequences[track.name], body)

    def put(self, track: Track, sequence: int, body: bytes) -> bool:
        if self._fd is None or len(body) > track.cell_size - layout.CELL_HEAD.size:
            return False
        try:
            _write_all(self._fd, layout.frame(sequence, body), track.position(sequence))
        except OSError as error:
            self._failed(error)
            return False
        self._sequences[track.name] = sequence + 1
        return True

    def move(self, path: Path) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            self._fd, self.path = files.move_locked(fd, self.path, path), path

    def written(self) -> dict[str, int]:
        """How many records each track has had. Any thread may ask."""
        return dict.copy(self._sequences)

    def size(self) -> int:
        try:
            return 0 if self._fd is None else os.fstat(self._fd).st_size
        except OSError:
            return 0

    def mend(self) -> None:
        """Start the file again if someone deleted or truncated it."""
        if (fd := self._fd) is None:
            return
        try:
            if not self.path.exists():
                self._fd = self._create()
                os.close(fd)
            elif files.read_at(fd, len(layout.MAGIC), 0) != layout.MAGIC:
                _write_all(fd, self._opening(), 0)
        except Exception as error:
            self._failed(error)

    def _failed(self, error: Exception) -> None:
        self.errors += 1
        if self.errors == 1:
            self._on_error(error)

    def close(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            with contextlib.suppress(OSError):  # A network file system reports failed writes here.
                os.close(fd)


def _write_all(fd: int, data: bytes, offset: int) -> None:
    if files.write_at(fd, data, offset) != len(data):
        raise OSError(0, "No space left on device")
