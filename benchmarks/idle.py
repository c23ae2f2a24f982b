"""The share of a core that an idle scheduler, worker and client use: two bare clusters and a watched one at once.

Three clusters stand side by side for 60 s. Two bare ones differ by up to 0.2% of a core.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from benchmarks.common import BARE, PROBED, Row, cluster, cpu_seconds
from tests.harness.waiting import wait_for

SECONDS = 60
CLIENT = """
import sys, time, distributed
client = distributed.Client(sys.argv[1])
if sys.argv[2:]:
    __import__(sys.argv[2]).watch(client)
client.submit(abs, 1).result()
print("ready", flush=True)
time.sleep(600)
"""


def _processes(made: Any, preload: tuple[str, ...]) -> list[int]:
    made.start(1, preload)
    client = made.spawn("idle", "-c", CLIENT, made.address, *preload)
    wait_for(lambda: "ready" in made.log("idle"))
    return [made.scheduler.pid, made.workers[0].pid, client.pid]


def run() -> Iterator[Row]:
    with ExitStack() as stack:
        clusters = [_processes(stack.enter_context(cluster(spawn_exporter="false")), p) for p in (BARE, BARE, PROBED)]
        time.sleep(15)
        before = {pid: cpu_seconds(pid) for pids in clusters for pid in pids}
        time.sleep(SECONDS)
        shares = {pid: (cpu_seconds(pid) - then) / SECONDS for pid, then in before.items()}
    for name, pids in zip(("scheduler", "worker", "client"), zip(*clusters, strict=True), strict=True):
        bare, again, ours = (shares[pid] for pid in pids)
        base = (bare + again) / 2
        yield Row(
            f"An idle {name}", f"{ours - base:+.2%} of a core", f"bare: {base:.2%}", f"{again - bare:+.2%}", "0.3%"
        )
