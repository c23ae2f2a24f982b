"""The demo's workloads. They need nothing beyond Dask itself."""

from __future__ import annotations

import gc
import os
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dask_vitals.model import Kind, MiB

_PIECES, _PIECE_BYTES = 16, 20 * MiB


def embed_data(client: Any) -> None:
    pieces = [os.urandom(_PIECE_BYTES) for _ in range(_PIECES)]
    client.gather(client.map(zlib.crc32, pieces, pure=False))


def fetch_results(client: Any) -> None:
    client.gather(client.map(os.urandom, [_PIECE_BYTES] * _PIECES, pure=False))


def _collect_for(seconds: float) -> None:
    deadline = time.thread_time() + seconds  # By the wall clock, a busy machine would rightly get the blame.
    while time.thread_time() < deadline:
        gc.collect()


def collect_garbage(client: Any) -> None:
    client.run_on_scheduler(_collect_for, 4.0)


@dataclass(frozen=True)
class Mishap:
    story: str
    client: str
    provoke: Callable[[Any], None]
    kind: Kind
    words: str = ""  # In the headline. A busy machine can add incidents of its own.


MISHAPS = (
    Mishap(
        "A notebook passes 320 MiB of random bytes to its tasks.",
        "notebook",
        embed_data,
        Kind.MEMORY_SPIKE,
        "task graph",
    ),
    Mishap(
        "A report fetches 320 MiB of random bytes.",
        "nightly-report",
        fetch_results,
        Kind.MEMORY_SPIKE,
        "result download",
    ),
    Mishap(
        "The scheduler is made to run full collections for 4 s.",
        "admin",
        collect_garbage,
        Kind.STALL,
        "garbage collection",
    ),
)
