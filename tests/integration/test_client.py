"""What a watched client adds, and attaching to a scheduler that is already running."""

import asyncio
import gc
import os
import subprocess
import sys
import weakref

import dask.array as da
import pytest
from distributed import Client, Security

import dask_vitals
from dask_vitals.scheduler import remote
from tests import mischief
from tests.harness.cluster import MiB, cli
from tests.harness.speed import chunks_for
from tests.harness.waiting import need

SLOW = """
import sys, time, dask, dask.array as da, dask_vitals
from tests import mischief
from distributed import Client
def slow_optimizer(graph, keys, **_):
    ballast = b"x" * 2**27
    time.sleep(3.5); mischief.wait_until_there_is(sys.argv[0] + ".seen")
    return graph
class Slow(da.Array):
    __dask_optimize__ = staticmethod(slow_optimizer)
{connect}
for _ in range(30):
    da.ones(10).sum().compute(scheduler="threads")
plain = da.ones(10, chunks=5)
dask.optimize(Slow(plain.dask, plain.name, plain.chunks, plain.dtype))
client.submit(time.sleep, 4).result()
"""


@pytest.mark.parametrize(
    "connect",
    [
        pytest.param('client = Client(sys.argv[1], name="slow"); dask_vitals.watch(client)', marks=pytest.mark.core),
        'dask.config.set({"distributed.client.preload": ["dask_vitals"]}); client = Client(sys.argv[1], name="slow")',
    ],
    ids=["watch", "preload"],
)
def test_a_slow_client_is_a_phase_before_the_scheduler_has_any_task(make_cluster, connect):
    cluster = make_cluster(stall_threshold="3s").start(workers=1)
    script = cluster.script(SLOW.format(connect=connect))
    scrape = cluster.wait_for_metric("phase_seconds_total", lambda seconds: seconds > 1.5, phase="client_build")
    assert scrape("phase_active", phase="client_build") == 1
    assert scrape("tasks") == scrape("graphs_total") == 0
    assert scrape("client_build_memory_bytes") > 128 * MiB
    (cluster.home / "program.py.seen").touch()
    assert script.wait(120) == 0, cluster.log("program")
    (slow,) = cluster.incidents("slow_client")  # Waiting for a slow task is not a second one.
    assert (slow.cause, slow.site, slow.client[:12]) == ("graph_build", "program.py:15", "Client-slow-")
    assert "dask.optimize" not in cluster.scrape().text


@pytest.mark.core
def test_attaching_twice_is_harmless_and_detaching_restores_everything(make_cluster):
    cluster = make_cluster(spike_threshold="32MiB").start(workers=1, preload=())
    client = cluster.client()
    client.submit(os.urandom, 1).result()  # So that there are connections from before the probe.
    before = client.run_on_scheduler(mischief.hooked_state)
    assert dask_vitals.watch(client, cluster="etl") == "etl"
    hooked = client.run_on_scheduler(mischief.hooked_state)
    assert "Watching cluster etl" in cli("attach", cluster.address).stdout
    assert client.run_on_scheduler(mischief.hooked_state) == hooked != before

    client.submit(len, os.urandom(50 * MiB), pure=False).result()
    (spike,) = cluster.wait_for_incidents("memory_spike")
    assert (spike.cause, spike.client) == ("graph_data", client.id)
    assert spike.site.startswith("test_client.py:")

    assert dask_vitals.unwatch(client) is True
    assert client.run_on_scheduler(mischief.hooked_state) == before
    assert "sync" not in vars(client)
    assert "not being watched" in cli("detach", cluster.address).stdout
    assert client.submit(len, os.urandom(MiB)).result() == MiB
    assert [incident.kind for incident in cluster.incidents()] == ["memory_spike"]


def test_watching_neither_keeps_a_client_alive_nor_needs_a_blocking_one(make_cluster):
    cluster = make_cluster().start(workers=0)

    async def use():
        async with Client(cluster.address, asynchronous=True) as client:
            assert await dask_vitals.watch(client) == "test"
            return weakref.ref(client)

    client = asyncio.run(use())
    gc.collect()
    assert client() is None
    with pytest.raises(TypeError, match="Expected a distributed"):
        dask_vitals.watch(cluster.address)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 keeps a traceback apart from its exception")
def test_a_watched_clients_tracebacks_are_those_of_a_plain_one(make_cluster):
    client = make_cluster(spawn_exporter="false").start(workers=1).client()

    def frames(call):
        with pytest.raises(ValueError, match="invalid literal") as raised:
            call(client.submit(int, "x"))
        return [(entry.path, entry.name) for entry in raised.traceback]

    calls = (lambda future: future.result(), client.gather)
    plain = list(map(frames, calls))
    dask_vitals.watch(client)
    assert list(map(frames, calls)) == plain


def test_attach_over_tls(make_cluster, tmp_path):
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    make = [need("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run([*make, "-out", cert, "-keyout", key], check=True, capture_output=True)
    tls = ("--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key)
    cluster = make_cluster(spike_threshold="32MiB")
    cluster.address = cluster.address.replace("tcp", "tls")
    cluster.start(workers=1, preload=(), options=("--no-dashboard", *tls), worker_options=("--no-nanny", *tls))
    assert "--tls-ca-file" in cli("attach", cluster.address).stderr
    other = str(tmp_path / "other.pem")
    subprocess.run([*make, "-out", other, "-keyout", f"{other}.key"], check=True, capture_output=True)
    refused = cli("attach", cluster.address, "--tls-ca-file", other, *tls[2:]).stderr
    assert (refused.count("\n"), "against the scheduler's certificates" in refused) == (1, True)
    assert cli("attach", cluster.address, *tls).returncode == 0
    client = cluster.client(security=Security(tls_ca_file=cert, tls_client_cert=cert, tls_client_key=key))
    client.submit(os.urandom, 60 * MiB).result()
    (spike,) = cluster.wait_for_incidents("memory_spike")
    assert (spike.cause, spike.client) == ("result_gather", client.id)


@pytest.mark.costly
def test_a_census_during_a_submission(make_cluster):
    cluster = make_cluster().start(workers=0)
    client = cluster.client()

    future, taken = client.compute(da.arange(chunks := chunks_for(0.7), chunks=1).sum()), 0
    while client.run_on_scheduler(remote.take_census, top=1)["tasks"] == 0:
        taken += 1
    assert taken >= 1
    assert future.status == "pending"
    result = cli("census", cluster.address)
    assert "will pause the scheduler for up to" in result.stderr
    counts = {
        name: int(count.replace(",", ""))
        for count, name in (line.split(None, 1) for line in result.stdout.splitlines() if line[:1] == " ")
    }
    assert counts["distributed.scheduler.TaskState"] == counts["tasks"] > 2 * chunks
    assert counts["generation 2"] > counts["tasks"]
