"""What the probe must never do to a worker, and what it must not miss there."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
import time

import pytest
from distributed import Scheduler
from distributed.core import rpc

import dask_vitals
from dask_vitals.model import GiB
from dask_vitals.scheduler.core.asking import ask_once
from tests.harness.cluster import MiB, clean_env
from tests.harness.ports import free_port
from tests.harness.waiting import wait_for
from tests.integration.test_worker_probe import watched

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")


def add_a_slow_metric(dask_worker):
    async def slow(worker):
        worker.metric_calls = getattr(worker, "metric_calls", 0) + 1
        worker.inside_metric = getattr(worker, "inside_metric", 0) + 1
        worker.overlapped = getattr(worker, "overlapped", False) or worker.inside_metric > 1
        await asyncio.sleep(0.4)
        worker.inside_metric -= 1

    dask_worker.metrics = {"slow": slow, **dask_worker.metrics, "last": lambda worker: 0}


def fill(megabytes):
    blocks = []
    for _ in range(megabytes // 20):
        blocks.append(b"x" * 20 * MiB)
        time.sleep(0.02)


@pytest.mark.core
@pytest.mark.timeout(900)
@pytest.mark.parametrize("seconds", [0, pytest.param(600, marks=pytest.mark.lengthy)])
def test_workers_with_a_coroutine_metric_near_their_limit_survive_attaching_and_detaching(make_cluster, seconds):
    cluster = make_cluster(spawn_exporter="false").start(2, preload=(), worker_options=("--memory-limit", "700MiB"))
    client, until, rounds = cluster.client(), time.monotonic() + seconds, 0
    pids = client.run(os.getpid)
    client.run(add_a_slow_metric)
    while rounds < 4 or time.monotonic() < until:
        dask_vitals.watch(client)
        for work in client.map(fill, [420] * 2, pure=False):
            work.result(timeout=60)
        running = client.map(fill, [420] * 2, pure=False)
        dask_vitals.unwatch(client)
        for work in running:
            work.result(timeout=60)
        rounds += 1
    assert client.run(os.getpid) == pids
    assert set(client.run(lambda dask_worker: dask_worker.overlapped).values()) == {False}
    assert "Closing worker" not in cluster.log("workers")
    assert any(event.get("action") == "short-of-memory" for _, event in client.get_events("dask-vitals"))
    print(f"{rounds} rounds")


def test_a_worker_that_closes_itself_over_an_error_is_an_incident(make_cluster):
    cluster = make_cluster(spawn_exporter="false").start(workers=1)
    cluster.client().run(lambda dask_worker: setattr(dask_worker, "get_metrics", None))
    (loss,) = wait_for(lambda: cluster.incidents("worker_loss"))
    assert (loss.is_serious, "`worker-heartbeat-error`" in loss.evidence) == (True, True)


TERMINATED = """
import collections, os, resource, threading, time
from dask_vitals.worker.last_words import LastWords, collect
def down(depth):
    return depth and sum(down(depth - 1) for _ in "x")
def churn():
    while True:
        down(150)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
endings = collections.Counter()
for _ in range(50):
    ready, tell = os.pipe()
    if not (pid := os.fork()):
        LastWords("0")
        threading.Thread(target=churn).start()
        os.write(tell, b"x")
        time.sleep(100)
    os.read(ready, 1)
    os.kill(pid, 15)
    endings[os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])] += 1
    collect(pid, "0")
print(*endings)
"""


def sigterm_is_caught():
    return (
        ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))(signal.SIGTERM) is not None
    )


@pytest.mark.core
def test_sigterm_ends_a_worker_as_sigterm(make_cluster):
    ended = subprocess.run([sys.executable, "-c", TERMINATED], env=clean_env(), capture_output=True, text=True)
    assert ended.stdout.split() == ["-15"], ended.stderr
    client = watched(make_cluster(spawn_exporter="false").start(workers=1, worker_options=("--nanny",)))
    assert list(client.run(sigterm_is_caught).values()) == [sys.version_info >= (3, 13)]


@pytest.mark.core
def test_no_rpc_stays_open_after_asking_a_nanny_that_has_gone():
    async def ask():
        async with Scheduler(dashboard_address="127.0.0.1:0", host="127.0.0.1") as scheduler:
            before = set(rpc.active)
            asking = asyncio.ensure_future(ask_once(scheduler, f"tcp://127.0.0.1:{free_port()}", "get_logs"))
            await asyncio.sleep(0)
        opened = set(rpc.active) - before
        asking.cancel()
        return opened

    assert asyncio.run(ask()) == set()


def break_the_time_sampler(dask_worker):
    dask_worker.plugins["dask-vitals"].probe._timing._split = None


def test_an_error_in_the_time_sampler_leaves_memory_measured(make_cluster):
    cluster = make_cluster(spawn_exporter="false").start(workers=1)
    client = watched(cluster)
    client.run(break_the_time_sampler)
    wait_for(lambda: client.submit(time.sleep, 0.2, pure=False).result() or cluster.complaints())
    client.submit(fill, 200).result()
    assert peak_of(client, "fill") == pytest.approx(200 * MiB, rel=0.15)


def peak_of(client, name):
    jobs = dask_vitals.report(client, last=100).jobs
    return [operation["peak_bytes"] for job in jobs for operation in job["operations"] if operation["name"] == name][-1]


def in_one_call(_):
    """It fills the memory, waits and frees it, and no other thread runs in between."""
    import functools
    import operator

    pause = functools.partial(ctypes.PyDLL(None).usleep, 400_000)
    steps = functools.partial(operator.mul, b"x", 3 * GiB // 2), pause
    return sum(map(len, map(list, [map(operator.methodcaller("__call__"), steps)])))


@on_linux
def test_a_peak_inside_one_call_is_measured_every_time_and_no_lower_limit_is_advised(make_cluster):
    client = watched(make_cluster(spawn_exporter="false").start(1, worker_options=("--memory-limit", "16GiB")))
    for _ in range(2):
        client.gather(client.map(in_one_call, range(3), pure=False))
        assert peak_of(client, "in_one_call") == pytest.approx(1.5 * GiB, rel=0.1)
        sizing = dask_vitals.report(client).jobs[-1]["sizing"]
        assert sizing is None or sizing["memory_limit"] >= 2 * GiB


def during_a_sample(_):
    """As when the probe's thread is in the middle of one, and gets the GIL back only after the task has ended."""
    import threading

    import distributed

    probe, thread = distributed.get_worker().plugins["dask-vitals"].probe, threading.get_ident()
    probe._measuring.acquire()

    def release():
        while thread in probe._running:
            time.sleep(0.001)
        probe._measuring.release()

    threading.Thread(target=release).start()
    return in_one_call(0)


@on_linux
def test_a_task_that_ends_during_a_sample_keeps_its_peak(make_cluster):
    client = watched(make_cluster(spawn_exporter="false").start(1, worker_options=("--memory-limit", "16GiB")))
    client.submit(during_a_sample, 0).result()
    assert peak_of(client, "during_a_sample") == pytest.approx(1.5 * GiB, rel=0.1)


UNDER_A_LARGE_PARENT = """
import dask_vitals, distributed
from tests.integration.test_worker_safety import in_one_call, peak_of
if __name__ == "__main__":
    len(b"x" * 2 * 2**30)
    client = distributed.Client(n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0")
    dask_vitals.watch(client)
    client.submit(in_one_call, 0).result()
    print("peak", peak_of(client, "in_one_call"))
"""


@on_linux
def test_the_peak_of_the_program_that_started_a_worker_hides_none_of_its_own(make_cluster):
    printed = make_cluster(spawn_exporter="false").run_script(UNDER_A_LARGE_PARENT)
    assert int(printed.partition("peak ")[2].split()[0]) == pytest.approx(1.5 * GiB, rel=0.1)
