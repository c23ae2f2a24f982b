"""The demo's workloads. They need nothing beyond Dask itself."""

from __future__ import annotations

import gc
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask

from dask_vitals.model import Kind, MiB

_PIECES, _PIECE_BYTES = 16, 20 * MiB


def embed_data(client: Any) -> None:
    pieces = [os.urandom(_PIECE_BYTES) for _ in range(_PIECES)]
    client.compute(dask.delayed(sum)([dask.delayed(len)(piece) for piece in pieces])).result()


def fetch_results(client: Any) -> None:
    client.gather(client.map(os.urandom, [_PIECE_BYTES] * _PIECES, key="read_parquet", pure=False))


def _collect_for(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        gc.collect()


def collect_garbage(client: Any) -> None:
    client.run_on_scheduler(_collect_for, 4.0)


@dataclass(frozen=True)
class Mishap:
    story: str
    client: str
    provoke: Callable[[Any], None]
    kind: Kind


MISHAPS = (
    Mishap("A notebook passes 320 MiB of local data into a graph.", "notebook", embed_data, Kind.MEMORY_SPIKE),
    Mishap("A report fetches 320 MiB of results.", "nightly-report", fetch_results, Kind.MEMORY_SPIKE),
    Mishap("The scheduler is made to run full collections for 4 s.", "admin", collect_garbage, Kind.STALL),
)
