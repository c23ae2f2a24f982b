"""One scheduler for 45 minutes, with clients, workers and jobs coming and going."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Iterator
from typing import Any

import dask.array as da
import psutil
from distributed import Client

import dask_vitals
from benchmarks import inside
from benchmarks.common import MB, Row, cluster
from benchmarks.cpu import one_at_a_time

MINUTES = 45  # The exporter keeps each incident for 35.


def _round(made: Any, number: int) -> None:
    made.add_workers(1)
    with Client(made.address, name=f"user-{number % 20}") as client:
        dask_vitals.watch(client)
        client.wait_for_workers(2)
        one_at_a_time(client, 10)
        da.random.random(10_000 + number, chunks=200).sum().compute()
        if number % 10 == 0:
            client.submit(os.urandom, 150 * MB, pure=False).result()
        client.retire_workers(list(client.nthreads())[:1], close_workers=True)
    time.sleep(5)
    made.scrape()


def run() -> Iterator[Row]:
    with cluster() as made:
        made.may_fork = True  # Nothing is compared, and starting workers afresh would be most of the work.
        client = made.start(workers=1).client()
        started, marks = time.monotonic(), list(range(5, MINUTES + 1, 5))
        for number in itertools.count():
            _round(made, number)
            if time.monotonic() - started >= 60 * marks[0]:
                probe, exporter = client.run_on_scheduler(inside.probe_memory), made.exporter()
                scheduler = psutil.Process(made.scheduler.pid)
                yield Row(
                    f"After {marks.pop(0)} minutes and {number + 1} rounds",
                    f"probe {probe / 1000:.0f} kB, {scheduler.num_fds()} descriptors; exporter "
                    f"{exporter.memory_info().rss / MB:.1f} MB, {exporter.num_fds()} descriptors, "
                    f"{len(made.scrape().samples)} series",
                )
            if not marks:
                break
        yield Row("Incidents", str(sorted({f"{found.kind}/{found.cause}" for found in made.incidents()})))
