"""What a recordings folder that hangs for 15 s costs the work that goes on meanwhile."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.common import MB, Row, cluster
from tests.harness.disks import HangingDisk

_HANG_SECONDS = 15


def _graph_and_result(client: Any) -> float:
    started = time.monotonic()
    client.submit(len, os.urandom(20 * MB), pure=False).result()
    client.submit(os.urandom, 20 * MB, pure=False).result()
    return time.monotonic() - started


def run() -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory() as home,
        closing(HangingDisk(Path(home))) as disk,
        cluster(directory=disk.folder, stall_threshold="3s") as made,
    ):
        client = made.start(workers=1).client()
        well = min(_graph_and_result(client) for _ in range(3))
        with disk.hung():
            hung = _graph_and_result(client)
            time.sleep(max(0.0, _HANG_SECONDS - hung))
        made.catch_up(3)
        stalls = made.scrape()("incidents_total", kind="stall") + len(made.incidents("stall"))
    yield Row("A 20 MB graph and result, folder hung", f"{hung:.2f} s", f"well: {well:.2f} s", target="2 s")
    yield Row("Stalls reported for that hang", f"{stalls:.0f}", target="0")
