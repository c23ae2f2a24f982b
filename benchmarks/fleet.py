"""One stack with 200 live clusters. They replay a real scheduler's records at the real rate, behind ten exporters."""

from __future__ import annotations

import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from benchmarks.common import MB, Row, cluster, cpu_seconds
from dask_vitals.model import MOMENT_SECONDS, LiveState, Status
from dask_vitals.recording import layout
from tests.harness.metrics import fetch
from tests.harness.ports import free_port
from tests.harness.recordings import WrittenRun
from tests.harness.stack import Stack

CLUSTERS, EXPORTERS = 200, 10
SECONDS = 360  # The rules look back over minutes, so their cost rises for a while.


def _replay(runs: list[Any], status: Status, stop: threading.Event) -> None:
    turn = 0
    while not stop.wait(MOMENT_SECONDS):
        turn += 1
        for number, run in enumerate(runs):
            run.writer.write(layout.MOMENT, LiveState(time.time(), 100 * MB + turn))
            if (turn + number) % 3 == 0:
                run.writer.write(layout.STATUS, replace(status, time=time.time()))


def _own_figure(stack: Any, start: str) -> list[float]:
    text = fetch(f"http://127.0.0.1:{stack.ports['PROMETHEUS_PORT']}/metrics")
    return [float(line.split()[-1]) for line in text.splitlines() if line.startswith(start)]


def _measure(stack: Any, runs: list[Any], exporter: psutil.Process) -> Iterator[Row]:
    prometheus = next(child for child in psutil.Process(stack.process.pid).children() if child.name() == "prometheus")
    time.sleep(SECONDS - 60)
    before = [cpu_seconds(process.pid) for process in (exporter, prometheus)]
    time.sleep(60)
    for name, process, then in zip(("One exporter", "Prometheus"), (exporter, prometheus), before, strict=True):
        share = (cpu_seconds(process.pid) - then) / 60
        yield Row(name, f"{share:.0%} of a core, {process.memory_info().rss / MB:.0f} MB")
    yield Row("Series", f"{_own_figure(stack, 'prometheus_tsdb_head_series ')[0]:,.0f}")
    yield Row("Rule groups", str(_own_figure(stack, "prometheus_rule_group_last_duration_seconds")))
    for name, query in (
        ("Slowest scrape", "max(max_over_time(scrape_duration_seconds[4m]))"),
        ("Scrapes answered", "avg(avg_over_time(up[4m]))"),
        ("Clusters", "count(dask_vitals_scheduler_up == 1)"),
    ):
        yield Row(name, stack.query(query)[0]["value"][1])
    waits = []
    for number in range(5):
        started = time.time()
        runs[number].spike("someone")
        waits.append(stack.slack.wait_for(f"copy-{number}", "scatter")["time"] - started)
    yield Row("From a recorded spike to Slack", f"{min(waits):.1f} to {max(waits):.1f} s")
    yield Row("Other messages", str(len(stack.slack.messages) - len(waits)))


def run() -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory() as home,
        closing(Stack(Path(home))) as stack,
        cluster(spawn_exporter="false") as made,
    ):
        made.start(workers=1).catch_up(3)
        status, stop, runs = made.recording().status, threading.Event(), list[Any]()
        made.close()
        (targets := stack.home / "data/targets").mkdir(parents=True)
        for node in range(EXPORTERS):
            (folder := stack.home / f"node-{node}").mkdir(mode=0o700)
            runs += [WrittenRun(folder, f"copy-{len(runs) + number}") for number in range(CLUSTERS // EXPORTERS)]
        threading.Thread(target=_replay, args=(runs, status, stop), daemon=True).start()
        for folder in stack.home.glob("node-*"):
            options = "--directory", folder, "--port", (port := free_port())
            exporter = made.spawn("exporters", "-m", "dask_vitals", "serve", *options)
            (targets / folder.name).write_text(f"127.0.0.1:{port}")
        try:
            yield from _measure(stack.start(), runs, psutil.Process(exporter.pid))
        finally:
            stop.set()
