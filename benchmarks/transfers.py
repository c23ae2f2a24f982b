"""Time and peak memory of 400 MB passing through three schedulers in turn: bare, bare and probed.

Times are the median of 60 rounds, in which two bare schedulers differed by 1%, 2% and 4%. Peaks are the kernel's own.
"""

from __future__ import annotations

import ctypes
import random
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import BARE, MB, PROBED, Row, against_bare, cluster
from tests.harness.cluster import forget_peak
from tests.harness.waiting import wait, wait_for

ROUNDS = 60
# For timing, freed memory is kept, which takes page faults out of the noise.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": 0, "MALLOC_TRIM_THRESHOLD_": 2**34}
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
DATA = np.ones(400 * MB, "u1")


def _once(kind: str, made: Any) -> tuple[float, int]:
    client, process = made.clients[0], Path(f"/proc/{made.scheduler.pid}")
    result = client.submit(np.ones, DATA.size if kind == "gather" else 1, "u1", pure=False)
    wait(result)
    forget_peak(made.scheduler.pid)
    started = time.perf_counter()
    if kind == "graph":
        client.submit(len, DATA, key=f"graph-{random.random()}").result()
    elif kind == "gather":
        result.result()
    else:
        client.scatter(DATA, direct=False, hash=False)
    seconds = time.perf_counter() - started
    peak = int((process / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    del result
    wait_for(lambda: not client.who_has())
    return seconds, peak


def _compare(column: int, rounds: int, env: dict[str, int]) -> Iterator[tuple[str, list[float]]]:
    """The medians of one of ``_once``'s results."""
    with ExitStack() as stack:
        clusters = [
            stack.enter_context(cluster(env=env, spawn_exporter="false")).start(1, preload)
            for preload in (BARE, BARE, PROBED)
        ]
        for made in clusters:
            made.client()
        for kind in ("graph", "gather", "scatter"):
            results: list[list[float]] = [[], [], []]
            for _ in range(rounds):
                for index in random.sample(range(3), 3):
                    results[index].append(_once(kind, clusters[index])[column])
            yield kind, [statistics.median(values) for values in results]


def run() -> Iterator[Row]:
    peaks = list(_compare(1, 3, {}))
    libc = ctypes.CDLL(None)  # The same for the client, which is this process.
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    times = list(_compare(0, ROUNDS, KEEP_MEMORY))
    for name, unit, scale, rows in (("time", "ms", 1e-3, times), ("peak", "MB", MB, peaks)):
        for kind, figures in rows:
            yield against_bare(f"400 MB {kind}, {name}", [figure / scale for figure in figures], unit, "2%")
