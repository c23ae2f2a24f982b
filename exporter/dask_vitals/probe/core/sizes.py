"""Measures messages that the scheduler holds, in bounded time."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Iterable
from itertools import islice
from typing import Any

_SAMPLE = 8
_LEAST_BUFFER, _SLICES, _READ_BYTES = 64 * 1024, 32, 256 * 1024


def frame_bytes(frames: Any) -> int:
    total = 0
    for frame in frames:
        total += getattr(frame, "nbytes", None) or len(frame)
    return total


def serialized_bytes(value: Any) -> int:
    """The size of a value that came over the network; 0 for one that was passed by reference."""
    frames = getattr(value, "frames", None)
    return frame_bytes(frames) if isinstance(frames, list | tuple) else 0


def estimate(value: Any, depth: int = 3) -> int:
    """The memory behind a decoded message, going by a few items of each container."""
    kind = type(value)
    if kind in (str, bytes, bytearray, int, float):
        return sys.getsizeof(value)
    if kind is memoryview:
        return int(value.nbytes)
    if kind in (dict, list, tuple, set):
        items = list(islice(value.values() if kind is dict else value, _SAMPLE if depth else 0))
        sampled = sum(estimate(item, depth - 1) for item in items)
        return sys.getsizeof(value) + sampled * len(value) // max(1, len(items))
    return serialized_bytes(value) if kind.__name__ in ("Serialized", "Pickled") else 64


def fingerprints(frames: Iterable[Any]) -> dict[int, int]:
    """The sizes of a message's largest buffers, by a checksum of slices from all over each."""
    views = sorted((memoryview(frame) for frame in islice(frames, 200)), key=lambda view: -view.nbytes)
    large, found = (
        [view.cast("B") for view in views[:_SAMPLE] if view.nbytes >= _LEAST_BUFFER and view.c_contiguous],
        {},
    )
    for view in large:
        checksum, length = len(view), _READ_BYTES // _SLICES // len(large)
        for start in range(0, len(view), len(view) // _SLICES):
            checksum = zlib.crc32(view[start : start + length], checksum & 0xFFFFFFFF)
        found[checksum] = len(view)
    return found
