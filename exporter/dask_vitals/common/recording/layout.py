"""Where things are in a recording, and how one cell is framed."""

from __future__ import annotations

import struct
import zlib
from dataclasses import dataclass

from dask_vitals.model import KiB

SUFFIX = ".vitals"
MAGIC = b"DASKVITALS\r\n"
VERSION = 1
PREAMBLE = struct.Struct("<12sI")  # magic, version
CELL_HEAD = struct.Struct("<IIQ")  # CRC-32 of all that follows it, body length, sequence number


@dataclass(frozen=True)
class Track:
    """A ring of equal cells. Record n goes to cell n mod count, so a torn write spoils only itself."""

    name: str
    offset: int
    cell_size: int
    cell_count: int

    @property
    def end(self) -> int:
        return self.offset + self.cell_size * self.cell_count

    def position(self, sequence: int) -> int:
        return self.offset + self.cell_size * (sequence % self.cell_count)


RUN = Track("run", 4 * KiB, 4 * KiB, 2)
COLLECTION = Track("collection", RUN.end, 2 * KiB, 2)
LIVE_STATE = Track("live state", COLLECTION.end, 8 * KiB, 3)  # Two threads write it, so one spare cell.
STATUS = Track("status", LIVE_STATE.end, 16 * KiB, 2)
OPEN = Track("open episodes", STATUS.end, 32 * KiB, 2)
EPISODES = Track("episodes", OPEN.end, 4 * KiB, 2048)
TIMELINE = Track("timeline", EPISODES.end, 160, 49152)
OPEN_JOBS = Track("open jobs", TIMELINE.end, 32 * KiB, 2)
BRIEF_JOBS = Track("brief jobs", OPEN_JOBS.end, 2 * KiB, 256)  # Apart, so that they never push a long one out.
JOBS = Track("jobs", BRIEF_JOBS.end, 2 * KiB, 896)


def frame(sequence: int, body: bytes) -> bytes:
    checked = CELL_HEAD.pack(0, len(body), sequence)[4:] + body
    return zlib.crc32(checked).to_bytes(4, "little") + checked


def unframe(cell: bytes) -> tuple[int, bytes] | None:
    """The sequence number and body of a whole cell; None for an empty, torn or damaged one."""
    if len(cell) < CELL_HEAD.size:
        return None
    checksum, length, sequence = CELL_HEAD.unpack_from(cell)
    end = CELL_HEAD.size + length
    if not length or end > len(cell) or zlib.crc32(cell[4:end]) != checksum:
        return None
    return sequence, cell[CELL_HEAD.size : end]
