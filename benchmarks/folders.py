"""A folder of many old recordings, and one of a few full ones.

The 1,000 recordings have five minutes, three incidents and five jobs each. The full ones have every ring full.
"""

from __future__ import annotations

import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.common import MB, Row, cluster
from benchmarks.cpu import one_at_a_time
from dask_vitals.common.recording import layout
from dask_vitals.common.recording.writer import Writer
from dask_vitals.model import PHASES, OpenEpisodes, OpenJobs, Recording, TimelinePoint
from dask_vitals.reader.observe.survey import survey
from tests.harness.cluster import clean_env
from tests.harness.recordings import spike

DAY = 86400


def _write(directory: Path, real: Recording, number: int, largest: int, timeline: int, jobs: int) -> None:
    """The real run's status and job, as of a day ago."""
    assert real.status
    began, chance = time.time() - DAY - timeline, random.Random(number)
    writer = Writer(directory, replace(real.run, id=f"run-{number}", cluster=f"old-{number}", started=began), print)
    for step in range(largest):
        writer.write(layout.EPISODES, replace(spike(step), started=began + step * timeline / largest))
    for step in range(timeline):
        rss, held = chance.randrange(100 * MB, 200 * MB), chance.randrange(1000 * MB)
        phase = PHASES[step // 20 % len(PHASES)]
        writer.write(
            layout.TIMELINE, TimelinePoint(round(began + step, 2), rss, phase, chance.randrange(9999), 0.0, held, 0.5)
        )
    for step in range(jobs):
        writer.write(layout.JOBS, replace(real.jobs[0], id=step, started=began + step * timeline / jobs))
    writer.write(layout.OPEN_JOBS, OpenJobs((), jobs))
    writer.write(layout.OPEN, OpenEpisodes(ended=largest))
    writer.write(layout.STATUS, replace(real.status, time=began + timeline, closed=True, values={}))
    writer.close()
    os.utime(writer.path, (began + timeline,) * 2)


def _command(*arguments: object) -> tuple[float, float]:
    """Its seconds and its peak megabytes."""
    started, command = time.monotonic(), [sys.executable, "-m", "dask_vitals", *map(str, arguments)]
    process = subprocess.Popen(command, env=clean_env(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.monotonic() - started, usage.ru_maxrss * 1024 / MB


def _until_served(made: Any) -> float:
    started = time.monotonic()
    limited = f"ulimit -n 1024; exec {sys.executable} -m dask_vitals serve"
    serving = made.spawn("serve", "-c", limited, python="sh")
    made.wait_for_metric("scheduler_up", dask_cluster="test")
    seconds = time.monotonic() - started
    serving.terminate()
    serving.wait()
    return seconds


def _against_one(name: str, command: Sequence[object], many: Path, one: Path, target: str) -> Row:
    """The median of three runs. One recording of the same kind shows what starting the program takes."""
    (seconds, peak), (alone, _) = (sorted(_command(*command, path) for _ in range(3))[1] for path in (many, one))
    return Row(name, f"{seconds:.1f} s, {peak:.0f} MB", f"one recording: {alone:.1f} s", target=target)


def run() -> Iterator[Row]:
    with cluster(spawn_exporter="false") as made:
        one_at_a_time(made.start(workers=1).client(), 5)
        made.catch_up(4)
        real, alone = survey(made.directory, jobs=True).runs[0][0], _until_served(made)
        for number in range(1000):
            _write(made.directory, real, number, largest=3, timeline=300, jobs=5)
        yield Row(
            "serve, until a live run among 1,000 old ones", f"{_until_served(made):.2f} s", f"alone: {alone:.2f} s"
        )
        old, full = made.home / "one-old", made.home / "one-full"
        _write(old, real, 0, largest=3, timeline=300, jobs=5)
        for command in ("explain", "jobs"):
            yield _against_one(f"{command} over 1,000 recordings", [command], made.directory, old, "2 s")
        counts = layout.EPISODES.cell_count, layout.TIMELINE.cell_count, layout.JOBS.cell_count
        for number, directory in enumerate([full] + 10 * [made.home / "full"]):
            _write(directory, real, number, *counts)
        page = "explain", "--html", made.home / "page.html"
        yield _against_one("The HTML report of ten full recordings", page, made.home / "full", full, "5 s")
