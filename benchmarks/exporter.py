"""The exporter's cost, scraped every 2 s. Beyond one real scheduler, its records are replayed at the real rate."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from benchmarks.common import MB, Row, cluster, cpu_seconds
from dask_vitals.model import MOMENT_SECONDS, LiveState, Recording
from dask_vitals.observe.survey import survey
from dask_vitals.recording import layout
from dask_vitals.recording.writer import Writer
from dask_vitals.stack.relay import Relay
from tests.harness.metrics import fetch

WARM_UP, SECONDS = 3, 20


def _measure(made: Any, real: Recording, writers: list[Writer]) -> tuple[float, float, float]:
    exporter, slowest, before, started = made.exporter(), 0.0, None, time.monotonic()
    status_due = scrape_due = 0.0
    assert real.status
    while (elapsed := time.monotonic() - started) < WARM_UP + SECONDS:
        for writer in writers:
            writer.write(layout.MOMENT, LiveState(time.time(), 100 * MB))
            if elapsed >= status_due:
                writer.write(layout.STATUS, replace(real.status, time=time.time()))
        status_due += elapsed >= status_due
        if elapsed > WARM_UP:
            before = before or (cpu_seconds(exporter.pid), elapsed)
        began = time.monotonic()
        if before and elapsed >= scrape_due:
            scrape_due = max(scrape_due, elapsed) + 1.85  # Checked once a live state, so this averages 2 s.
            assert fetch(f"http://127.0.0.1:{made.port}/metrics").count("\ndask_vitals_tasks{") == 7 * (
                len(writers) + 1
            )
            slowest = max(slowest, time.monotonic() - began)
        time.sleep(max(0.0, MOMENT_SECONDS - (time.monotonic() - began)))
    assert before
    return (cpu_seconds(exporter.pid) - before[0]) / (elapsed - before[1]), exporter.memory_info().rss / MB, slowest


def _pushing() -> Row:
    relay = Relay("token").listen("127.0.0.1", 0)
    with tempfile.NamedTemporaryFile("w") as token:
        print("token", file=token, flush=True)
        url = f"http://127.0.0.1:{relay.server_port}/api/v1/write"
        with cluster(push__url=url, push__token_file=token.name) as made:
            made.start(workers=1).wait_for_metric("workers")
            exporter = made.exporter()
            time.sleep(WARM_UP)
            before = cpu_seconds(exporter.pid)
            time.sleep(SECONDS)
            share, memory = (cpu_seconds(exporter.pid) - before) / SECONDS, exporter.memory_info().rss / MB
            assert not made.complaints()
    relay.stop()
    return Row("Exporter, 1 live, pushing", f"{share:.1%} of a core, {memory:.0f} MB", target="1%, 60 MB")


def run() -> Iterator[Row]:
    yield _pushing()
    with cluster() as made:
        made.start(workers=1).wait_for_metric("workers")
        real = survey(made.directory).runs[0][0]
        writers: list[Writer] = []
        for count, target in ((1, "1%, 60 MB"), (10, ""), (100, "25%, 250 MB, 0.5 s")):
            while len(writers) < count - 1:
                name = f"copy-{len(writers)}"
                writers.append(Writer(made.directory, replace(real.run, id=name, cluster=name), print))
            share, memory, slowest = _measure(made, real, writers)
            yield Row(
                f"Exporter, {count} live",
                f"{share:.1%} of a core, {memory:.0f} MB, scrape {slowest:.3f} s",
                target=target,
            )
