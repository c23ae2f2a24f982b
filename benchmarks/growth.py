"""What the probe, the exporter and the recording hold after one round of load, and after ten more."""

from __future__ import annotations

import os
import tracemalloc
from collections.abc import Iterator
from typing import Any

from benchmarks import inside
from benchmarks.common import MB, Row, cluster
from dask_vitals.recording import folder


def _load(made: Any) -> None:
    for number in range(5):
        with made.client(f"client-{number}") as client:
            client.gather(client.map(abs, range(200), pure=False))
            for _ in range(20):
                client.submit(abs, 0, pure=False).result()
    with made.client("spike") as client:
        client.submit(os.urandom, 150 * MB, pure=False).result()
    for _ in range(20):
        made.scrape()


def run() -> Iterator[Row]:
    with cluster() as made:
        admin = made.start(workers=1).client("admin")
        admin.run_on_scheduler(tracemalloc.start)
        made.catch_up(65)  # Until the windows of recent peaks and floors are full.
        sizes = []
        for rounds in (1, 10):
            for _ in range(rounds):
                _load(made)
            made.catch_up(12)
            on_disk = folder.recordings(made.directory)[0].stat().st_blocks * 512
            sizes.append((admin.run_on_scheduler(inside.probe_memory), made.exporter().memory_info().rss, on_disk))
    for name, usual, later in zip(("Probe", "Exporter", "Recording"), *sizes, strict=True):
        yield Row(
            f"{name} after 10x the load",
            f"{later / 1e3:,.0f} kB",
            f"after 1x: {usual / 1e3:,.0f} kB",
            target="no growth",
        )
