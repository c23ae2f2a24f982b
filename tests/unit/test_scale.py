import json
import os
import random
import time
from dataclasses import replace

import psutil
import pytest
from click.testing import CliRunner

from dask_vitals.commands.cli import main
from dask_vitals.common.recording import layout
from dask_vitals.display import html
from dask_vitals.display.thinning import thinned
from dask_vitals.model import Liveness, MiB, OpenJobs, Recording, Status, TimelinePoint
from dask_vitals.reader.diagnosis import diagnose
from dask_vitals.reader.observe.fleet import Fleet
from tests.harness.recordings import WrittenRun, closed_recording, explain, rise, run_named
from tests.unit.test_findings import job


def test_a_live_run_comes_first_and_ended_ones_hold_no_descriptor(tmp_path):
    live = WrittenRun(tmp_path, "live")
    os.utime(live.writer.path, (0, 0))
    for number in range(120):
        closed_recording(tmp_path, f"ended-{number}", rises=0)
    before, fleet = psutil.Process().num_fds(), Fleet(lambda: [tmp_path])
    fleet.poll()
    assert live.writer.path in fleet.members
    assert len(fleet.members) < 100
    fleet.poll(), fleet.poll()
    assert len(fleet.members) == 121
    assert psutil.Process().num_fds() <= before + 1


def test_thinning_keeps_the_extremes_and_the_top_of_each_spike():
    chance = random.Random(0)
    timeline = [TimelinePoint(float(second), chance.randrange(MiB), "idle", 0, 0.0) for second in range(20_000)]
    peaks = {5000: {"rss": 9 * MiB}, 5003: {"rss": 8 * MiB}, 5004: {"lag": 7.0}, 5005: {"tasks": 9}, 9: {"busy": 1.0}}
    for second, figures in peaks.items():
        timeline[second] = replace(timeline[second], **figures)
    kept = thinned(Recording(run_named(), episodes=(rise(5003),), timeline=tuple(timeline)), 10).timeline
    assert len(kept) < 1000
    assert {timeline[second] for second in peaks} <= set(kept)
    assert list(kept) == sorted(kept, key=lambda point: point.time)


def test_a_page_keeps_under_its_limit_and_says_what_it_left_out(tmp_path):
    recording = Recording(run_named(), Status(0.0, closed=True), episodes=(rise(1),))
    [spike] = diagnose(recording, Liveness(False))
    incidents = [replace(spike, evidence="<" * 2000) for _ in range(1500)]
    html.write(tmp_path / "page.html", [(recording, [*incidents, replace(spike, headline="worst", peak_bytes=2**40)])])
    page = (tmp_path / "page.html").read_text()
    assert len(page.encode()) < 10**7
    assert "Worst" in page
    assert f"{1501 - page.count('<article'):,} incidents." in page


@pytest.mark.parametrize(
    ("options", "clusters"),
    [
        (("--cluster", "etl-*"), ["etl-old", "etl-new"]),
        (("--since", "2h"), ["etl-new", "other"]),
        (("--until", "1 day ago"), ["etl-old"]),
        (("--cluster", "other", "--since", "2020-01-01 14:30 UTC"), ["other"]),
    ],
)
def test_picking_by_cluster_and_time(tmp_path, options, clusters):
    for name, age in (("etl-old", 200_000), ("etl-new", 60), ("other", 30)):
        run = WrittenRun(tmp_path, name, started=time.time() - age - 5)
        run.spike("someone", time.time() - age)
    found = json.loads(explain(tmp_path, "--json", *options).stdout)["incidents"]
    assert [incident["cluster"] for incident in found if incident["kind"] == "memory_spike"] == clusters


def test_a_wrong_time_is_refused_with_examples(tmp_path):
    result = explain(tmp_path, "--since", "yesterday")
    assert (result.exit_code, "such as 2h" in result.output) == (2, True)


@pytest.mark.parametrize("command", ["explain", "jobs"])
def test_a_long_listing_has_the_same_words_as_a_laid_out_one(tmp_path, monkeypatch, command):
    for name in ("[bold]one", "two", "three"):
        run = WrittenRun(tmp_path, name)
        run.spike("ada")
        run.writer.write(layout.JOBS, job(tasks=20_000, cpu=2))
        run.writer.write(layout.OPEN_JOBS, OpenJobs((), 1))
        run.writer.write(layout.STATUS, Status(time.time(), closed=True))

    def words(most):
        monkeypatch.setattr("dask_vitals.display.terminal.MOST_LAID_OUT", most)
        return CliRunner().invoke(main, [command, str(tmp_path)], catch_exceptions=False).stdout

    laid_out, plain = words(100), words(1)
    assert laid_out.split() == plain.split()
    assert ("[bold]one" in plain, laid_out != plain) == (True, True)
