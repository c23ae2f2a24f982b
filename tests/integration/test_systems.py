"""The whole product under tests/simulated. `make systems` runs the unit tests there too."""

import sys

import pytest

from dask_vitals.reader.observe.survey import survey
from tests.harness.cluster import ROOT
from tests.harness.waiting import wait_for

PROGRAM = """
import os, sys, time, dask_vitals, distributed
dask_vitals.watch(client := distributed.Client(sys.argv[1], name="ada"))
client.submit(time.sleep, 1).result()
client.submit(os.urandom, 200 * 2**20).result()
"""


def hold_the_gil_on_another_thread(seconds):
    import threading
    import time

    def hold():
        time.sleep(0.5)  # Until the call that started it has returned.
        started, count = time.thread_time(), 10**6
        sum(range(count))
        sum(range(int(count * seconds / (time.thread_time() - started))))

    threading.Thread(target=hold).start()


@pytest.fixture(params=["macos", "windows"])
def cluster(request, make_cluster):
    env = {"VITALS_TEST_SYSTEM": request.param, "PYTHONPATH": f"{ROOT}/tests/simulated:{ROOT}"}
    return make_cluster(env=env, stall_threshold="1s").start(workers=1)


@pytest.mark.skipif(sys.platform != "linux", reason="the simulation is built on Linux")
def test_a_spike_a_freeze_and_a_death_are_told_with_every_hook_on(cluster):
    cluster.run_script(PROGRAM)
    cluster.wait_for_metric("incidents_total", kind="memory_spike", cause="result_gather")
    scrape = cluster.wait_for_metric("workers_watched")
    assert scrape("probe_errors_total") == 0

    cluster.client().run_on_scheduler(hold_the_gil_on_another_thread, 2)
    wait_for(lambda: "another thread held the GIL" in str(cluster.incidents("stall")), 60, cluster.incidents)

    cluster.scheduler.kill()
    cluster.wait_for_metric("scheduler_state", lambda state: state == 3, seconds=60)
    assert cluster.complaints() == []
    assert survey(cluster.directory, jobs=True).accounts
