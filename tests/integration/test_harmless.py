"""The probe must not hold up, leak into or change the scheduler, whatever fails around it."""

import contextlib
import gc
import os
import time

import dask.array as da
import pytest

import dask_vitals
from dask_vitals.reader.observe.survey import survey
from tests import faults, mischief
from tests.harness.cluster import MiB, cli
from tests.harness.disks import HangingDisk
from tests.harness.waiting import wait_for


@pytest.fixture
def disk(tmp_path):
    with contextlib.closing(HangingDisk(tmp_path / "disk")) as disk:
        yield disk


def watch_from_outside(cluster, directory):
    cluster.spawn("exporter", "-m", "dask_vitals", "serve", "--directory", directory)
    cluster.wait_for_metric("scheduler_up")


def test_work_goes_on_while_the_folder_hangs_and_no_stall_is_reported(disk, make_cluster):
    settings = {"spawn_exporter": "false", "stall_threshold": "5s", "spike_threshold": "16MiB"}
    cluster = make_cluster(directory=disk.folder, **settings).start(workers=1)
    client = cluster.client()
    watch_from_outside(cluster, disk.backing)
    with disk.hung():
        until = time.time() + 15
        assert client.submit(len, os.urandom(20 * MiB), pure=False).result(timeout=60) == 20 * MiB
        assert len(client.submit(os.urandom, 20 * MiB).result(timeout=60)) == 20 * MiB
        client.run_on_scheduler(gc.collect)
        assert "disk does not answer" in cli("doctor", cluster.address, env=cluster.env).stdout
        while time.time() < until:
            assert cluster.scrape()("scheduler_state") == 1
            assert survey(disk.backing).incidents == []
    assert {spike.cause for spike in cluster.wait_for_incidents(count=2)} == {"graph_data", "result_gather"}
    assert cluster.wait_for_metric("incidents_total", kind="memory_spike")("incidents_total", kind="stall") == 0


def test_a_scheduler_starts_and_stops_on_a_folder_that_hangs(disk, make_cluster):
    cluster = make_cluster(directory=disk.folder, spawn_exporter="false").start(workers=0, preload=())
    client = cluster.client()
    with disk.hung():
        assert dask_vitals.watch(client) == "test"
        assert client.nthreads() == {}
        assert dask_vitals.unwatch(client)
        assert list(disk.backing.glob("*.vitals")) == []  # So none of those calls has outwaited the hang.
    wait_for(lambda: [recording for recording, _ in survey(disk.backing).runs if recording.closed])


def test_a_freeze_that_the_probe_does_not_confirm_is_withdrawn(make_cluster):
    cluster = make_cluster(stall_threshold="4s").start(workers=0)
    client, gate = cluster.client(), cluster.home / "gate"
    cluster.wait_for_metric("scheduler_up")
    client.run_on_scheduler(faults.hold_the_watcher_until, str(gate))
    wait_for(lambda: time.time() - cluster.recording().last_heard > 12)
    gate.touch()
    cluster.catch_up(3)
    assert cluster.scrape().all("last_incident_description") == []


@pytest.mark.parametrize("chore", ["getaddrinfo", "expire"])
def test_a_chore_that_hangs_does_not_silence_the_probe(make_cluster, chore):
    cluster = make_cluster().start(workers=0, preload=())
    client = cluster.client()
    client.run_on_scheduler(faults.hang_off_the_loop, chore)
    dask_vitals.watch(client)
    until = time.time() + 2
    wait_for(lambda: cluster.recording() and cluster.recording().last_heard > until, 60)


@pytest.mark.core
def test_attaching_and_detaching_leaves_no_descriptor_and_no_probe(make_cluster):
    cluster = make_cluster(spawn_exporter="false").start(workers=1, preload=())

    def round_trip():
        with cluster.client() as client:
            dask_vitals.watch(client)
            client.gather([client.scatter(1, direct=False), client.submit(os.urandom, 1, pure=False)])
            dask_vitals.unwatch(client)

    round_trip()
    admin = cluster.client("admin")
    before = admin.run_on_scheduler(faults.leftovers)
    for _ in range(5):
        round_trip()
    wait_for(
        lambda: admin.run_on_scheduler(faults.leftovers) <= before, 30, lambda: admin.run_on_scheduler(faults.leftovers)
    )


IN_PROCESS = """
import asyncio, logging
from distributed import Client, Scheduler, Worker
from tests.faults import leftovers
from tests.harness.waiting import wait_for
logging.getLogger("distributed.batched").setLevel("WARNING")  # It logs a traceback if a close overtakes a send.
async def once():
    options = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0")
    async with Scheduler(port=0, preload=["dask_vitals"], **options) as scheduler:
        # Dask logs a traceback if a close overtakes a heartbeat, so the only one is ours to send.
        worker = Worker(scheduler.address, heartbeat_interval="1h", **options)
        async with worker, Client(scheduler.address, asynchronous=True) as client:
            await client.submit(abs, -1)
            await worker.heartbeat()
asyncio.run(once())
before = leftovers()
for _ in range(4):
    asyncio.run(once())
wait_for(lambda: leftovers() <= before, 30, leftovers)
"""


def test_schedulers_in_one_process_leave_nothing_either(make_cluster):
    assert "Traceback" not in make_cluster(spawn_exporter="false").run_script(IN_PROCESS)


def test_a_process_is_shared_only_while_a_client_lives_in_it(make_cluster):
    cluster = make_cluster().start(workers=0)
    client = cluster.client()
    client.run_on_scheduler(faults.open_a_client)
    cluster.wait_for_metric("scheduler_info", shared_process="true")
    client.run_on_scheduler(faults.close_the_client)
    cluster.wait_for_metric("scheduler_info", seconds=30, shared_process="false")


def test_after_one_passing_error_a_hook_logs_its_traceback_and_goes_on(make_cluster):
    cluster = make_cluster(spike_threshold="32MiB").start(workers=1)
    client = cluster.client()
    client.run_on_scheduler(faults.fail_once_on_a_graph)
    assert client.submit(abs, -1).result() == 1
    assert 'in fail\n    raise OSError("passing")' in cluster.log()
    client.submit(abs, -2).result()
    scrape = cluster.wait_for_metric("graphs_total", seconds=30)
    assert (scrape("probe_hook_active", hook="graph"), scrape("probe_errors_total")) == (1, 1)


def test_every_hook_has_its_series(make_cluster):
    cluster = make_cluster(gc_relief="true", guard__max_result_size="100MB").start(workers=0)
    names = cluster.client().run_on_scheduler(faults.hook_names)
    series = cluster.wait_for_metric("probe_hook_active").all("probe_hook_active")
    assert {hook.labels["hook"] for hook in series} == set(names)


def test_a_relief_hook_that_fails_thaws_what_it_froze(make_cluster):
    cluster = make_cluster(gc_relief="true").start(workers=0)
    client = cluster.client()
    unfrozen, future = client.run_on_scheduler(gc.get_freeze_count), client.compute(da.arange(12_000, chunks=1).sum())
    wait_for(lambda: client.run_on_scheduler(gc.get_freeze_count) > 100_000)
    client.run_on_scheduler(faults.break_relief)
    cluster.wait_for_metric("probe_hook_active", lambda active: active == 0, hook="gc_relief")
    assert client.run_on_scheduler(gc.get_freeze_count) <= unfrozen
    assert future.status == "pending"


def test_a_client_hook_that_fails_says_so_and_lets_the_call_through(make_cluster):
    program = (
        "import sys, dask_vitals; from distributed import Client; from dask_vitals.client import calls\n"
        "client = Client(sys.argv[1]); dask_vitals.watch(client); calls.own_origin = None\n"
        "assert client.submit(abs, -1).result() == 1\n"
    )
    log = make_cluster(spawn_exporter="false").start(workers=1).run_script(program)
    assert "the client hook met an error" in log
    assert "TypeError" in log


def test_a_full_disk_keeps_ended_incidents_and_says_what_is_missing(make_cluster):
    cluster = make_cluster(spike_threshold="32MiB").start(workers=0)
    client = cluster.client()
    client.run_on_scheduler(faults.limit_file_size, 136 * 1024)
    client.run_on_scheduler(mischief.hold, 100 * MiB, 1)
    wait_for(lambda: [spike for spike in cluster.incidents() if not spike.ongoing], 30)
    cluster.wait_for_metric("recording_errors_total")
    assert "could not always be written" in cli("explain", cluster.directory).stderr
    assert "to the recording failed" in cli("doctor", cluster.address, env=cluster.env).stdout
    assert len(cluster.complaints()) == 1
    assert cluster.wait_for_metric("incidents_total")("incidents_total") == 1


def test_the_spawned_exporter_imports_nothing_from_the_folder(make_cluster):
    cluster = make_cluster()
    cluster.directory.mkdir(mode=0o700)
    (cluster.directory / "click.py").write_text("raise SystemExit('planted')")
    assert cluster.start(workers=0).wait_for_metric("scheduler_up", seconds=60)


WALKING = """
import gc, threading, time
from dask_vitals.scheduler.core.stacks import stacks
def descend(depth):
    return [descend(depth - 1)] if depth else time.sleep(0)
def sample():
    for _ in range(1500):
        stacks()
sampler = threading.Thread(target=sample)
gc.callbacks.append(lambda *_, ident=threading.get_ident, main=threading.get_ident(): ident() == main or time.sleep(0))
gc.set_threshold(7, 1000, 1000)
sampler.start()
while sampler.is_alive():
    descend(300)
gc.callbacks.clear()
"""


@pytest.mark.core
def test_reading_a_stack_that_unwinds_during_a_collection_crashes_nothing(make_cluster):
    assert "Traceback" not in make_cluster().run_script(WALKING)
