"""What watching costs a client. Two clients differ by more than that, so one client takes turns with itself.

One client makes 1,500 calls with its wrappers and 3,000 without, in shuffled order. The figure is the median.
"""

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
        client = made.start(workers=1).client()
        before = set(vars(client))
        dask_vitals.watch(client)
        wrappers = {name: found for name, found in vars(client).items() if name not in before and callable(found)}
        assert "_graph_to_futures" in wrappers
        times: dict[str, list[tuple[float, float]]] = {"bare": [], "bare again": [], "watched": []}
        for _ in range(1500):
            for turn in random.sample(list(times), 3):
                for name in wrappers:
                    vars(client).pop(name, None)
                vars(client).update(wrappers if turn == "watched" else {})
                times[turn].append(_microseconds(client))
        vars(client).update(wrappers)
        for part, name in enumerate(("submit()", "submit().result()")):
            figures = [median(pair[part] for pair in pairs) for pairs in times.values()]
            yield against_bare(f"A client's time in {name}", figures, "µs", "3%")
