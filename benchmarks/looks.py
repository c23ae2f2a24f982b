"""The longest that looking into a large graph keeps the GIL, and so the event loop, waiting.

They take the longest CPU time, less any collection inside it. The thread's tick includes system calls, during which
the loop is free to run.
"""

from __future__ import annotations

import gc
import time
from collections.abc import Iterator
from itertools import pairwise
from unittest import mock

import numpy as np
from dask._task_spec import Task

from benchmarks.common import Row
from dask_vitals.scheduler.core.graph_inspector import in_graph

TASKS = 1_000_000


def run() -> Iterator[Row]:
    gc.disable()  # A collection is the graph's cost, whoever sets it off.
    graph = {("add-1", n): Task(("add-1", n), abs, n) for n in range(TASKS)}
    graph["fit-1", 0] = Task(("fit-1", 0), abs, np.zeros(2**20))
    for name, heavy in (("names", False), ("names and objects", True)):
        releases = [time.thread_time()]
        with mock.patch("time.sleep", new=lambda _, seen=releases: seen.append(time.thread_time())):
            in_graph(graph, heavy)
        releases.append(time.thread_time())
        longest, whole = max(b - a for a, b in pairwise(releases)), releases[-1] - releases[0]
        yield Row(
            f"Longest hold, {name} of 1 M tasks", f"{longest * 1e3:.2f} ms", f"{whole:.3f} s in all", target="2 ms"
        )
    gc.enable()
