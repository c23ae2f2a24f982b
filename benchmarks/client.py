"""What watching costs a client: three clients in turn on one scheduler."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator
from statistics import median
from typing import Any

import dask_vitals
from benchmarks.common import Row, against_bare, cluster


def _microseconds(client: Any) -> tuple[float, float]:
    """Of the submit, and of it and its result."""
    started = time.perf_counter()
    future = client.submit(abs, 1, pure=False)
    submitted = time.perf_counter()
    future.result()
    return (submitted - started) * 1e6, (time.perf_counter() - started) * 1e6


def run() -> Iterator[Row]:
    with cluster(spawn_exporter="false") as made:
        made.start(workers=1)
        times: dict[Any, list[tuple[float, float]]] = {made.client(f"client-{number}"): [] for number in range(3)}
        dask_vitals.watch(list(times)[-1])
        for _ in range(1500):
            for client in random.sample(list(times), 3):
                times[client].append(_microseconds(client))
        for part, name in enumerate(("submit()", "submit().result()")):
            figures = [median(pair[part] for pair in pairs) for pairs in times.values()]
            yield against_bare(f"A client's time in {name}", figures, "µs", "3%")
