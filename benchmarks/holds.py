"""The longest that the probe holds the event loop, or the GIL from its own thread.

They take the longest CPU time, less any collection inside it. The thread's tick includes system calls, during which
the loop is free to run.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from benchmarks import inside
from benchmarks.common import Row, cluster, graph_of
from tests import mischief
from tests.harness.waiting import wait_for


def _many_tasks(made: Any, client: Any) -> Any:
    future = client.compute(graph_of(1_000_000))
    made.wait_for_metric("tasks", lambda tasks: tasks > 990_000, seconds=600)
    return future


def _many_prefixes(made: Any, client: Any) -> Any:
    futures = client.map(mischief.nothing, range(5000), key=mischief.names(5000))
    made.wait_for_metric("prefix_tasks", lambda tasks: tasks == 5000)
    return futures


def _many_workers(made: Any, client: Any) -> Any:
    client.run_on_scheduler(inside.add_simulated_workers, count=1000)
    return made.wait_for_metric("worker_threads", lambda threads: threads == 2000)


def run() -> Iterator[Row]:
    for name, load in (
        ("1 M tasks", _many_tasks),
        ("5,000 prefixes", _many_prefixes),
        ("1,000 workers", _many_workers),
    ):
        with cluster() as made:
            client = made.start(workers=0).client()
            wait_for(made.scrape)
            client.run_on_scheduler(inside.time_probe)
            _kept = load(made, client)
            made.catch_up(10)
            longest = client.run_on_scheduler(inside.longest_times)
            thread = longest.pop("tick")
            yield Row(
                f"Longest hold at {name}",
                f"loop {max(longest.values()) * 1e3:.2f} ms, thread {thread * 1e3:.2f} ms",
                target="2 ms",
            )
