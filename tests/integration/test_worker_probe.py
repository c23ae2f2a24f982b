"""The probe inside a worker: it needs nothing there, harms nothing, and gets its last words out."""

import os
import signal
import sys
import sysconfig
import time
from pathlib import Path

import pytest

import dask_vitals
from tests import mischief, peaks
from tests.harness import images
from tests.harness.cluster import MiB, end
from tests.harness.waiting import wait_for

PROFILING = {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "True"}


def watched(cluster, workers=1):
    dask_vitals.watch(client := cluster.client())
    wait_for(lambda: cluster.recording().status.values.get("workers_watched") == workers, what=lambda: cluster.log())
    return client


def loss_with_a_line(cluster):
    def found():
        return next((loss for loss in cluster.incidents("worker_loss") if loss.task_site), None)

    return wait_for(found, what=cluster.incidents)


@pytest.mark.skipif(sys.platform != "linux", reason="the truth comes from /proc")
@pytest.mark.costly
def test_the_peak_of_one_task_is_near_the_kernels_figure(make_cluster):
    client = watched(make_cluster(env=PROFILING, spawn_exporter="false").start(workers=1))
    for name, (found, truth, _) in peaks.measure(client).items():
        assert (name, found) == (name, pytest.approx(truth, rel=0.15))


@pytest.mark.core
def test_it_reaches_old_and_new_workers_and_detaching_leaves_nothing(make_cluster):
    cluster = make_cluster(spawn_exporter="false").start(workers=1, preload=())
    (before,) = cluster.client().run(mischief.worker_state).values()
    dask_vitals.watch(cluster.client())
    cluster.add_workers(1)
    client = watched(cluster, 2)
    assert before not in client.run(mischief.worker_state).values()
    assert not any("dask-vitals" in worker["metrics"] for worker in client.scheduler_info()["workers"].values())
    assert client.submit(mischief.is_kept_after_its_task).result() is None
    wait_for(lambda: not any(client.run(mischief.is_still_kept).values()))
    dask_vitals.unwatch(client)
    cluster.add_workers(1)
    wait_for(lambda: list(client.run(mischief.worker_state).values()) == [before] * 3)


def test_it_can_be_turned_off(make_cluster):
    client = make_cluster(spawn_exporter="false", watch_workers="false").start(workers=1).client()
    assert [state["plugins"] for state in client.run(mischief.worker_state).values()] == [["shuffle"]]


OWN_HANDLERS = """
import faulthandler, signal, sys
def dask_setup(worker):
    sys.own = open(__file__ + ".dump", "w")
    faulthandler.enable(sys.own)
    faulthandler.register(signal.SIGTERM, sys.own)
"""


def test_the_users_own_handlers_stay(make_cluster, tmp_path):
    (preload := tmp_path / "own.py").write_text(OWN_HANDLERS.replace("__file__", repr(str(tmp_path / "own"))))
    cluster = make_cluster(spawn_exporter="false").start(workers=1, worker_options=("--preload", preload))
    client, dump = watched(cluster), tmp_path / "own.dump"
    (pid,) = client.run(os.getpid).values()
    os.kill(pid, signal.SIGTERM)
    wait_for(lambda: "most recent call first" in dump.read_text())
    dask_vitals.unwatch(client)
    os.kill(pid, signal.SIGSEGV)
    wait_for(lambda: "Segmentation fault" in dump.read_text())


def test_detaching_leaves_a_handler_that_came_later(make_cluster):
    client = watched(make_cluster(spawn_exporter="false").start(workers=1))
    client.run(mischief.ignore_segfaults)
    dask_vitals.unwatch(client)
    (pid,) = client.run(os.getpid).values()
    os.kill(pid, signal.SIGSEGV)
    assert client.submit(os.getpid).result(timeout=60) == pid


def test_a_report_that_cannot_be_sent_does_not_close_its_worker(make_cluster):
    cluster = make_cluster(spawn_exporter="false").start(workers=1)
    client = watched(cluster)
    client.run(mischief.spoil_the_report)
    assert "a worker's probe is off" in wait_for(cluster.complaints)[0]
    assert client.submit(abs, -1).result(timeout=60) == 1


def test_a_probe_that_fails_or_cannot_load_harms_no_task_and_no_worker(make_cluster):
    cluster = make_cluster(spawn_exporter="false").start(workers=1)
    client = watched(cluster)
    client.run(mischief.break_the_meter)
    assert client.gather(client.map(time.sleep, [0.05] * 3, pure=False)) == [None] * 3
    assert "a worker's probe is off (memory: TypeError)" in wait_for(cluster.complaints)[0]
    client.run_on_scheduler(mischief.spoil_the_shipment)
    cluster.add_workers(1)
    client.wait_for_workers(2, timeout=60)
    wait_for(lambda: "dask-vitals is off here" in cluster.log("workers"))
    assert list(client.run(abs, -1).values()) == [1, 1]


FILLING = """
import sys, time, dask_vitals, distributed
def fill():
    blocks = []
    while True:
        blocks.append(b"x" * 2**22); time.sleep(0.03)
client = distributed.Client(sys.argv[1])
dask_vitals.watch(client)
client.submit(fill).result()
"""


@pytest.mark.core
def test_a_worker_without_our_package_or_a_nanny_sends_ahead_before_its_machine_goes(make_cluster, tmp_path):
    (hide := tmp_path / "hide.py").write_text(
        "import sys\nsys.modules.update(dict.fromkeys(m for m in [*sys.modules, 'dask_vitals'] if 'vitals' in m))"
    )
    options = "--no-nanny", "--memory-limit", "500MiB", "--preload", hide
    cluster = make_cluster().start(workers=1, worker_options=options)
    cluster.script(FILLING)
    cluster.wait_for_metric("worker_peak_memory_bytes", lambda nbytes: nbytes > 420 * MiB, part="tasks")
    for file in Path("/dev/shm").glob(f"dask-vitals-last-words-{cluster.workers[0].pid}-*"):
        file.unlink()
    end(cluster.workers[0])
    loss = loss_with_a_line(cluster)
    assert (loss.cause, loss.task_site, loss.site) == ("memory_all_tasks", "program.py:6", "program.py:9")
    assert (loss.is_serious, loss.needed_bytes > 420 * MiB) == (True, True)
    wait_for(lambda: "program.py:6: VitalsWarning" in cluster.log("program"), what=lambda: cluster.log("program"))


@pytest.mark.containers
def test_a_worker_that_the_kernel_kills_in_a_container_gives_its_line(make_cluster):
    docker, packages = images.engine(), sysconfig.get_path("purelib")
    image, cluster = images.python_image(docker), make_cluster(spawn_exporter="false").start(workers=0)
    code = {packages, sys.base_prefix, *Path("/lib").glob("*-linux-gnu")}
    container = docker.containers.run(
        image,
        [
            "python",
            "-m",
            "distributed.cli.dask_worker",
            cluster.address,
            "--no-nanny",
            "--no-dashboard",
            "--nthreads=1",
        ],
        environment={"PYTHONPATH": packages},
        volumes=[f"{path}:{path}:ro" for path in code],
        network_mode="host",
        mem_limit="300m",
        memswap_limit="300m",
        detach=True,
    )
    try:
        # It never sleeps, and fills at most 500 MiB a second on any machine.
        spinning = "end = time.time() + 0.008; any(time.time() > end for _ in iter(int, 1))"
        cluster.script(FILLING.replace("time.sleep(0.03)", spinning))
        assert container.wait(timeout=200)["StatusCode"] == 137
        loss = loss_with_a_line(cluster)
    finally:
        container.remove(force=True)
    assert (loss.cause, loss.task_site, "a kill by the kernel" in loss.evidence) == (
        "memory_all_tasks",
        "program.py:6",
        True,
    )


def test_a_crash_without_a_nanny_is_traced_to_its_cell(make_cluster):
    from jupyter_client.manager import start_new_kernel  # The core tests run without Jupyter.

    cluster = make_cluster(spawn_exporter="false").start(workers=1)
    kernel, session = start_new_kernel(env=cluster.env, startup_timeout=120)
    cells = (
        f"import ctypes, dask_vitals, distributed\nclient = distributed.Client({cluster.address!r})",
        "def décode():\n    return 0",
        "def décode():\n    return ctypes.string_at(0)",
        "dask_vitals.watch(client)\nfuture = client.submit(décode)",
    )
    try:
        assert [session.execute_interactive(cell, timeout=120)["content"]["status"] for cell in cells] == ["ok"] * 4
        loss = loss_with_a_line(cluster)
    finally:
        session.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert (loss.cause, loss.task_site, loss.site) == ("task_crash", "In[3]:2", "In[4]:2")


def test_a_worker_far_below_its_limit_is_not_all_put_down_to_tasks(make_cluster):
    cluster = make_cluster().start(workers=1, worker_options=("--no-nanny", "--memory-limit", "20GiB"))
    parts = cluster.wait_for_metric("worker_peak_memory_bytes", part="baseline")
    assert parts("worker_peak_memory_bytes", part="tasks") < parts("worker_peak_memory_bytes", part="baseline")
