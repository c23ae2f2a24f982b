"""Time and peak memory of 400 MB passing through three schedulers in turn: bare, bare and probed."""

from __future__ import annotations

import random
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import BARE, MB, PROBED, Row, change, cluster
from tests.harness.waiting import wait, wait_for

ROUNDS = 25
DATA = np.ones(400 * MB, "u1")


def _once(kind: str, made: Any) -> tuple[float, int]:
    client, process = made.clients[0], Path(f"/proc/{made.scheduler.pid}")
    result = client.submit(np.ones, DATA.size if kind == "gather" else 1, "u1", pure=False)
    wait(result)
    (process / "clear_refs").write_text("5")  # Resets the kernel's own record of the peak.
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


def run() -> Iterator[Row]:
    with ExitStack() as stack:
        clusters = [stack.enter_context(cluster(spawn_exporter="false")).start(1, p) for p in (BARE, BARE, PROBED)]
        for made in clusters:
            made.client()
        for kind in ("graph", "gather", "scatter"):
            results: list[list[tuple[float, int]]] = [[], [], []]
            for _ in range(ROUNDS):
                for index in random.sample(range(3), 3):
                    results[index].append(_once(kind, clusters[index]))
            for column, (name, unit, scale) in enumerate((("time", "ms", 1e-3), ("peak", "MB", MB))):
                bare, again, ours = (statistics.median(row[column] for row in rows) for rows in results)
                base = (bare + again) / 2
                yield Row(
                    f"400 MB {kind}, {name}",
                    change(ours, base),
                    f"bare: {base / scale:.0f} {unit}",
                    change(again, bare),
                    "2%",
                )
