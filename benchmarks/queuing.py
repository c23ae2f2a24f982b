"""The starvation remedy and its cost: the most that workers hold, with queuing off and on."""

from __future__ import annotations

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask.array as da

from benchmarks.common import MB, Row, cluster
from tests import workloads


def two_arrays(client: Any, scale: float) -> None:
    """An ordinary graph, which queuing is there to protect."""
    left, right = (da.random.default_rng(seed).random(100_000_000, chunks=500_000) for seed in (0, 1))
    (left[1:] * right[:-1]).mean().compute()


def _peak(saturation: str, workload: Any) -> float:
    with (
        cluster(env={"DASK_DISTRIBUTED__SCHEDULER__WORKER_SATURATION": saturation}) as made,
        ThreadPoolExecutor(1) as pool,
    ):
        client, peak = made.start().client(set_as_default=True), 0
        running = pool.submit(workload, client, 1.0)
        while not running.done():
            peak = max(
                peak,
                client.run_on_scheduler(lambda dask_scheduler: sum(w.nbytes for w in dask_scheduler.workers.values())),
            )
            time.sleep(0.05)
        running.result()
        return float(peak / MB)


def run() -> Iterator[Row]:
    for workload in (workloads.restricted_starvation, workloads.shuffle_starvation, two_arrays):
        off, on = _peak("inf", workload), _peak("1.1", workload)
        yield Row(f"Held by workers, {workload.__name__}", f"queuing off: {off:.0f} MB", f"on: {on:.0f} MB")
