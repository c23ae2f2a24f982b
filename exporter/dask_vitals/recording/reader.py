"""Reads a recording, whole or as it grows, and keeps whatever is intact."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, TypeVar

from dask_vitals.model import (
    Collection,
    Episode,
    Moment,
    OpenEpisodes,
    Pulse,
    Recording,
    Run,
    Status,
    VitalsError,
)
from dask_vitals.recording import codec, files, layout
from dask_vitals.recording.layout import Track

Record = TypeVar("Record")


class UnreadableRecording(VitalsError):
    pass


class Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._damaged: set[str] = set()
        self._slots: dict[str, tuple[list[bytes], Any]] = {}
        self._next_episode = 0
        self._ended: int | None = None
        self._over: set[int] = set()
        try:
            self._fd = files.open_file(path)
        except OSError as error:
            raise UnreadableRecording(
                f"Cannot open {path}: {error.strerror}. Check the path, and run as the scheduler's user."
            ) from None
        try:
            self.run = self._read_run()
        except BaseException:
            self.close()
            raise

    def _read_run(self) -> Run:
        preamble = files.read_at(self._fd, layout.PREAMBLE.size, 0)
        if not layout.MAGIC.startswith(preamble[: len(layout.MAGIC)]):
            raise UnreadableRecording(f"{self.path} is not a dask-vitals recording. Move it elsewhere.")
        if len(preamble) == layout.PREAMBLE.size:
            version = layout.PREAMBLE.unpack(preamble)[1]
            if version > layout.VERSION:
                raise UnreadableRecording(
                    f"{self.path} has format {version}, newer than this dask-vitals reads "
                    f"({layout.VERSION}). Upgrade dask-vitals."
                )
        if (run := self._latest(layout.RUN, Run)) is None:
            raise UnreadableRecording(
                f"{self.path} is truncated or damaged at its start, so nothing can be read. "
                "Copy it again, or delete it."
            )
        return run

    def close(self) -> None:
        os.close(self._fd)

    def is_locked(self) -> bool | None:
        return files.is_locked(self._fd)

    def was_replaced(self) -> bool:
        try:
            return not os.path.samestat(os.fstat(self._fd), self.path.stat())
        except OSError:
            return True

    def read(self, timeline: bool = False) -> Recording:
        """The present state, with the open episodes and those that ended since the last call."""
        status = self._latest(layout.STATUS, Status)
        # An ending episode enters the ring before the slot says so, so this order cannot miss it.
        slot = self._latest(layout.OPEN, OpenEpisodes) or OpenEpisodes()
        ended = self._new_episodes() if slot.ended != self._ended else []
        self._ended = slot.ended
        self._over = {episode.id for episode in ended} or self._over
        still_open = [episode for episode in slot.episodes if episode.id not in self._over]
        return Recording(
            run=self.run,
            status=status,
            moment=self._latest(layout.MOMENT, Moment),
            collection=self._latest(layout.COLLECTION, Collection),
            episodes=(*ended, *still_open),
            pulses=tuple(pulse for _, pulse in self._scan(layout.PULSES, Pulse)) if timeline else (),
        )

    def problems(self, recording: Recording) -> list[str]:
        problems = []
        size = os.fstat(self._fd).st_size
        written = recording.status.values.get("recording_bytes", 0) if recording.status else 0
        if size < max(layout.OPEN.end, written):
            problems.append(f"{self.path} is truncated; showing what is left. Copy it again if you can.")
        if self._damaged:
            parts = ", ".join(sorted(self._damaged))
            problems.append(f"{self.path} has damaged records ({parts}); showing the rest.")
        return problems

    def _decode(self, track: Track, index: int, cell: bytes, kind: type[Record]) -> tuple[int, Record] | None:
        found = layout.unframe(cell)
        if found is None or found[0] % track.cell_count != index:
            return None
        try:
            return found[0], codec.decode(found[1], kind)
        except ValueError:
            return None

    def _latest(self, track: Track, kind: type[Record]) -> Record | None:
        indices = range(track.cell_count)
        heads = [files.read_at(self._fd, layout.CELL_HEAD.size, track.position(i)) for i in indices]
        known_heads, known = self._slots.get(track.name, ([], None))
        record: Record | None = known
        if heads == known_heads:
            return record
        written = [i for i in indices if len(heads[i]) == layout.CELL_HEAD.size and any(heads[i])]
        written.sort(key=lambda i: layout.CELL_HEAD.unpack(heads[i])[2], reverse=True)
        for index in written:
            cell = files.read_at(self._fd, track.cell_size, track.position(index))
            if found := self._decode(track, index, cell, kind):
                record = found[1]
                # If the newest cell was caught mid-write, look again next time.
                self._slots[track.name] = (heads if index == written[0] else [], record)
                return record
        if written:
            self._damaged.add(track.name)
        return record

    def _scan(self, track: Track, kind: type[Record], since: int = 0) -> list[tuple[int, Record]]:
        """The records numbered ``since`` or later, in order."""
        records = []
        for index in range(track.cell_count):
            head = files.read_at(self._fd, layout.CELL_HEAD.size, track.position(index))
            if len(head) < layout.CELL_HEAD.size:
                break
            if any(head) and layout.CELL_HEAD.unpack(head)[2] >= since:
                cell = files.read_at(self._fd, track.cell_size, track.position(index))
                if found := self._decode(track, index, cell, kind):
                    records.append(found)
                else:
                    self._damaged.add(track.name)
        return sorted(records, key=lambda found: found[0])

    def _new_episodes(self) -> list[Episode]:
        fresh = self._scan(layout.EPISODES, Episode, self._next_episode)
        if fresh:
            self._next_episode = fresh[-1][0] + 1
        return [episode for _, episode in fresh]
