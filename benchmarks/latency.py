"""From the start of a spike to its message at the Slack stand-in.

Three graph spikes and three result spikes go through Prometheus and Alertmanager to a stand-in for Slack.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.common import Row, cluster
from tests.harness.stack import Stack


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as home, closing(Stack(Path(home))) as stack:
        stack.start()
        delays: dict[str, list[float]] = {"embedded-array": [], "gather-array": []}
        for number in range(3):
            name = f"run-{number}"
            with cluster(directory=stack.directory, cluster=name, memory_limit="2GiB", spawn_exporter="false") as made:
                made.start()
                for workload, words in zip(delays, ("graph", "result"), strict=True):
                    made.run_workload(workload)
                    arrived = stack.slack.wait_for(name, words)["time"]
                    delays[workload].append(arrived - made.incidents("memory_spike")[-1].started)
    for workload, seconds in delays.items():
        yield Row(f"First byte to Slack, {workload}", f"{min(seconds):.1f} to {max(seconds):.1f} s", target="10 s")
