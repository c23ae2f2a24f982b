"""What watching costs a client: three clients in turn on one scheduler, and three idle ones side by side."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator
from statistics import median
from typing import Any

import dask_vitals
from benchmarks.common import Row, against_bare, cluster, cpu_seconds
from tests.harness.waiting import wait_for

IDLE = """
import sys, time, dask_vitals, distributed
client = distributed.Client(sys.argv[1])
if sys.argv[2] == "watched":
    dask_vitals.watch(client)
print("ready", flush=True)
time.sleep(600)
"""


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
        for kind in ("bare", "bare", "watched"):
            made.spawn("idle", "-c", IDLE, made.address, kind)
        wait_for(lambda: made.log("idle").count("ready") == 3)
        time.sleep(5)
        before = {process.pid: cpu_seconds(process.pid) for process in made.processes[-3:]}
        time.sleep(seconds := 30)
        bare, again, ours = ((cpu_seconds(pid) - then) / seconds for pid, then in before.items())
        yield Row(
            "An idle client", f"{ours - bare:+.2%} of a core", f"bare: {bare:.2%}", f"{again - bare:+.2%}", "0.3%"
        )

        times: dict[Any, list[tuple[float, float]]] = {made.client(f"client-{number}"): [] for number in range(3)}
        dask_vitals.watch(list(times)[-1])
        for _ in range(1500):
            for client in random.sample(list(times), 3):
                times[client].append(_microseconds(client))
        for part, name in enumerate(("submit()", "submit().result()")):
            figures = [median(pair[part] for pair in pairs) for pairs in times.values()]
            yield against_bare(f"A client's time in {name}", figures, "µs", "2%")
