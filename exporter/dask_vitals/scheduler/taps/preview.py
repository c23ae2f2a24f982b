"""Reads a message's size, operation and client from its first bytes, before the rest has arrived."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass

HEAD_BYTES = 64 * 1024
_MOST_FRAMES = HEAD_BYTES // 8
_OP = re.compile(rb"\xa2op([\xa1-\xbf])")
_CLIENT = re.compile(rb"\xa6client(?:([\xa1-\xbf])|\xd9(.))", re.DOTALL)


@dataclass(frozen=True)
class Preview:
    nbytes: int = 0
    ops: tuple[str, ...] = ()
    client: str | None = None


def _string_after(match: re.Match[bytes], data: bytes) -> str | None:
    length = match[1][0] & 0x1F if match[1] else match[2][0]
    text = data[match.end() : match.end() + length]
    return text.decode(errors="replace") if len(text) == length else None


def preview(head: bytes) -> Preview:
    """A message is a frame count, the frames' lengths, then the frames; the first is msgpack."""
    frames = int.from_bytes(head[:8], "little")
    start = 8 * (frames + 1)
    if not 0 < frames < _MOST_FRAMES or len(head) < start:
        return Preview()
    lengths = struct.unpack_from(f"<{frames}Q", head, 8)
    envelope = head[start : start + lengths[0]]
    ops = dict.fromkeys(_string_after(match, envelope) for match in _OP.finditer(envelope, 0, 8192))
    client = _CLIENT.search(envelope)
    return Preview(
        nbytes=sum(lengths),
        ops=tuple(op for op in ops if op),
        client=_string_after(client, envelope) if client else None,
    )
