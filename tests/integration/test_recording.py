import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from dask_vitals.common.recording import folder, layout
from dask_vitals.model import LiveState, Status, TimelinePoint
from dask_vitals.reader.observe.survey import survey
from tests.harness.cluster import MiB
from tests.harness.recordings import closed_recording, rise, writer_in
from tests.harness.waiting import wait_for


def _write_until_killed(directory, name, ready):
    writer = writer_in(directory, name)
    for number in range(10**9):
        writer.write(layout.LIVE_STATE, LiveState(time.time(), number))
        writer.write(layout.STATUS, Status(time.time(), values={f"value-{n}": number for n in range(500)}))
        writer.write(layout.EPISODES, rise(number))
        writer.write(layout.TIMELINE, TimelinePoint(time.time(), number, "idle", 0, 0.0))
        if number == 0:
            os.write(ready, b"!")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.costly
def test_200_kills_while_writing_leave_200_readable_recordings(tmp_path):
    chance, (ready, signal_ready) = random.Random(0), os.pipe()
    for number in range(200):
        child = multiprocessing.get_context("fork").Process(
            target=_write_until_killed, args=(tmp_path, str(number), signal_ready)
        )
        child.start()
        os.read(ready, 1)
        time.sleep(chance.uniform(0, 0.005))  # The random moment.
        os.kill(child.pid, signal.SIGKILL)
        child.join()
    runs = survey(tmp_path, timeline=True).runs
    assert len(runs) == 200
    for recording, incidents in runs:
        assert recording.timeline
        assert len(set(recording.status.values.values())) == 1
        assert [episode.id for episode in recording.episodes] == list(range(len(recording.episodes)))
        assert 0 <= recording.live_state.rss - recording.episodes[-1].id <= 1
        assert [incident.kind for incident in incidents].count("death") == 1


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: os.truncate(path, 0)], ids=["deleted", "truncated"])
def test_the_scheduler_and_its_metrics_outlive_the_file(make_cluster, harm):
    cluster = make_cluster().start(workers=0)
    client = cluster.client()
    cluster.wait_for_metric("scheduler_up")
    (path,) = folder.recordings(cluster.directory)
    harm(path)
    wait_for(lambda: survey(cluster.directory).alive)
    cluster.client("second")
    assert cluster.wait_for_metric("clients", lambda clients: clients == 2)("incidents_total") == 0
    assert client.nthreads() == {}


def test_a_full_disk_is_one_message_and_no_harm(make_cluster):
    def fill_the_disk():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (MiB, MiB))

    cluster = make_cluster().start(workers=0)
    client = cluster.client()
    client.run_on_scheduler(fill_the_disk)
    scrape = cluster.wait_for_metric("recording_errors_total", lambda errors: errors >= 2)
    assert (scrape("scheduler_state"), scrape("incidents_total"), client.nthreads()) == (1, 0, {})
    (line,) = cluster.complaints()
    assert "cannot write" in line


IN_PROCESSES = """
import os, sys
from dask_vitals.reader.observe import parallel, survey

def read():
    found = survey.survey(sys.argv[1], jobs=True, timeline=True, reduce=note)
    return found.runs, found.incidents, [(problem.wrong, problem.fix) for problem in found.problems]

def note(recording, files):
    os.write(1, b"here\\n" if os.getpid() == parent else b"forked\\n")
    return recording

parent, os.sched_getaffinity = os.getpid(), lambda pid: {0, 1}
alone = read()
parallel._WORTH_BYTES = 0
assert read() == alone and len(alone[2]) == 1
"""


def test_a_large_folder_is_read_in_several_processes_to_the_same_result(tmp_path):
    for name in "abc":
        closed_recording(tmp_path, name)
    (tmp_path / "damaged.vitals").write_text("something else")
    done = subprocess.run([sys.executable, "-c", IN_PROCESSES, tmp_path], capture_output=True, text=True, timeout=120)
    assert (done.stdout.split(), done.stderr) == (["here"] * 3 + ["forked"] * 3, "")
