"""Measures messages that the scheduler holds, in bounded time."""

from __future__ import annotations

import sys
from itertools import islice
from typing import Any

_SAMPLE = 8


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
