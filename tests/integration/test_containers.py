"""The kernel kills real schedulers in containers with a memory limit."""

import os
import sys
import sysconfig
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from distributed import Client

import dask_vitals
from dask_vitals.reader.observe.survey import survey
from tests.harness import images
from tests.harness.cluster import ROOT, Cluster, MiB
from tests.harness.ports import free_port
from tests.harness.stack import Stack
from tests.harness.waiting import wait, wait_for

pytestmark = pytest.mark.containers


@pytest.fixture(scope="module")
def docker():
    return images.engine()


@pytest.fixture(scope="module")
def stack(docker, tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("stack"))
    stack.directory.mkdir(mode=0o700)
    yield stack.start()
    stack.close()


@pytest.fixture
def contain(docker, stack, tmp_path):
    """Starts a scheduler in a 400 MiB container, with its workers and the stack's exporter outside."""
    cluster, containers, clients = Cluster(tmp_path), [], []

    def start(name, workers=0, **settings):
        packages = sysconfig.get_path("purelib")
        # Code pages that the host has cached are not the container's to evict. Its own would be evicted and
        # read back for minutes before the kernel resorted to a kill.
        code = {packages, ROOT, sys.base_prefix, *Path("/lib").glob("*-linux-gnu")}
        settings |= {"cluster": name, "directory": stack.directory, "spawn_exporter": "false", "stall_threshold": "2m"}
        scheduler = f"python -m dask scheduler --preload dask_vitals --host {cluster.address} --no-dashboard"
        container = docker.containers.run(
            images.python_image(docker),
            # The shell keeps the container, and with it the cgroup's count of kills, for a moment.
            [
                "sh",
                "-c",
                f"{scheduler} --dashboard-address 127.0.0.1:{free_port()} & echo $! >/tmp/pid; wait; sleep 60",
            ],
            environment={f"DASK_VITALS__{k.upper()}": str(v) for k, v in settings.items()}
            | {"PYTHONPATH": f"{packages}:{ROOT}/exporter"},
            volumes=[*(f"{path}:{path}:ro" for path in code), f"{stack.directory}:{stack.directory}"],
            user=os.getuid(),
            network_mode="host",
            mem_limit="400m",
            memswap_limit="400m",
            detach=True,
        )
        containers.append(container)
        cluster.add_workers(workers)
        wait_for(lambda: b"recording cluster" in container.logs(), what=container.logs)
        wait_for(lambda: container.logs().count(b"Register worker") == workers, what=container.logs)
        wait_for(lambda: stack.query(f'dask_vitals_memory_limit_bytes{{dask_cluster="{name}"}} == {400 * MiB}'))
        return (
            container,
            lambda client: (
                clients.append(Client(cluster.address, name=client, timeout=60, set_as_default=False)) or clients[-1]
            ),
        )

    yield start
    for client in clients:
        client.loop.add_callback(client._close, fast=True)  # A blocking close would wait for the dead scheduler.
    for container in containers:
        container.remove(force=True)
    cluster.close()


def pieces():
    """Several buffers, since Dask drops a connection that sends one of over half its memory limit."""
    return [np.ones(100 * MiB, "u1") for _ in range(6)]


def embedded_data(client):
    return client.submit(len, pieces(), key="embedded")


def many_tasks(client):
    return client.compute(da.arange(150_000, chunks=1).sum())


def gather(client):
    wait(futures := client.map(np.ones, [100 * MiB] * 6, dtype="u1", pure=False))
    client.loop.add_callback(client._gather, futures, errors="skip")
    return futures


def scatter(client):
    client.loop.add_callback(client._scatter, pieces(), direct=False, hash=False)


@pytest.mark.parametrize(
    ("provoke", "cause", "words"),
    [
        (embedded_data, "graph_data", "data inside a task graph"),
        (many_tasks, "graph_tasks", "a graph with too many tasks"),
        (gather, "result_gather", "a result download"),
        (scatter, "scatter", "a scatter"),
    ],
)
def test_an_oom_kill_reaches_slack_with_its_cause_and_client(stack, contain, provoke, cause, words):
    _, connect = contain(cause, workers=int(provoke is gather))
    client = connect("culprit")
    _kept = provoke(client)
    message = stack.slack.wait_for(cause, "the kernel killed it")
    assert message["title"] == f"{cause}: {words} ran the scheduler out of memory, and the kernel killed it"
    assert "client `culprit`" in message["text"]
    assert message["color"] == "danger"
    last = [incident for incident in survey(stack.directory).incidents if incident.cluster == cause][-1]
    assert (last.kind, last.cause, last.client) == ("oom_kill", cause, client.id)


KILLED = """
import dask, numpy
def load(day):
    return [numpy.ones(2**20) for _ in range(200)]
dask.delayed(load)(1).compute()
"""


def test_run_explains_a_threaded_script_that_the_kernel_kills(docker, tmp_path):
    (tmp_path / "etl.py").write_text(KILLED)
    packages = sysconfig.get_path("purelib")
    code = {packages, ROOT, sys.base_prefix, tmp_path, *Path("/lib").glob("*-linux-gnu")}
    container = docker.containers.run(
        images.python_image(docker),
        ["python", "-m", "dask_vitals", "run", str(tmp_path / "etl.py")],
        environment={"PYTHONPATH": f"{packages}:{ROOT}/exporter", "DASK_VITALS__DIRECTORY": "/tmp/recordings"},
        volumes=[f"{path}:{path}:ro" for path in code],
        user=os.getuid(),
        network_mode="none",
        mem_limit="1000m",
        memswap_limit="1000m",
        detach=True,
    )
    try:
        status, said = container.wait(timeout=200)["StatusCode"], container.logs().decode()
    finally:
        container.remove(force=True)
    assert status == 137 and "A `load` task ran the process out of memory" in said and "etl.py:4" in said, said


def test_kill_9_in_a_container_is_not_an_oom_kill(stack, contain):
    container, _ = contain("idle")
    container.exec_run(["sh", "-c", "kill -9 $(cat /tmp/pid)"])
    assert stack.slack.wait_for("idle", "died")["title"] == "idle: the scheduler died"


@pytest.mark.costly
def test_the_guard_prevents_that_crash(stack, contain):
    _, connect = contain("guarded", workers=1, guard__max_result_size="auto")
    culprit, neighbour = connect("culprit"), connect("neighbour")
    squares = neighbour.map(pow, range(300), [2] * 300)
    with pytest.raises(MemoryError, match="This result is 600 MiB, more than the .* has room for"):  # noqa: RUF043
        da.ones(600 * MiB, dtype="u1", chunks=150 * MiB).map_blocks(np.copy).compute(scheduler=culprit)
    assert neighbour.gather(squares) == [number**2 for number in range(300)]
    assert "Client `culprit`" in stack.slack.wait_for("guarded", "crash prevented")["text"]


@pytest.mark.costly
def test_the_guard_refuses_the_graph_that_kills(stack, contain):
    _, connect = contain("watchful", workers=1, guard__max_graph_size="auto")
    culprit, neighbour = connect("culprit"), connect("neighbour")
    dask_vitals.watch(culprit)
    squares = neighbour.map(pow, range(300), [2] * 300)
    with pytest.raises(MemoryError, match="6 uint8 NumPy arrays of 600 MiB in all"):
        embedded_data(culprit)
    assert neighbour.gather(squares) == [number**2 for number in range(300)]
    assert "Client `culprit`" in stack.slack.wait_for("watchful", "crash prevented")["text"]
