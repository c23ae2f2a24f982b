"""Whether following a finding's advice helps, and how well a job's account agrees with clocks of its own."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any

import dask.dataframe  # noqa: F401  Importing it is no part of a job.

import dask_vitals
from benchmarks.common import Row, cluster
from tests import jobs


def _account(job: Callable[..., Any], shape: Any) -> tuple[float, float, float, list[str]]:
    """The job's time by a stopwatch, the account's wall and CPU time as shares of the real ones, and the findings."""
    with cluster(spawn_exporter="false") as made:
        options = "--no-nanny", "--memory-limit", shape.memory, "--nthreads", str(shape.threads)
        client = made.start(shape.workers, worker_options=options).client()
        client.run(exec, "import dask.dataframe, tests.jobs")
        client.run_on_scheduler(exec, "import dask.dataframe, tests.jobs")
        dask_vitals.watch(client)
        cpu, started = sum(client.run(time.process_time).values()), time.monotonic()
        _kept = job(client, **shape.arguments)
        seconds, cpu = time.monotonic() - started, sum(client.run(time.process_time).values()) - cpu
        found = dask_vitals.report(client).jobs
    wall = max(one["started"] + one["duration_seconds"] for one in found) - found[0]["started"]
    causes = sorted({finding["cause"] for one in found for finding in one["findings"]})
    return seconds, wall / seconds, sum(one["worker_seconds"]["cpu"] for one in found) / cpu, causes


def run() -> Iterator[Row]:
    for cause, (job, flawed, mended) in jobs.FLAWED.items():
        (before, wall, cpu, causes), (after, *_, left) = _account(job, flawed), _account(job, mended)
        yield Row(
            f"Advice for {cause}",
            f"{before:.1f} s, finding {causes}; wall {wall:.0%} and CPU {cpu:.0%} of the clocks'",
            f"{after:.1f} s, finding {left}",
            f"{after / before:.2f}x",
        )
    for job in jobs.SOUND:
        seconds, wall, cpu, causes = _account(job, jobs.Shape())
        yield Row(job.__name__, f"{seconds:.1f} s", f"finding {causes}", f"wall {wall:.0%}, CPU {cpu:.0%}")
