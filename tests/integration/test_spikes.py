"""Spikes that do not look like the known workloads."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Queue

import dask_vitals
from dask_vitals.scheduler.core.watcher import TICK_SECONDS
from tests import mischief
from tests.harness.cluster import MiB
from tests.harness.waiting import wait, wait_for


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(spike_threshold="64MiB").start(workers=1)


def causes(incidents):
    return sorted((incident.cause, incident.client) for incident in incidents)


@pytest.mark.parametrize(("count", "nbytes"), [(150, MiB), (2500, 50_000)])
def test_small_graphs_add_up(cluster, count, nbytes):
    client = cluster.client()
    futures = [client.submit(len, os.urandom(nbytes), pure=False) for _ in range(count)]
    wait(futures)
    (spike,) = cluster.wait_for_incidents("memory_spike")
    assert (spike.cause, spike.client) == ("graph_data", client.id)
    assert spike.payload_bytes == pytest.approx(count * nbytes, rel=0.15)


def test_python_objects_are_data_although_they_pickle_small(cluster):
    client, table = cluster.client(), mischief.Opaque(1)
    table.data = [{"id": number} for number in range(700_000)]
    client.submit(mischief.nothing, table, pure=False).result()
    (spike,) = cluster.wait_for_incidents("memory_spike")
    assert (spike.cause, spike.client) == ("graph_data", client.id)
    assert spike.payload_bytes < spike.growth_bytes / 5


@pytest.mark.core
def test_a_result_is_measured_not_estimated(cluster):
    client = cluster.client()
    client.submit(mischief.Opaque, 100 * MiB).result()
    (spike,) = cluster.wait_for_incidents("memory_spike")
    assert (spike.cause, spike.client) == ("result_gather", client.id)
    assert spike.payload_bytes == pytest.approx(100 * MiB, rel=0.01)


def test_two_culprits_at_once_are_both_named(cluster):
    sender, fetcher = cluster.client("sender"), cluster.client("fetcher")
    result, data = fetcher.submit(os.urandom, 200 * MiB), os.urandom(150 * MiB)
    wait(result)
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(lambda: sender.submit(len, data, pure=False).result())
        assert len(result.result()) > sent.result()
    spikes = cluster.wait_for_incidents("memory_spike", count=2)
    assert causes(spikes) == [("graph_data", sender.id), ("result_gather", fetcher.id)]


def test_a_result_that_two_clients_want_is_not_pinned_on_the_wrong_one(cluster):
    bystander, fetcher = cluster.client("bystander"), cluster.client("fetcher")
    futures = [client.submit(os.urandom, 100 * MiB, key="shared") for client in (bystander, fetcher)]
    wait(futures[0])
    futures[1].result()
    (spike,) = cluster.wait_for_incidents("memory_spike")
    assert spike.cause == "result_gather"
    assert spike.client in (None, fetcher.id)


def test_busy_bystanders_are_not_blamed_for_an_unrelated_rise(cluster):
    bystander, admin, stop = cluster.client("bystander"), cluster.client("admin"), []

    def keep_busy():
        while not stop:
            bystander.submit(bytes, os.urandom(MiB), pure=False).result()

    with ThreadPoolExecutor() as pool:
        busy = pool.submit(keep_busy)
        cluster.wait_for_metric("graphs_total", lambda graphs: graphs > 100)
        admin.run_on_scheduler(mischief.hold, 300 * MiB)
        cluster.catch_up()
        stop.append(True)
        busy.result()
    assert causes(cluster.wait_for_incidents("memory_spike")) == [("unknown", None)]


def test_a_spike_of_one_tick_shows_below_an_earlier_high(make_cluster):
    cluster = make_cluster(spawn_exporter="false").start(workers=0, preload=())
    client = cluster.client()
    client.run_on_scheduler(mischief.hold, 500 * MiB, 0)
    dask_vitals.watch(client)
    cluster.spawn("exporter", "-m", "dask_vitals", "serve")
    before = cluster.wait_for_metric("memory_peak_bytes")("memory_peak_bytes")
    assert TICK_SECONDS < 0.2
    client.run_on_scheduler(mischief.hold_for_a_tick, 200 * MiB)
    scrape = cluster.wait_for_metric("memory_peak_bytes", lambda peak: peak > before + 180 * MiB)
    assert scrape("memory_peak_bytes") < before + 250 * MiB


def test_published_data_and_task_errors_are_their_own_causes(cluster):
    client = cluster.client()
    queue = Queue("results", client=client)
    for _ in range(10):
        queue.put(os.urandom(10 * MiB))
    assert causes(cluster.wait_for_incidents("memory_spike")) == [("published_data", client.id)]
    since = time.time()
    failed = client.map(mischief.fail_with, [10 * MiB] * 12, pure=False)
    wait(failed)
    assert causes(cluster.wait_for_incidents("memory_spike", since=since)) == [("task_errors", client.id)]
    held = cluster.wait_for_metric("memory_held_bytes", lambda nbytes: nbytes > 100 * MiB, holder="task_errors")
    assert held("memory_held_bytes", holder="published_data") == pytest.approx(100 * MiB, rel=0.05)


def test_a_queue_names_no_client_when_there_are_several(cluster):
    cluster.client("bystander")
    Queue("results", client=cluster.client()).put(os.urandom(100 * MiB))
    assert causes(cluster.wait_for_incidents("memory_spike")) == [("published_data", None)]


def test_the_probe_keeps_no_payload_alive(cluster):
    client = cluster.client()
    before = cluster.wait_for_metric("memory_resident_bytes")("memory_resident_bytes")
    client.submit(bytes, os.urandom(150 * MiB), pure=False).result()
    client.scatter(os.urandom(150 * MiB), direct=False, hash=False)
    client.submit(mischief.nothing).result()  # Dask itself holds a stream's last message.
    scrape = cluster.wait_for_metric("phase_bytes_total", lambda nbytes: nbytes > 100 * MiB, phase="scatter")
    assert scrape("phase_memory_growth_bytes_total", phase="scatter") > 100 * MiB
    wait_for(lambda: cluster.scrape()("memory_resident_bytes") < before + 50 * MiB)
    assert cluster.wait_for_metric("phase_inflight_bytes", lambda nbytes: nbytes == 0)


LOCAL_CLUSTER = """
import os, dask, dask_vitals
from distributed import Client; from tests.harness.cluster import catch_up
if __name__ == "__main__":
    with Client(n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0", name="me") as client:
        dask_vitals.watch(client)
        own = [b"x" * 2**20 + bytes([n]) for n in range(250)]
        client.submit(len, own[0]).result()
        direct = client.gather(client.submit(os.urandom, 200 * 2**20), direct=True)
        catch_up(dask.config.get("vitals.directory"))
        relayed = client.submit(os.urandom, 150 * 2**20).result()
"""


@pytest.mark.core
def test_in_a_local_cluster_only_the_schedulers_own_share_counts(make_cluster):
    cluster = make_cluster()
    cluster.run_script(LOCAL_CLUSTER)
    (spike,) = cluster.explain()
    assert (spike["cause"], spike["client"][:10]) == ("result_gather", "Client-me-")
    assert spike["payload_bytes"] == pytest.approx(150 * MiB, rel=0.01)
    assert spike["growth_bytes"] < 200 * MiB
    assert spike["site"] == "program.py:11"
    assert "shares a process" in spike["summary"]


def test_the_probe_keeps_nothing_of_clients_that_have_left(cluster):
    def works():
        import gc

        return sum(type(thing).__name__ == "Work" for thing in gc.get_objects())

    admin = cluster.client("admin")
    for size in (1, MiB) * 8:
        with cluster.client() as client:
            client.submit(len, bytes(size), pure=False).result()
    wait_for(lambda: admin.run_on_scheduler(works) < 8)
