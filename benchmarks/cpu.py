"""Scheduler CPU for each task: instructions under Callgrind, with a watched client.

It counts the scheduler's instructions under Callgrind, as the median of seven rounds of 300 tiny tasks or 60 single
ones, less an empty round. Timers are stopped, since under Valgrind they would count some fifty times over, the limits
of a quick call are fifty times as long, and older objects are frozen out of garbage collection. Two bare
schedulers differ by about 1%.
"""

from __future__ import annotations

import itertools
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import dask_vitals
from benchmarks import inside
from benchmarks.common import BARE, PROBED, Row, against_bare, cluster
from tests.harness.waiting import wait_for

TINY, SINGLE, ROUNDS = 300, 60, 7


def tiny_tasks(client: Any, count: int) -> None:
    futures = client.map(abs, range(count), pure=False)
    wait_for(lambda: all(future.done() for future in futures), 900)
    client.cancel(futures)


def one_at_a_time(client: Any, count: int) -> None:
    for number in range(count):
        client.submit(abs, number, pure=False).result()


def instructions(preload: tuple[str, ...]) -> list[float]:
    """For each task, in each of the two workloads."""
    env = {"PYTHONHASHSEED": 0, "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": False}
    with cluster(env=env, spawn_exporter="false", stall_threshold="1h") as made:
        valgrind = ["--tool=callgrind", "--instr-atstart=no", f"--callgrind-out-file={made.home}/counts"]
        options = [f"--preload={name}" for name in preload] + ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        command = [*valgrind, sys.executable, "-m", "dask", "scheduler", "--host", made.address, *options]
        pid = str(made.spawn("scheduler", *command, python="valgrind").pid)
        wait_for(lambda: "Scheduler at" in made.log(), 300)
        made.add_workers(1)
        client = made.client(heartbeat_interval="1h")
        client.wait_for_workers(1)
        if preload:
            dask_vitals.watch(client)
        for callback in client._periodic_callbacks.values():
            client.loop.add_callback(callback.stop)
        client.run(inside.stop_timers)
        client.run_on_scheduler(inside.stop_probe_timers)
        client.run_on_scheduler(inside.allow_for_valgrind)

        def control(*arguments: str) -> None:
            subprocess.run(["callgrind_control", *arguments, pid], check=True, capture_output=True)

        dumps = itertools.count(1)

        def count(workload: Callable[[Any, int], None], tasks: int) -> float:
            client.run_on_scheduler(inside.stop_timers)
            control("--zero")
            workload(client, tasks)
            wait_for(lambda: time.sleep(0.5) or not client.who_has())  # type: ignore[func-returns-value]
            client.run_on_scheduler(inside.run_probe_timers)
            control("--dump")
            path = made.home / f"counts.{next(dumps)}"
            return int(wait_for(lambda: re.search(r"^totals: (\d+)", path.read_text(), re.M))[1])

        def per_task(workload: Callable[[Any, int], None], tasks: int) -> float:
            """The first round warms up. Empty rounds give the cost of the measuring itself."""
            counts = [count(workload, tasks) for _ in range(ROUNDS + 1)][1:]
            return (median(counts) - median(count(lambda *_: None, 0) for _ in range(3))) / tasks

        control("--instr=on")
        return [per_task(tiny_tasks, TINY), per_task(one_at_a_time, SINGLE)]


def run() -> Iterator[Row]:
    if not shutil.which("valgrind"):
        yield Row("Instructions per task", "not measured: install valgrind")
        return
    counts = zip(*(instructions(preload) for preload in (BARE, BARE, PROBED)), strict=True)
    for name, target, figures in zip(("task of a graph", "submit().result()"), ("0.4%", "2%"), counts, strict=True):
        yield against_bare(f"The scheduler's instructions for each {name}", figures, "", target)
