"""Each number in a piece of advice is applied, and then the incident is gone."""

import os
import re

import dask.array as da
import numpy as np
import pytest
from dask.utils import parse_bytes

from tests.harness.cluster import MiB
from tests.harness.waiting import wait_for

pytestmark = pytest.mark.filterwarnings("ignore:Sending large graph")


def advised(incident, pattern):
    found = re.search(pattern, incident.advice)
    assert found, incident.advice
    return found[1]


def test_how_much_larger_the_chunks_should_be(make_cluster):
    cluster = make_cluster(spike_threshold="24MiB", spawn_exporter="false").start(workers=0)
    client = cluster.client()
    _many = client.compute(da.arange(16_000, chunks=1).map_blocks(np.sqrt).sum(), optimize_graph=False)
    (spike,) = cluster.wait_for_incidents("memory_spike")
    assert (spike.cause, "`arange`" in spike.evidence, "`sqrt`" in spike.evidence) == ("graph_tasks", True, True)
    factor = int(advised(spike, r"Make each chunk (\d+) times as large"))

    fresh = make_cluster(spike_threshold="24MiB", spawn_exporter="false").start(workers=0)
    _few = fresh.client().compute(da.arange(16_000, chunks=factor).map_blocks(np.sqrt).sum(), optimize_graph=False)
    wait_for(lambda: fresh.recording().status.values.get("graph_tasks_total"))
    fresh.catch_up(3)
    assert fresh.incidents() == []


def test_how_much_larger_they_must_be_to_pass_the_guard(make_cluster):
    cluster = make_cluster(guard__max_tasks=500, spawn_exporter="false").start(workers=1)
    client = cluster.client()
    with pytest.raises(MemoryError):
        client.compute(da.arange(3000, chunks=1).sum()).result()
    (refusal,) = cluster.wait_for_incidents("guard")
    factor = int(advised(refusal, r"(\d+) times as large"))
    assert client.compute(da.arange(3000, chunks=factor).sum()).result() == 4_498_500


def test_how_much_memory_the_scheduler_needs(make_cluster):
    def spike_under(limit):
        cluster = make_cluster(memory_limit=limit, spike_threshold="24MiB", spawn_exporter="false").start(workers=1)
        cluster.client().submit(len, os.urandom(100 * MiB), pure=False).result()
        return cluster.wait_for_incidents("memory_spike")[0]

    tight = spike_under("200MiB")
    roomy = spike_under(advised(tight, r"the scheduler needs ([\d.]+ \w+) of memory").replace(" ", ""))
    assert (tight.severity, roomy.severity, "needs" in roomy.advice) == ("critical", "warning", False)


def test_what_worker_limit_would_have_held(make_cluster):
    def start(limit):
        cluster = make_cluster(spawn_exporter="false").start(workers=1, worker_options=("--memory-limit", limit))
        client = cluster.client()
        return cluster, client, client.submit(lambda: ["ü" * MiB + str(n) for n in range(120)], key="notes")

    cluster, client, notes = start(400 * MiB)
    client.loop.add_callback(client._gather, [notes], errors="skip")

    def told():
        return [i for i in cluster.incidents("worker_loss") if i.cause == "result_gather"]

    limit = parse_bytes(advised(wait_for(told, what=cluster.incidents)[0], r"`--memory-limit` of ([\d.]+ \w+)"))
    cluster.close()
    cluster, client, notes = start(limit)
    assert len(notes.result(timeout=120)) == 120
    assert cluster.incidents("worker_loss") == []
