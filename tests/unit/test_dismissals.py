"""Diagnosis drops nothing without a reason that explain shows."""

import json
import time
from dataclasses import replace

from dask_vitals.common.recording import layout
from dask_vitals.model import Contribution, Departures, Failures, KiB, MiB, OpenEpisodes, Status
from dask_vitals.reader.observe.survey import survey
from tests.harness.recordings import explain, rise, writer_in

LARGE_EXCEPTIONS = Failures(9, 1.0, 1.0, False, 20, 400 * KiB, "decode", "ada", exception="UnicodeDecodeError")


def recorded(directory, *episodes):
    writer = writer_in(directory, send_threshold=MiB)
    for episode in episodes:
        writer.write(layout.EPISODES, episode)
    writer.write(layout.OPEN, OpenEpisodes(ended=len(episodes)))
    writer.write(layout.STATUS, Status(time.time(), closed=True))
    writer.close()
    return directory


def test_tasks_that_all_fail_with_large_exceptions_are_sent(tmp_path):
    assert [(i.cause, i.outcome) for i in survey(recorded(tmp_path, LARGE_EXCEPTIONS)).incidents] == [
        ("all_tasks", "sent")
    ]


def test_the_spike_of_those_exceptions_covers_them_and_says_so(tmp_path):
    spike = replace(rise(1), contributions=(Contribution("task_errors", 1.0, "ada", *[200 * MiB] * 3),))
    found = survey(recorded(tmp_path, spike, LARGE_EXCEPTIONS)).incidents
    assert {(i.cause, i.outcome) for i in found} == {("task_errors", "sent"), ("all_tasks", "covered")}


def test_an_episode_that_is_no_incident_is_shown_with_its_reason(tmp_path):
    small = replace(rise(1), growth_bytes=MiB, contributions=())
    recorded(tmp_path, small, Departures(2, 1.0, 0.0, False, {"signal": 1}, 4, 1, False), rise(3))
    assert "idle workers were stopped by a signal" in " ".join(explain(tmp_path).stdout.split())
    found = json.loads(explain(tmp_path, "--json").stdout)
    assert ([one["kind"] for one in found["dismissed"]], len(found["incidents"])) == (
        ["memory_spike", "worker_loss"],
        1,
    )
