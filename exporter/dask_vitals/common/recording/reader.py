"""Reads a recording, whole or as it grows, and keeps whatever is intact."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from dask_vitals.common.host import files
from dask_vitals.common.recording import codec, layout
from dask_vitals.common.recording.layout import Track
from dask_vitals.model import (
    Collection,
    Episode,
    Job,
    LiveState,
    MiB,
    OpenEpisodes,
    OpenJobs,
    Problem,
    Recording,
    Run,
    Status,
    TimelinePoint,
    VitalsError,
)

Record = TypeVar("Record")

_COPY_AGAIN = "Copy it again if you can."
_BLOCK_BYTES = 64 * 1024
_EMPTY_HEAD = bytes(layout.CELL_HEAD.size)
MOST_INFLATED_BYTES = 16 * MiB  # Of the compressed records in one track.


class UnreadableRecording(VitalsError):
    pass


class Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._damaged: set[str] = set()
        self._slots: dict[str, tuple[list[bytes], Any]] = {}
        self._next_episode = 0
        self._ended: tuple[int, int] | None = None
        self._over: set[int] = set()
        self._missing = 0
        self._open_jobs: OpenJobs | None = None
        self._next_jobs = dict.fromkeys((layout.BRIEF_JOBS, layout.JOBS), 0)
        try:
            self._fd = files.open_file(path)
        except OSError as error:
            raise UnreadableRecording(
                Problem(f"Cannot open {path}: {error.strerror}.", "Check the path, and run as the scheduler's user.")
            ) from None
        try:
            self._opened = os.fstat(self._fd)
            self.run = self._read_run()
        except BaseException:
            self.close()
            raise

    def _read_run(self) -> Run:
        preamble = files.read_at(self._fd, layout.PREAMBLE.size, 0)
        if not layout.MAGIC.startswith(preamble[: len(layout.MAGIC)]):
            raise UnreadableRecording(Problem(f"{self.path} is not a dask-vitals recording.", "Move it elsewhere."))
        if len(preamble) == layout.PREAMBLE.size:
            version = layout.PREAMBLE.unpack(preamble)[1]
            if version > layout.VERSION:
                raise UnreadableRecording(
                    Problem(
                        f"{self.path} has format {version}, newer than this dask-vitals reads ({layout.VERSION}).",
                        "Upgrade dask-vitals.",
                    )
                )
        if (run := self._latest(layout.RUN, Run)) is None:
            raise UnreadableRecording(
                Problem(
                    f"{self.path} is truncated or damaged at its start, so nothing can be read.",
                    "Copy it again, or delete it.",
                )
            )
        return run

    def close(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)

    def is_locked(self) -> bool | None:
        return files.is_locked(self._fd)

    def is_a_copy(self) -> bool:
        return self._opened.st_ino % 2**63 != self.run.inode

    def was_replaced(self) -> bool:
        try:
            return not os.path.samestat(self._opened, self.path.stat())
        except OSError:
            return True

    def read(self, timeline: bool = False) -> Recording:
        """The present state, with the open episodes and those that ended since the last call."""
        status = self._latest(layout.STATUS, Status)
        # An ending episode enters the ring before the slot says so, so this order cannot miss it.
        slot = self._latest(layout.OPEN, OpenEpisodes) or OpenEpisodes()
        ended = self._new_episodes() if (slot.ended, len(slot.episodes)) != self._ended else []
        self._ended = slot.ended, len(slot.episodes)
        # Those that a full disk did not take stay in the slot, for as long as there is room.
        waiting = sum(not episode.ongoing for episode in slot.episodes)
        self._missing = slot.ended - waiting - self._next_episode
        self._over = {episode.id for episode in ended} or self._over
        still_open = [episode for episode in slot.episodes if episode.id not in self._over]
        return Recording(
            run=self.run,
            status=status,
            live_state=self._latest(layout.LIVE_STATE, LiveState),
            collection=self._latest(layout.COLLECTION, Collection),
            episodes=(*ended, *still_open),
            timeline=self.read_timeline() if timeline else (),
        )

    def read_timeline(self) -> tuple[TimelinePoint, ...]:
        try:
            return tuple(codec.decode_all([text for _, text in self._texts(layout.TIMELINE, 0)], TimelinePoint))
        except ValueError:  # One is damaged, or they are from an older probe.
            return tuple(self._scan(layout.TIMELINE, TimelinePoint)[0])

    def read_jobs(self) -> tuple[list[Job], tuple[Job, ...]]:
        """The jobs that have ended since the last call, and the open ones. Older recordings have neither."""
        before, slot = self._open_jobs, self._latest(layout.OPEN_JOBS, OpenJobs) or OpenJobs()
        self._open_jobs, ended = slot, []
        if before is None or before.filed != slot.filed:
            for track, since in self._next_jobs.items():
                fresh, self._next_jobs[track] = self._scan(track, Job, since)
                ended += fresh
        return ended, slot.jobs

    def problems(self, recording: Recording) -> list[Problem]:
        problems = []
        size = os.fstat(self._fd).st_size
        written = recording.status.values.get("recording_bytes", 0) if recording.status else 0
        if size < max(layout.OPEN.end, written):
            problems.append(Problem(f"{self.path} is truncated; showing what is left.", _COPY_AGAIN))
        if recording.status and recording.status.values.get("recording_errors_total"):
            lost = f"{self._missing:,} of its incidents and " if self._missing > 0 else ""
            problems.append(
                Problem(
                    f"{self.path} could not always be written, so {lost}parts of its timeline are missing.",
                    "Free some space on that disk, or set vitals.directory to another folder.",
                )
            )
        elif self._missing > 0 and not problems:
            problems.append(Problem(f"{self.path} lacks {self._missing:,} of its incidents.", _COPY_AGAIN))
        if self._damaged:
            parts = ", ".join(sorted(self._damaged))
            problems.append(Problem(f"{self.path} has damaged records ({parts}); showing the rest.", _COPY_AGAIN))
        return problems

    def _cell(self, track: Track, index: int) -> tuple[int, bytes] | None:
        """The number and body of a cell that is whole and in its place."""
        found = layout.unframe(files.read_at(self._fd, track.cell_size, track.position(index)))
        return found if found is not None and found[0] % track.cell_count == index else None

    def _latest(self, track: Track, kind: type[Record]) -> Record | None:
        indices, fd, size = range(track.cell_count), self._fd, layout.CELL_HEAD.size
        heads = [files.read_at(fd, size, at) for at in range(track.offset, track.end, track.cell_size)]
        known_heads, known = self._slots.get(track.name, ([], None))
        record: Record | None = known
        if heads == known_heads:
            return record
        written = [i for i in indices if len(heads[i]) == layout.CELL_HEAD.size and any(heads[i])]
        written.sort(key=lambda i: layout.CELL_HEAD.unpack(heads[i])[2], reverse=True)
        for index in written:
            with contextlib.suppress(ValueError):
                record = codec.decode(found[1] if (found := self._cell(track, index)) else b"", kind)
                # If the newest cell was caught mid-write, look again next time.
                self._slots[track.name] = (heads if index == written[0] else [], record)
                return record
        if written:
            self._damaged.add(track.name)
        return record

    def _written(self, track: Track) -> Iterator[tuple[int, bytes]]:
        """The cells that are not empty. Most of a track is a hole in the file, which is passed over unread."""
        index, per_block = 0, _BLOCK_BYTES // track.cell_size
        while index < track.cell_count:
            if (data_at := files.next_data(self._fd, track.position(index))) is None or data_at >= track.end:
                return
            index = (data_at - track.offset) // track.cell_size
            wanted = min(per_block, track.cell_count - index)
            block = files.read_at(self._fd, wanted * track.cell_size, track.position(index))
            for at in range(0, len(block) - layout.CELL_HEAD.size + 1, track.cell_size):
                if block[at : at + layout.CELL_HEAD.size] != _EMPTY_HEAD:
                    yield index + at // track.cell_size, block[at : at + track.cell_size]
            if len(block) < wanted * track.cell_size:
                return
            index += wanted

    def _texts(self, track: Track, since: int) -> list[tuple[int, bytes]]:
        """The JSON of the cells numbered ``since`` or later, in order."""
        texts, inflated = [], 0
        for index, cell in self._written(track):
            if since and layout.CELL_HEAD.unpack_from(cell)[2] < since:
                continue
            if (found := layout.unframe(cell)) is None or found[0] % track.cell_count != index:
                self._damaged.add(track.name)
                continue
            if found[1].startswith(b"{"):
                texts.append(found)
                continue
            texts.append((found[0], text := codec.inflate(found[1])))
            inflated += len(text)
            if inflated > MOST_INFLATED_BYTES:
                raise UnreadableRecording(
                    Problem(
                        f"{self.path} is refused, since its records inflate to more than the limit of "
                        f"{MOST_INFLATED_BYTES // MiB} MiB.",
                        "Move it elsewhere.",
                    )
                )
        return sorted(texts)

    def _scan(self, track: Track, kind: type[Record], since: int = 0) -> tuple[list[Record], int]:
        """The records numbered ``since`` or later, and the number that comes next."""
        records, texts = [], self._texts(track, since)
        for _, text in texts:
            try:
                records.append(codec.decode(text if text.startswith(b"{") else b"", kind))
            except codec.UnknownRecord:
                continue
            except ValueError:
                self._damaged.add(track.name)
        return records, texts[-1][0] + 1 if texts else since

    def _new_episodes(self) -> list[Episode]:
        fresh, self._next_episode = self._scan(layout.EPISODES, Episode, self._next_episode)
        return fresh
