"""How an array's chunks lie across those of the store that it is read from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from types import FrameType
from typing import Any

_XARRAYS_DEPTH = 10  # Frames between its choice of chunks and Dask's layer.


def times_read(chunks: Sequence[Sequence[int]], stored: Sequence[int]) -> int:
    """How many tasks read each stored chunk. A cut inside one makes another task read it."""
    times = 1.0
    for sizes, step in zip(chunks, stored, strict=True):
        *cuts, length = accumulate(sizes)
        times *= 1 + sum(cut % step > 0 for cut in cuts) / max(1, math.ceil(length / step))
    return int(times)


def stored_chunks(frame: FrameType) -> tuple[int, ...] | None:
    """``frame`` is that of ``graph_from_arraylike``. xarray wraps the store, and keeps its chunks elsewhere."""
    shape = frame.f_locals["shape"]
    found: Any = getattr(frame.f_locals["arr"], "chunks", None)
    for _ in range(_XARRAYS_DEPTH):
        frame = frame.f_back or frame
        if frame.f_code.co_name == "_maybe_chunk" and (variable := frame.f_locals.get("var")) is not None:
            found = tuple(map((variable.encoding.get("preferred_chunks") or {}).get, variable.dims))
    is_regular = type(found) is tuple and len(found) == len(shape) and all(type(n) is int and n for n in found)
    return found if is_regular else None
