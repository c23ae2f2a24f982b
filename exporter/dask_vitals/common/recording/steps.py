"""Copies a recording that is being written, a few cells at a time."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from time import time

from dask_vitals.common.host import files
from dask_vitals.common.recording import folder, layout
from dask_vitals.common.recording.reader import Reader
from dask_vitals.common.recording.writer import Writer, path_for
from dask_vitals.model import DeathRecord, KiB, Run, VitalsError

logger = logging.getLogger(__name__)

Cell = tuple[str, int, bytes]  # track, sequence number, body
_MOST_BYTES, _MOST_CELLS = 128 * KiB, 500
_SLOTS = (layout.OPEN, layout.OPEN_JOBS, layout.COLLECTION, layout.STATUS, layout.LIVE_STATE)
# A slot counts what the rings hold, so it comes after them. The timeline can wait.
_TRACKS = {track.name: track for track in (layout.EPISODES, layout.JOBS, layout.BRIEF_JOBS, *_SLOTS, layout.TIMELINE)}


def after(path: Path, written: Mapping[str, int], cursor: Mapping[str, int]) -> tuple[list[Cell], bool]:
    """The next cells, and whether more are waiting. Both maps count the records of each track."""
    cells, nbytes = list[Cell](), 0
    with open(files.open_file(path), "rb") as file:
        for name, track in _TRACKS.items():
            end = written.get(name, 0)
            for sequence in range(max(cursor.get(name, 0), end - (1 if track in _SLOTS else track.cell_count), 0), end):
                if nbytes > _MOST_BYTES or len(cells) >= _MOST_CELLS:
                    return cells, True
                found = layout.unframe(files.read_at(file.fileno(), track.cell_size, track.position(sequence)))
                if found is not None and found[0] == sequence:
                    cells.append((name, *found))
                    nbytes += len(found[1])
    return cells, False


def is_an_original(path: Path) -> bool:
    try:
        with closing(Reader(path)) as reader:
            return not reader.run.mirrored
    except VitalsError:
        return False


def is_wanted(directory: Path, run: Run) -> bool:
    """Not if the recording itself is there, or someone else keeps a copy up to date."""
    return not (is_an_original(path := path_for(directory, run)) or folder.is_held(path))


class Mirror:
    """The copy. Its lock says that it is being kept up to date."""

    def __init__(self, directory: Path, run: Run) -> None:
        self.cursor: dict[str, int] = {}
        self.path = path_for(directory, run)
        folder.prepare(directory)
        # Until it has caught up, an exporter would take old incidents for news.
        unseen = directory / f".incoming-{os.getpid()}-{id(self)}"
        here = replace(run, mirrored=True, boot_id="", pid_namespace="", cgroup=None)
        self._writer = Writer(
            unseen, here, lambda error: logger.warning("dask-vitals: the copy lacks records. %s", error)
        )

    def add(self, cells: Iterable[Cell], is_current: bool) -> None:
        for name, sequence, body in cells:
            if (track := _TRACKS.get(name)) and self._writer.put(track, sequence, body):
                self.cursor[name] = sequence + 1
        if is_current and (unseen := self._writer.path) != self.path and not is_an_original(self.path):
            note_contact(self.path)
            self._writer.move(self.path)
            unseen.parent.rmdir()

    def write(self, track: layout.Track, record: object) -> None:
        self._writer.write(track, record)

    def close(self) -> None:
        self._writer.close()
        if (unseen := self._writer.path) != self.path:
            unseen.unlink()
            unseen.parent.rmdir()


def _is_a_copy(path: Path) -> bool:
    return path.exists() and not is_an_original(path)


def note_cut_off(copy: Path) -> None:
    if _is_a_copy(copy) and not (marker := folder.cut_off_path(copy)).exists():
        marker.touch(0o600)
        os.utime(marker, (time(), time()))  # By our clock, and not a file server's.
        copy.touch()  # So that an exporter that has put it aside looks again.


def note_contact(copy: Path) -> None:
    """Its scheduler answers again, or is known to have shut down."""
    folder.cut_off_path(copy).unlink(missing_ok=True)


def note_death(copy: Path) -> None:
    if _is_a_copy(copy):
        with closing(Reader(copy)) as reader:
            last = reader.read()
        death_record = DeathRecord(
            time(), rss=last.live_state.rss if last.live_state else 0, last_heard=last.last_heard
        )
        folder.write_death_record(folder.death_record_path(copy), death_record)
        note_contact(copy)
        copy.touch()
