"""One exporter and one stack for 500 busy clusters. They replay a real scheduler's records at the real rate.

The records of a real scheduler at work are replayed for six minutes, at the real rate, after 35 minutes of history
for the rule that looks back that far. Everything shares the two cores.
"""

from __future__ import annotations

import itertools
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

import dask_vitals
from benchmarks.common import MB, Row, cluster, cpu_seconds, graph_of
from dask_vitals.common.recording import codec, layout
from dask_vitals.model import LIVE_STATE_SECONDS, Job, LiveState, OpenJobs, Status
from dask_vitals.reader.observe.survey import survey
from tests.harness.metrics import fetch
from tests.harness.ports import free_port
from tests.harness.recordings import WrittenRun
from tests.harness.stack import Stack
from tests.harness.waiting import wait_for

CLUSTERS, JOBS = 500, 10_000
SECONDS = 360  # Most rules look back over five minutes or less.
EARLIER_SECONDS = 35 * 60  # One looks back this far, over two series of each cluster.


def _real_records() -> tuple[list[Status], Job]:
    with cluster(spawn_exporter="false") as made:
        dask_vitals.watch(client := made.start(workers=1).client())
        statuses = []
        for number in range(10):
            client.compute(graph_of(1000 + number * 7)).result()
            made.catch_up(1)
            statuses.append(made.recording().status)
        made.catch_up(4)
        return statuses, survey(made.directory, jobs=True).runs[0][0].jobs[0]


def _replay(runs: list[Any], statuses: list[Status], job: Job, stop: threading.Event) -> None:
    """Each record is encoded once for all runs, to leave the cores to what is measured."""
    started, jobs = time.time(), 0
    for turn in itertools.count(1):
        if stop.wait(max(0.0, started + turn * LIVE_STATE_SECONDS - time.time())):
            return
        live_state = codec.encode(LiveState(now := time.time(), 100 * MB + turn))
        status = codec.encode(replace(statuses[turn // 3 % len(statuses)], time=now))
        while jobs < min(JOBS, JOBS * (now - started) / SECONDS):
            writer, number = runs[jobs % CLUSTERS].writer, jobs // CLUSTERS + 1
            writer.write(layout.JOBS, replace(job, id=number, started=now - 3, duration=2.5))
            writer.write(layout.OPEN_JOBS, OpenJobs((), number))
            jobs += 1
        for number, run in enumerate(runs):
            due = [(layout.LIVE_STATE, live_state), (layout.STATUS, status)][: 2 if (turn + number) % 3 == 0 else 1]
            for track, body in due:
                run.writer.put(track, run.writer.written()[track.name], body)


def _write_history(scrape: str, port: int, data: Path) -> None:
    now, labels = int(time.time()), f'{{instance="127.0.0.1:{port}",job="dask-vitals",'
    with (history := data / "history.txt").open("w") as out:
        for line in scrape.splitlines():
            if line.startswith(("dask_vitals_run_up{", "dask_vitals_scheduler_up{")):
                series = line.replace("{", labels, 1)
                out.writelines(f"{series} {when}\n" for when in range(now - EARLIER_SECONDS, now, 2))
        out.write("# EOF\n")
    command = "promtool", "tsdb", "create-blocks-from", "openmetrics", history, data / "prometheus"
    subprocess.run(command, check=True, capture_output=True)


def _own_figures(stack: Any, name: str) -> dict[str, float]:
    """From Prometheus's own page, by what follows the name."""
    lines = fetch(f"http://127.0.0.1:{stack.ports['PROMETHEUS_PORT']}/metrics").splitlines()
    found = (line.removeprefix(name).rpartition(" ") for line in lines if line.startswith((f"{name} ", f"{name}{{")))
    return {labels: float(value) for labels, _, value in found}


def _measure(stack: Any, runs: list[Any], exporter: psutil.Process) -> Iterator[Row]:
    def number(query: str) -> float:
        return float(stack.query(query)[0]["value"][1])

    prometheus = next(child for child in psutil.Process(stack.process.pid).children() if child.name() == "prometheus")
    time.sleep(SECONDS - 60)
    started, before, rounds = time.monotonic(), [cpu_seconds(part.pid) for part in (exporter, prometheus)], []
    while time.monotonic() - started < 60:
        rounds.append(_own_figures(stack, "prometheus_rule_group_last_duration_seconds"))
        time.sleep(2)
    for name, process, then in zip(("The exporter", "Prometheus"), (exporter, prometheus), before, strict=True):
        share = (cpu_seconds(process.pid) - then) / (time.monotonic() - started)
        used = f"{share:.0%} of a core, {process.memory_info().rss / MB:.0f} MB"
        yield Row(f"{name} of {CLUSTERS} clusters", used, "one core", target="50%" if process is exporter else "")
    typical, slowest = (number(f"max(quantile_over_time({q}, scrape_duration_seconds[4m]))") for q in (0.5, 1))
    yield Row("Its scrapes", f"median {typical:.2f} s, slowest {slowest:.2f} s", "timeout: 2 s", target="1 s")
    answered = number('min(avg_over_time(up{job="dask-vitals"}[4m]) > 0)')
    yield Row("Scrapes answered", f"{answered:.1%}", f"{number('count(dask_vitals_scheduler_up == 1)'):.0f} clusters")
    for group, interval in _own_figures(stack, "prometheus_rule_group_interval_seconds").items():
        longest, name = max(seen[group] for seen in rounds), group.rpartition(";")[2].rstrip('"}')
        yield Row(f"Longest evaluation of {name}", f"{longest:.2f} s", f"every {interval:.0f} s", target="half of that")
    live, made = number("sum(scrape_samples_scraped)"), _own_figures(stack, "prometheus_tsdb_head_series")[""]
    jobs = number("sum(dask_vitals_jobs_total)")
    yield Row(f"Series after {jobs:,.0f} jobs", f"{made:,.0f}", f"in one scrape: {live:,.0f}")
    waits = []
    for index in range(5):
        started = time.time()
        runs[index].spike("someone")
        waits.append(stack.slack.wait_for(f"copy-{index}", "scatter")["time"] - started)
    yield Row("From a recorded spike to Slack", f"{min(waits):.1f} to {max(waits):.1f} s")
    yield Row("Other messages", str(len(stack.slack.messages) - len(waits)), target="0")


def run() -> Iterator[Row]:
    (statuses, job), stop, port = _real_records(), threading.Event(), free_port()
    with tempfile.TemporaryDirectory() as home, closing(Stack(Path(home))) as stack, cluster() as made:
        (targets := stack.home / "data/targets").mkdir(parents=True)
        (targets / "site").write_text(f"127.0.0.1:{port}")
        (folder := stack.home / "site").mkdir(mode=0o700)
        runs = [WrittenRun(folder, f"copy-{number}") for number in range(CLUSTERS)]
        threading.Thread(target=_replay, args=(runs, statuses, job, stop), daemon=True).start()
        exporter = made.spawn("exporter", "-m", "dask_vitals", "serve", "--directory", folder, "--port", port)
        try:
            url = f"http://127.0.0.1:{port}/metrics"
            wait_for(lambda: fetch(url).count("\ndask_vitals_run_up{") == CLUSTERS)
            _write_history(fetch(url), port, stack.home / "data")
            yield from _measure(stack.start(), runs, psutil.Process(exporter.pid))
        finally:
            stop.set()
