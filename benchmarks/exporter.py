"""What the exporter of one scheduler costs, scraped every 2 s or pushing."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.common import MB, Row, cluster, cpu_seconds
from tests.harness.ports import free_port
from tests.harness.stack import Stack

TURNS = 15


def _measure(name: str, made: Any, ask: Callable[[], object]) -> Row:
    made.start(workers=1).wait_for_metric("workers")
    time.sleep(5)
    exporter = made.exporter()
    started, before = time.monotonic(), cpu_seconds(exporter.pid)
    for _ in range(TURNS):
        ask()
        time.sleep(2)
    share = (cpu_seconds(exporter.pid) - before) / (time.monotonic() - started)
    assert not made.complaints()
    return Row(name, f"{share:.1%} of a core, {exporter.memory_info().rss / MB:.0f} MB", target="1%, 60 MB")


def run() -> Iterator[Row]:
    with cluster() as made:
        yield _measure("The exporter of one cluster, scraped", made, made.scrape)
    accepting = {"VITALS_PUSH_TOKEN": "a-token", "VITALS_PUSH_PORT": free_port()}
    with tempfile.TemporaryDirectory() as home, closing(Stack(Path(home), **accepting)) as stack:
        stack.start()
        (token := Path(home) / "token").write_text("a-token")
        url = f"http://127.0.0.1:{accepting['VITALS_PUSH_PORT']}/api/v1/write"
        with cluster(push__url=url, push__token_file=token) as made:
            yield _measure("The exporter of one cluster, pushing", made, lambda: None)
            assert stack.query("dask_vitals_workers")
