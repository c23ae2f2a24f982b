"""Recognises data that was sent before, from a few small windows of a message. Nothing of it is recorded."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from itertools import islice
from typing import Any

_MOST_FRAMES, _MOST_BUFFERS, _WINDOWS = 200, 8, 16
_WINDOW, _HASHED = 16 * 1024, 512
_SEPARATORS = (b"B", b"e", b"1", b"\x01", b"\x02")


def fingerprints(frames: Iterable[Any]) -> dict[int, int]:
    """The bytes that each fingerprint stands for."""
    views = sorted((memoryview(frame) for frame in islice(frames, _MOST_FRAMES)), key=lambda view: -view.nbytes)
    large = [view.cast("B") for view in views[:_MOST_BUFFERS] if view.nbytes >= 4 * _WINDOW and view.c_contiguous]
    found = {}
    for view in large:
        windows = min(_WINDOWS // len(large), len(view) // (2 * _WINDOW))
        for number in range(windows):
            start = (2 * number + 1) * len(view) // (2 * windows) - _WINDOW // 2
            if (fingerprint := _of_window(bytes(view[start : start + _WINDOW]))) is not None:
                found[fingerprint] = len(view) // windows
    return found


def _of_window(window: bytes) -> int | None:
    """Data inside a pickle moves with what comes before it, so the contents choose which part is hashed."""
    for separator in _SEPARATORS:
        if len(pieces := window[:-_HASHED].split(separator)) > 4:
            start = window.index(separator + max(pieces[1:-1]) + separator)
            # Different data can share a stretch of one value.
            return zlib.crc32(part) if len(set(part := window[start : start + _HASHED])) > 8 else None
    return None
