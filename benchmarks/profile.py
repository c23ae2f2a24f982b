"""Where the probe's time on the event loop goes in one-at-a-time submit().result(), by cProfile."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import inside
from benchmarks.common import Row, cluster
from benchmarks.cpu import one_at_a_time


def run() -> Iterator[Row]:
    with cluster(spawn_exporter="false") as made:
        client = made.start(workers=1).client()
        client.run_on_scheduler(inside.start_profile)
        one_at_a_time(client, 500)
        for name, share in client.run_on_scheduler(inside.profile_shares):
            yield Row(f"Share of the loop's CPU, {name}", f"{share:.2%}")
