"""Ten times the workers, and ten times the tasks: what that does to the probe's work, its records and the series.

It counts steps of bytecode on the loop, at 100 and 1,000 simulated workers that repeat a real heartbeat, and at 2,000
and 20,000 tasks.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import dask_vitals
from benchmarks import inside
from benchmarks.common import Row, cluster, graph_of
from dask_vitals.common.recording import codec
from dask_vitals.reader.observe.survey import survey

MEASURES = "the probe's bytecode steps", "the bytes of a status and a job", "the series"


def _heartbeats(client: Any, workers: int) -> None:
    client.run_on_scheduler(inside.add_simulated_workers, count=workers)
    client.run_on_scheduler(inside.count_steps)
    client.run_on_scheduler(inside.simulate_heartbeats, rounds=10)


def _job(client: Any, tasks: int) -> None:
    client.run_on_scheduler(inside.count_steps)
    client.compute(graph_of(tasks)).result()


def _measure(work: Any, size: int) -> tuple[int, ...]:
    with cluster() as made:
        dask_vitals.watch(client := made.start(workers=1).client())
        client.run_on_scheduler(inside.keep_a_heartbeat)
        client.compute(graph_of(100)).result()
        made.catch_up(3)
        work(client, size)
        made.catch_up(3)
        steps = sum(client.run_on_scheduler(inside.steps).values())
        made.catch_up(6)
        found = survey(made.directory, jobs=True).runs[0][0]
        assert not made.complaints()
        written = len(codec.encode(found.status)) + max(len(codec.encode(job)) for job in found.jobs)
        return steps, written, len(made.scrape().samples)


def run() -> Iterator[Row]:
    for name, work, usual in (("workers", _heartbeats, 100), ("tasks", _job, 2000)):
        for measure, small, large in zip(MEASURES, _measure(work, usual), _measure(work, 10 * usual), strict=True):
            ours = f"{large / small:.2f} times: {large:,}"
            yield Row(f"At {10 * usual:,} {name}, {measure}", ours, f"at {usual:,}: {small:,}", target="10 times")
