"""Submits and cancels 1.2 M tasks while both endpoints are polled at 10 Hz with a 1 s timeout.

Both endpoints are polled ten times a second, with a timeout of 1 s.
"""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from benchmarks.common import Row, cluster, graph_of
from tests.harness.metrics import fetch


def _answers(port: int) -> bool:
    started = time.monotonic()
    try:
        fetch(f"http://127.0.0.1:{port}/metrics", timeout=1)
    except OSError:
        return False
    return time.monotonic() - started <= 1


def run() -> Iterator[Row]:
    with cluster(host="127.0.0.1") as made, ThreadPoolExecutor(32) as pool:
        client, done = made.start(workers=0).client(), threading.Event()
        made.wait_for_metric("scheduler_up")
        polls: dict[int, list[Future[bool]]] = {made.port: [], made.dashboard_port: []}

        def poll() -> None:
            while not done.wait(0.1):
                for port, results in polls.items():
                    results.append(pool.submit(_answers, port))

        pool.submit(poll)
        # In a process of its own, so that building the graph does not hold up the polls.
        program = "import sys, time; from benchmarks.freeze import submit_and_cancel; submit_and_cancel(sys.argv[1])"
        failed = made.script(program).wait()
        done.set()
        assert not failed, made.log("program")
        client.close()
        made.catch_up()
        stalls, scrape = made.incidents("stall"), made.scrape()
    ours, theirs = (f"{sum(not poll.result() for poll in results)} of {len(results)}" for results in polls.values())
    yield Row("Polls lost", ours, f"Dask's: {theirs}", target="none")
    seconds: Counter[str] = Counter()
    for stall in stalls:
        seconds[stall.cause] += round(stall.duration_seconds)
    named = 1 - seconds["unknown"] / seconds.total()
    yield Row("Stalled time with a cause", f"{named:.0%}: {dict(seconds)} s", target="90%")
    blocked = "event_loop_blocked_by_cause_seconds_total"
    yield Row("The same, for blocks of 0.1 s and up", f"{1 - scrape(blocked, cause='unknown') / scrape(blocked):.0%}")
    yield Row("Longest stall", max(stalls, key=lambda stall: stall.duration_seconds).evidence)


def submit_and_cancel(address: str, tasks: int = 1_200_000) -> None:
    from distributed import Client

    with Client(address, name="large", timeout=600) as client:

        def known() -> int:
            time.sleep(0.5)
            return int(client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))

        future = client.compute(graph_of(tasks))
        while not known():
            pass
        future.cancel()
        while known():
            pass
