"""Accounts of real jobs, against the CPU time of their tasks. `benchmarks/advice.py` compares their wall time."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest

import dask_vitals
from dask_vitals.model import VitalsError
from tests import jobs, mischief
from tests.harness.cluster import MiB, cli
from tests.harness.waiting import wait_for


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    made = make_module_cluster().start()
    made.client("warm-up").run(exec, "import tests.jobs")
    return made


def jobs_of(client):
    return [job for job in dask_vitals.report(client, last=100).jobs if job["client"] == client.id]


def watched(cluster, name):
    dask_vitals.watch(client := cluster.client(name))
    return client


def causes(job):
    """Other tests may take the cores."""
    return [finding["cause"] for finding in job["findings"] if finding["cause"] != "busy_machine"]


@pytest.mark.core
def test_a_jobs_account_adds_up(cluster):
    client = watched(cluster, "alone")
    started = time.monotonic()
    jobs.fetch(client, jobs.burn, [0.25] * 12)
    (job,) = jobs_of(client)
    assert (job["state"], job["tasks"], causes(job)) == ("finished", 12, [])
    assert job["site"].startswith("jobs.py:")
    assert "client_build" not in job["estimated"]
    assert 12 * 0.25 / 2 <= job["duration_seconds"] <= time.monotonic() - started
    assert sum(job["phase_seconds"].values()) == pytest.approx(job["duration_seconds"], abs=0.005)
    assert job["worker_seconds"]["cpu"] == pytest.approx(12 * 0.25, rel=0.15)
    assert sum(job["worker_seconds"].values()) == pytest.approx(2 * job["phase_seconds"]["compute"], rel=0.05)
    assert job["operations"][0]["name"] == "burn"
    assert min(job["bytes_in"], job["bytes_out"]) > 0
    assert min(job["scheduler_peak_bytes"], job["worker_peak_bytes"]) > 30 * MiB


def test_a_long_download_is_part_of_its_job(cluster):
    client = watched(cluster, "patient")
    client.submit(mischief.SlowToSend, 20 * MiB, pure=False).result()
    (job,) = jobs_of(client)
    assert job["duration_seconds"] >= job["phase_seconds"]["result_gather"] >= 4
    assert job["bytes_out"] == pytest.approx(20 * MiB, rel=0.01)


def two_at_once(cluster, *functions):
    """The CPU time in each job's account, and that of its tasks."""
    clients, amounts = [watched(cluster, name) for name in ("small", "large")], ([0.25] * 12, [0.5] * 10)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(jobs.fetch, clients, functions, amounts))
    for client, tasks in zip(clients, amounts, strict=True):
        (job,) = jobs_of(client)
        assert job["tasks"] == len(tasks)
        assert "worker_seconds" in job["estimated"]
        yield job["worker_seconds"]["cpu"], sum(tasks)


def test_two_clients_at_once_each_get_their_own_time(cluster):
    for found, burnt in two_at_once(cluster, jobs.burn, lambda seconds: jobs.burn(seconds)):
        assert found == pytest.approx(burnt, rel=0.15)


def test_two_clients_that_run_one_function_share_its_time(cluster):
    """Heartbeats sample whose task runs, which is coarse for a job this short. test_job_shares.py has long ones."""
    found, burnt = zip(*two_at_once(cluster, jobs.burn, jobs.burn), strict=True)
    assert sum(found) == pytest.approx(sum(burnt), rel=0.05)
    assert found == pytest.approx(burnt, abs=0.15 * sum(burnt))


def test_tasks_that_two_jobs_share_count_once(cluster):
    first, second = watched(cluster, "first"), watched(cluster, "second")
    graph = dask.delayed(sum)([dask.delayed(jobs.burn, pure=True)(0.25, number) for number in range(8)])
    futures = [first.compute(graph), second.compute(graph)]
    assert [future.result() for future in futures] == [2, 2]
    found = jobs_of(first) + jobs_of(second)
    assert sorted(job["tasks"] for job in found) == [0, 9]
    assert sum(job["worker_seconds"]["cpu"] for job in found) == pytest.approx(2, rel=0.15)


@pytest.mark.core
def test_failed_and_cancelled_jobs_say_so(cluster):
    failing, leaving = watched(cluster, "failing"), watched(cluster, "leaving")
    with pytest.raises(ValueError, match="invalid literal"):
        failing.compute(dask.delayed(sum)([dask.delayed(int)(text) for text in "12x4"])).result()
    futures = leaving.map(abs, range(50), resources={"none": 1})
    wait_for(lambda: jobs_of(leaving))
    assert jobs_of(leaving)[0]["state"] == "running"
    leaving.cancel(futures)
    wait_for(lambda: jobs_of(leaving)[0]["state"] == "cancelled")
    assert jobs_of(leaving)[0]["phase_seconds"]["compute"] < 0.01 < jobs_of(leaving)[0]["phase_seconds"]["waiting"]
    assert [job["state"] for job in jobs_of(failing)] == ["failed"]


def test_a_job_that_is_given_up_at_its_last_task_is_cancelled(cluster):
    client = watched(cluster, "impatient")
    last = dask.delayed(mischief.wait_until_there_is)(str(gate := cluster.home / "gate"))
    future = client.compute(dask.delayed(mischief.nothing)(last, [dask.delayed(abs)(n) for n in range(200)]))
    wait_for(lambda: sum(op["tasks"] for job in jobs_of(client) for op in job["operations"]) == 200)
    future.cancel()
    wait_for(lambda: jobs_of(client)[0]["state"] != "running")
    gate.touch()
    assert [(job["state"], job["findings"]) for job in jobs_of(client)] == [("cancelled", [])]


def test_single_submissions_make_a_handful_of_jobs(cluster):
    client = cluster.client("one-at-a-time")
    for number in range(300):
        client.submit(abs, number, pure=False).result()
    found = jobs_of(client)
    assert len(found) <= 3
    assert sum(job["tasks"] for job in found) == sum(job["submissions"] for job in found) == 300
    assert "client_build" in found[0]["estimated"]


def test_a_skewed_job_gets_its_finding_everywhere_but_in_slack(cluster):
    client = watched(cluster, "<b>skewed</b>")
    jobs.skewed(client)
    assert causes(jobs_of(client)[0]) == ["skew"]
    shown = dask_vitals.report(client, last=1)
    assert "Finding: One `doze` task ran for" in str(shown)
    assert "&lt;b&gt;skewed" in shown._repr_html_()
    scrape = cluster.wait_for_metric("job_duration_seconds", client="<b>skewed</b>")
    assert not scrape.all("incident_message")
    listed = json.loads(cli("jobs", cluster.directory, "--json").stdout)["jobs"]
    assert [job["started"] for job in listed] == sorted(job["started"] for job in listed)
    assert causes(listed[-1]) == ["skew"]
    assert cluster.complaints() == []


def test_a_job_that_its_scheduler_did_not_outlive_is_interrupted(make_cluster):
    cluster = make_cluster(spawn_exporter="false").start(workers=0)
    _held = cluster.client().map(abs, range(5))

    def states():
        return [job["state"] for job in json.loads(cli("jobs", cluster.directory, "--json").stdout)["jobs"]]

    wait_for(lambda: states() == ["running"])
    os.kill(cluster.scheduler.pid, signal.SIGKILL)
    wait_for(lambda: states() == ["interrupted"])


SHORT_SCRIPT = """
import dask_vitals
from distributed import Client
with Client(processes=False, n_workers=1, dashboard_address=None) as client:
    dask_vitals.watch(client)
    client.gather(client.map(abs, range(7)))
"""


@pytest.mark.core
def test_a_script_that_ends_at_once_keeps_its_job(make_cluster):
    cluster = make_cluster(spawn_exporter="false")
    cluster.run_script(SHORT_SCRIPT)
    (job,) = json.loads(cli("jobs", cluster.directory, "--json").stdout)["jobs"]
    assert (job["state"], job["tasks"], job["site"]) == ("finished", 7, "program.py:6")


def test_a_report_on_a_cluster_that_is_not_watched_says_what_to_call(make_cluster):
    client = make_cluster().start(workers=0, preload=()).client()
    with pytest.raises(VitalsError, match=r"dask_vitals\.watch\(client\)"):
        dask_vitals.report(client)
