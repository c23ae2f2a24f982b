import gc
from functools import partial

import dask
import dask.array as da
import psutil
import pytest

from tests import mischief
from tests.harness.cluster import MiB
from tests.harness.waiting import wait_for


def large_graph(offset=0):
    return da.arange(offset, offset + 12_000, chunks=1).sum()


def frozen(client):
    return client.run_on_scheduler(gc.get_freeze_count)


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(gc_relief="true").start(workers=0)


@pytest.mark.costly
def test_overlapping_and_failed_submissions_freeze_and_then_thaw(cluster):
    one, two = cluster.client("one"), cluster.client("two")
    unfrozen = frozen(one)

    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    futures = [one.compute(large_graph()), two.compute(large_graph(1))]
    assert two.submit(id, Unloadable(), pure=False).exception() is not None
    cluster.wait_for_metric("tasks", lambda tasks: tasks > 50_000)
    cluster.catch_up()
    scrape = cluster.scrape()
    assert frozen(one) > 400_000
    assert frozen(one) / 3 < scrape("gc_frozen_objects") < frozen(one) * 3
    for future in futures:
        future.cancel()
    wait_for(lambda: frozen(one) <= unfrozen)
    assert cluster.wait_for_metric("gc_relief_thaws_total")("gc_relief_pause_seconds_total") > 0
    assert one.run_on_scheduler(gc.isenabled)


@pytest.mark.costly
@pytest.mark.parametrize("busy", [False, True], ids=["idle between rounds", "never idle"])
def test_twenty_rounds_of_cyclic_payloads_leave_memory_flat(make_cluster, busy):
    # So that a freed payload leaves the resident memory, which otherwise shows only the highest level so far.
    cluster = make_cluster(gc_relief="true", env={"MALLOC_MMAP_THRESHOLD_": MiB}).start(workers=0)
    client, memory = cluster.client(), []
    background = client.compute(large_graph()) if busy else None
    for number in range(20):
        payload = dask.delayed(mischief.Cyclic(30 * MiB), traverse=False, name=f"payload-{number}")
        # Enough small tasks with it that the payload is frozen while it is alive.
        futures = client.compute([dask.delayed(id)(payload), da.arange(1500, chunks=1).sum()])
        wait_for(partial(client.run_on_scheduler, mischief.has_task, key=futures[0].key))
        client.cancel(futures)
        wait_for(partial(client.run_on_scheduler, mischief.has_task, key=futures[0].key, wanted=False))
        wait_for(lambda: client.run_on_scheduler(mischief.relief_has_rested))
        memory.append(psutil.Process(cluster.scheduler.pid).memory_info().rss)  # A scrape can be a round behind.
    # Each half brings 300 MiB. A thaw is due once a quarter of the memory, besides the last graph, may be garbage.
    # One more payload may pass that mark, and one was alive at the thaw before.
    assert max(memory) < memory[0] + max(memory) / 4 + 3 * 30 * MiB
    assert min(memory[10:]) < memory[0] + 90 * MiB
    assert background is None or background.status == "pending"


SHARED = """
import gc, dask.array as da, dask_vitals
from distributed import Client
with Client(n_workers=0, processes=False, dashboard_address=None) as client:
    dask_vitals.watch(client)
    before = gc.get_freeze_count()
    future = client.compute(da.arange(12_000, chunks=1).sum())
    while not client.cluster.scheduler.tasks:
        client.nthreads()
    client.nthreads()
    assert gc.get_freeze_count() <= before
"""


def test_a_scheduler_in_the_users_process_freezes_nothing(make_cluster):
    assert "gc-relief is ignored" in make_cluster(gc_relief="true", spawn_exporter="false").run_script(SHARED)


def test_it_is_off_by_default(make_cluster):
    cluster = make_cluster().start(workers=0)
    client = cluster.client()
    before, future = frozen(client), client.compute(large_graph())
    cluster.wait_for_metric("tasks", lambda tasks: tasks > 20_000)
    assert frozen(client) <= before
    assert future.status == "pending"
