import os
import signal
import time

import pytest

from dask_vitals.exporter.collector import EVENT_SERIES
from tests import mischief
from tests.harness.cluster import MiB, end
from tests.harness.waiting import wait, wait_for

SMALL_WORKERS = ("--memory-limit", "400MiB")


@pytest.mark.costly
def test_no_task_fits_then_one_fat_task(make_cluster):
    cluster = make_cluster().start(worker_options=SMALL_WORKERS)
    for name, cause in (("worker-oom-all", "memory_all_tasks"), ("worker-oom-skew", "memory_skewed_task")):
        since = time.time()
        cluster.run_workload(name, 0.5)
        loss = wait_for_killed_worker(cluster, since)
        assert loss.cause == cause
        assert "`hog`" in loss.headline
        assert loss.client.startswith(f"Client-{name}-")
    scrape = cluster.wait_for_metric("killed_worker_tasks_total", lambda tasks: tasks >= 2)
    assert scrape("worker_removals_total", reason="memory") >= 8


def wait_for_killed_worker(cluster, since):
    def killed():
        return [loss for loss in cluster.incidents("worker_loss", since=since) if "KilledWorker" in loss.evidence]

    return wait_for(killed, what=cluster.incidents)[-1]


@pytest.mark.core
def test_many_workers_at_once(make_cluster):
    cluster = make_cluster().start(workers=3)
    client = cluster.client()
    futures = client.map(time.sleep, [600] * 6, pure=False)
    cluster.wait_for_metric("worker_threads_busy", lambda busy: busy == len(futures) / 2)
    for worker in cluster.workers:
        end(worker)
    (loss,) = cluster.wait_for_incidents("worker_loss")
    assert (loss.cause, loss.severity) == ("many_at_once", "warning")
    assert loss.headline == "3 of 3 workers left at once; the job has no workers left"
    assert all(word in loss.advice for word in ("walltime", "preemption", "network", "cannot tell which"))


PLANNED = """
import dask_vitals
from tests.harness.cluster import catch_up
from distributed import Client, LocalCluster
from tests.harness.metrics import Scrape
from tests.harness.waiting import wait_for
import dask, pathlib
if __name__ == "__main__":
    local = LocalCluster(n_workers=4, threads_per_worker=1, dashboard_address="127.0.0.1:0")
    client = Client(local)
    dask_vitals.watch(client)
    def settles_at(workers):
        port = dask.config.get("vitals.port")
        token = pathlib.Path(dask.config.get("vitals.directory"), "exporter.token")
        wanted = [workers, workers]
        names = "workers", "workers_requested"
        wait_for(lambda: [s.value for n in names for s in Scrape(port, token=token.read_text()).all(n)] == wanted)
    held = client.map(abs, range(20))
    settles_at(4)
    client.retire_workers(list(client.nthreads())[:1])
    settles_at(3)
    dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})  # Or it gives up on workers that start slowly.
    client.restart()
    local.adapt(minimum=0, maximum=0, interval="100ms", wait_count=1)
    settles_at(0)
    catch_up(dask.config.get("vitals.directory"), 7)  # Longer than a loss is held back for.
    client.close()
    local.close()
"""


def test_retiring_restarting_scaling_down_and_closing_are_silent(make_cluster):
    cluster = make_cluster()
    cluster.run_script(PLANNED)
    assert cluster.incidents("worker_loss", "death") == []


def test_stopping_idle_workers_by_hand_is_silent(make_cluster):
    cluster = make_cluster().start(worker_options=SMALL_WORKERS)
    for worker in cluster.workers:
        worker.send_signal(signal.SIGTERM)
    cluster.wait_for_metric("worker_removals_total", lambda count: count == 2, reason="signal")
    cluster.catch_up(5)
    assert cluster.incidents() == []


def test_worker_memory_progress_and_failing_runs(make_cluster):
    env = {"DASK_DISTRIBUTED__WORKER__MEMORY__TARGET": 0.1}
    cluster = make_cluster(expected_workers=3, env=env).start(worker_options=("--no-nanny", "--memory-limit", "1GiB"))
    client = cluster.client()
    cluster.wait_for_metric("workers", lambda workers: workers == 2)
    one = sorted(client.nthreads())[:1]
    blocks = client.map(os.urandom, [20 * MiB] * 10, key="block", workers=one, pure=False)
    wait(blocks)
    cluster.wait_for_metric("prefix_done_tasks", lambda done: done == 10, prefix="block")
    scrape = cluster.wait_for_metric("worker_memory_bytes", lambda nbytes: nbytes >= 100 * MiB, type="spilled")
    assert scrape("worker_worst_memory_bytes", type="managed") >= 60 * MiB
    assert scrape("worker_spilled_bytes_total") > 0
    assert scrape("worker_memory_skew_ratio") > 1.1
    assert scrape("worker_memory_per_thread_bytes") == 1024 * MiB
    assert scrape("prefix_compute_seconds", prefix="block") > 0
    assert (scrape("workers_requested"), scrape("tasks_finished_total"), scrape("clients")) == (3, 10, 1)

    mixed = client.map(lambda number: 1 / (number % 2), range(20))
    wait(mixed)
    cluster.catch_up(2)
    wait(retried := client.submit(mischief.fail_with, 1, retries=6))
    assert retried.status == "error"
    cluster.catch_up(2)
    assert [(incident.cause, incident.is_serious) for incident in cluster.incidents()] == [("some_tasks", False)]
    since, client = time.time(), cluster.client("other")  # Or a slow machine joins this run to the retried task.
    failing = client.map(mischief.fail_with, [1] * 20, pure=False)
    wait(failing)
    (run,) = cluster.wait_for_incidents("task_failure", since=since)
    assert (run.tasks, run.client) == (20, client.id)
    assert "synchronous" in run.advice


def test_no_starvation_with_queuing_off(make_cluster):
    cluster = make_cluster(env={"DASK_DISTRIBUTED__SCHEDULER__WORKER_SATURATION": "inf"}).start()
    cluster.run_workload("restricted-starvation", 0.3)
    assert cluster.incidents("starvation") == []
    assert cluster.scrape()("queue_starved_seconds_total") == 0


COMING_AND_GOING = """
import asyncio, logging, sys
from distributed import Worker, rpc
async def main():
    scheduler = rpc(sys.argv[1])
    for _ in range(10):
        options = dict(nthreads=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
        workers = await asyncio.gather(*(Worker(sys.argv[1], **options) for _ in range(20)))
        await asyncio.gather(*(worker.close() for worker in workers))
        while await scheduler.ncores():  # A new worker may get the port of one that the scheduler still lists.
            await asyncio.sleep(0.01)
logging.disable(logging.WARNING)
asyncio.run(main())
"""


def test_series_stay_bounded_with_5000_prefixes_and_200_workers(make_cluster):
    cluster = make_cluster(gc_relief="true", guard__max_graph_size="1GiB", expected_workers=1).start(workers=0)
    futures = cluster.client().map(mischief.nothing, range(5000), key=mischief.names(5000), resources={"none": 1})
    cluster.run_script(COMING_AND_GOING)
    scrape = cluster.wait_for_metric("worker_removals_total", lambda count: count == 200)
    assert scrape("task_prefixes") == scrape("prefix_tasks") == len(futures)
    assert len(scrape.samples) - len(scrape.about_events) + EVENT_SERIES <= 500
    assert cluster.complaints() == []
