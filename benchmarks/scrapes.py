"""Our endpoint beside Dask's own, on one scheduler with 5,000 task prefixes."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator

from benchmarks import inside
from benchmarks.common import Row, cluster, cpu_seconds
from tests import mischief
from tests.harness.metrics import fetch
from tests.harness.waiting import wait


def run() -> Iterator[Row]:
    with cluster(host="127.0.0.1") as made:
        client = made.start(workers=1).client()
        futures = client.map(mischief.nothing, range(5000), key=mischief.names(5000))
        wait(futures)
        client.run_on_scheduler(inside.stop_timers)
        made.catch_up(3)

        def measure(port: int | None, count: int) -> tuple[float, float]:
            """The median time of a scrape, and the scheduler's CPU for each beyond what it uses unscraped."""
            times, before, started = [], cpu_seconds(made.scheduler.pid), time.perf_counter()
            for _ in range(count):
                began = time.perf_counter()
                if port:
                    fetch(f"http://127.0.0.1:{port}/metrics")
                times.append(time.perf_counter() - began)
                time.sleep(0.11)  # So that each of ours sees a fresh reading.
            scraped = cpu_seconds(made.scheduler.pid)
            time.sleep(time.perf_counter() - started)
            unscraped = cpu_seconds(made.scheduler.pid) - scraped
            return statistics.median(times) * 1e3, (scraped - before - unscraped) / count * 1e3

        (ours, our_work), (theirs, their_work) = measure(made.port, 60), measure(made.dashboard_port, 8)
        _, noise = measure(None, 60)
    yield Row(
        "Scheduler CPU for a scrape", f"{our_work:.2f} ms", f"Dask's: {their_work:.0f} ms", f"{noise:.2f} ms", "none"
    )
    yield Row(
        "Scrape at 5,000 prefixes",
        f"{ours:.1f} ms, {theirs / ours:.0f}x faster",
        f"Dask's: {theirs:.0f} ms",
        target="50x",
    )
