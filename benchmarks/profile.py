"""Where the probe's work goes in one-at-a-time submit().result(), in steps of Python's bytecode."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import dask_vitals
from benchmarks import inside
from benchmarks.common import Row, cluster
from benchmarks.cpu import one_at_a_time

CALLS = 200


def steps_by_function() -> Counter[str]:
    with cluster(spawn_exporter="false") as made:
        dask_vitals.watch(client := made.start(workers=1).client())
        client.run_on_scheduler(inside.stop_probe_timers)
        one_at_a_time(client, 20)
        client.run_on_scheduler(inside.run_probe_timers)
        client.run_on_scheduler(inside.count_steps)
        one_at_a_time(client, CALLS)
        client.run_on_scheduler(inside.run_probe_timers)
        return Counter(client.run_on_scheduler(inside.steps))


def run() -> Iterator[Row]:
    by_file: Counter[str] = Counter()
    for function, steps in steps_by_function().items():
        by_file[function.split()[0]] += steps
    for file, steps in [("all files", by_file.total()), *by_file.most_common(10)]:
        yield Row(f"Steps for each call, {file}", f"{steps / CALLS:.0f}")
