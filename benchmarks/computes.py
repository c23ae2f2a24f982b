"""Many computes of three tasks, each with a function name of its own, so that the scheduler's prefixes pile up.

Three schedulers take turns, and their CPU time is compared, timers included.
"""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from dask.delayed import delayed

import dask_vitals
from benchmarks.common import BARE, PROBED, Row, against_bare, cluster, cpu_seconds
from tests import mischief

COMPUTES, AT_A_TURN = 3000, 20


def compute(client: Any, name: str) -> None:
    parts = [delayed(abs)(number, dask_key_name=f"{name}-{number}") for number in range(2)]
    client.compute(delayed(max)(*parts, dask_key_name=f"{name}-2")).result()


def run() -> Iterator[Row]:
    """The schedulers take turns, so that the machine's changing speed is the same for all three."""
    names = mischief.names(COMPUTES)
    with ExitStack() as stack:
        clusters = [stack.enter_context(cluster(spawn_exporter="false")).start(1, p) for p in (BARE, BARE, PROBED)]
        clients = {made.client(): made.scheduler.pid for made in clusters}
        dask_vitals.watch(list(clients)[-1])
        used = dict.fromkeys(clients, 0.0)
        for start in range(0, COMPUTES, AT_A_TURN):
            for client in random.sample(list(clients), 3):
                before = cpu_seconds(clients[client])
                for name in names[start : start + AT_A_TURN]:
                    compute(client, name)
                used[client] += cpu_seconds(clients[client]) - before
    figures = [seconds / COMPUTES * 1e6 for seconds in used.values()]
    yield against_bare("The scheduler's CPU time for a compute of three tasks", figures, "µs", "")
