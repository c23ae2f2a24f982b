import os
import warnings

import dask
import dask.array as da
import numpy as np
import pytest

import dask_vitals
from tests import mischief
from tests.harness.cluster import MiB, PeakMemory
from tests.harness.waiting import wait, wait_for


@pytest.mark.core
def test_a_large_result_is_refused_before_it_is_fetched(make_cluster):
    cluster = make_cluster(guard__max_result_size="50MiB").start(workers=1)
    client, other = cluster.client(), cluster.client("other")
    before = cluster.wait_for_metric("memory_resident_bytes")("memory_resident_bytes")
    for make in (os.urandom, mischief.Opaque):  # Dask's estimate is right for the first only.
        future = client.submit(make, 200 * MiB)
        with PeakMemory(cluster.scheduler.pid) as memory, pytest.raises(MemoryError) as refusal:
            future.result()
        assert all(words in str(refusal.value) for words in ("200 MiB", "50 MiB", "direct=True", "to_parquet"))
        assert memory.peak < before + 30 * MiB
        assert client.gather(future, direct=True) is not None
        assert len(other.submit(os.urandom, 10 * MiB, pure=False).result()) == 10 * MiB
    incidents = cluster.wait_for_incidents("guard")
    assert {(i.kind, i.cause, i.client) for i in cluster.incidents()} == {("guard", "result_gather", client.id)}
    assert incidents[0].headline == "crash prevented: refused a result download of 200 MiB"


def test_auto_counts_transfers_that_are_under_way(make_cluster):
    cluster = make_cluster(guard__max_result_size="auto", memory_limit="500MiB").start(workers=1)
    clients = [cluster.client(name) for name in ("first", "second")]
    futures = [client.submit(os.urandom, 250 * MiB, pure=False) for client in clients]
    for future in futures:
        wait(future)
    # The worker holds its answers back, so the first gather is still waiting when the second arrives.
    gate = cluster.home / "gate"
    clients[0].run(mischief.close_gate, str(gate))
    first = []

    async def fetch():
        first.append(await futures[0]._result())

    clients[0].loop.add_callback(fetch)
    cluster.wait_for_metric("phase_active", phase="result_gather")
    with pytest.raises(MemoryError, match="has room for"):
        futures[1].result()
    gate.touch()
    wait_for(lambda: first)
    cluster.wait_for_metric("phase_inflight_bytes", lambda nbytes: nbytes == 0)
    assert len(futures[1].result()) == 250 * MiB


@pytest.mark.core
def test_a_large_graph_is_refused_before_its_tasks_are_built(make_cluster):
    cluster = make_cluster(guard__max_tasks=1000).start(workers=1)
    client = cluster.client()
    with pytest.raises(MemoryError, match="more than the limit of 1,000"):
        client.compute(da.arange(2000, chunks=1).sum()).result()
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.transition_counter) == 0
    assert client.compute(da.arange(2000, chunks=100).sum()).result() == 1999000
    (refusal,) = cluster.wait_for_incidents("guard")
    assert (refusal.cause, refusal.client) == ("graph_tasks", client.id)


def test_warn_lets_the_work_through_and_tells_that_client_alone(make_cluster):
    cluster = make_cluster(guard__max_result_size="1MiB", guard__action="warn").start(workers=1)
    client, other, overheard = cluster.client(), cluster.client("other"), []
    other.subscribe_topic("warn", overheard.append)
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        assert len(client.submit(os.urandom, 5 * MiB).result()) == 5 * MiB
        wait_for(lambda: [warning for warning in shown if "This result is 5 MiB" in str(warning.message)])
    other.submit(mischief.nothing).result()
    assert overheard == []
    assert [incident.severity for incident in cluster.wait_for_incidents("guard")] == ["info"]


@pytest.mark.core
@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_a_refusal_spares_other_futures_and_is_the_same_when_tried_again(make_cluster):
    cluster = make_cluster(guard__max_graph_size="1MiB").start(workers=1)
    watched, unwatched = cluster.client("watched"), cluster.client("unwatched")
    dask_vitals.watch(watched)
    heavy, small, kept = os.urandom(2 * MiB), dask.delayed(abs, pure=True)(-1), []
    for _ in range(3):
        with pytest.raises(MemoryError) as refusal:
            watched.submit(len, heavy)
        kept.append(refusal)  # As a notebook keeps the traceback.
    earlier = [client.compute(small) for client in (watched, unwatched)]
    assert [future.result() for future in earlier] == [1, 1]
    with pytest.raises(MemoryError):
        unwatched.compute([small, dask.delayed(len)(heavy)])[1].result()
    for client in (watched, unwatched):
        client.submit(abs, -2, pure=False).result()  # Behind any report of the refusal.
    assert [future.status for future in earlier] == ["finished", "finished"]


def test_a_heavy_graph_is_refused_and_a_watched_client_never_sends_it(make_cluster):
    cluster = make_cluster(guard__max_graph_size="10MiB").start(workers=1)
    watched, unwatched = cluster.client("watched"), cluster.client("unwatched")
    dask_vitals.watch(watched)
    heavy = da.from_array(np.random.default_rng(0).random(4_000_000), chunks=1_000_000).sum()
    with pytest.raises(MemoryError, match=r"float64 NumPy array of 31 MiB.*da\.from_zarr"):
        watched.compute(heavy)
    cluster.wait_for_incidents("guard")
    assert cluster.recording().status.values["graphs_total"] == 0
    with pytest.raises(MemoryError, match="more than the 10 MiB allowed"):
        unwatched.compute(heavy).result()
    refusals = cluster.wait_for_incidents("guard", count=2)
    assert [(i.cause, i.client) for i in refusals] == [("graph_data", watched.id), ("graph_data", unwatched.id)]
    for client in (watched, unwatched):
        assert client.compute(da.arange(100, chunks=10).sum()).result() == 4950


def test_limits_below_the_size_of_light_work_hold_too(make_cluster):
    client = make_cluster(guard__max_graph_size="50kB", guard__max_result_size="50kB").start(workers=1).client()
    assert client.submit(len, bytes(10_000)).result() == 10_000
    with pytest.raises(MemoryError, match="max-graph-size"):
        client.submit(len, bytes(100_000)).result()
    with pytest.raises(MemoryError, match="max-result-size"):
        client.submit(os.urandom, 100_000).result()
