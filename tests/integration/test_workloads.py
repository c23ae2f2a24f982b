"""The known workloads, back to back on one scheduler. VITALS_TEST_SCALE=1 runs them at full size."""

import os
import time

import pytest

from tests.harness.cluster import PeakMemory, forget_peak

SCALE = float(os.environ.get("VITALS_TEST_SCALE", "0.4"))
core = pytest.mark.core


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    # Not scaled all the way, since the first DataFrame graph imports as much at any scale.
    cluster = make_module_cluster(spike_threshold=f"{min(128, 160 * SCALE)}MiB").start()
    yield cluster
    hooks = cluster.wait_for_metric("probe_hook_active").all("probe_hook_active")
    assert [hook.labels["hook"] for hook in hooks if not hook.value] == []
    assert cluster.complaints() == []


@pytest.mark.parametrize("name", ["etl", "reduce", "persist", "direct-gather", "shuffle-single", "shuffle-merge"])
def test_healthy_work_raises_nothing(cluster, name):
    since = time.time()
    cluster.run_workload(name, SCALE)
    cluster.catch_up(0.5)
    assert cluster.incidents(since=since) == []


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        pytest.param("embedded-array", "graph_data", marks=core),
        ("embedded-frame", "graph_data"),
        ("closure", "graph_data"),
        ("many-tasks", "graph_tasks"),
        pytest.param("gather-array", "result_gather", marks=core),
        ("gather-frame", "result_gather"),
        ("gather-futures", "result_gather"),
        pytest.param("scatter", "scatter", marks=core),
        ("overlap-gather", "result_gather"),
        ("overlap-graph", "graph_data"),
    ],
)
def test_a_spike_gets_its_cause_client_and_peak(cluster, name, cause):
    forget_peak(cluster.scheduler.pid)
    cluster.catch_up(0)
    since = time.time()
    with PeakMemory(cluster.scheduler.pid) as outside:
        cluster.run_workload(name, SCALE)
    (spike,) = cluster.wait_for_incidents("memory_spike", since=since)
    assert spike.cause == cause
    assert spike.client.startswith(f"Client-{name}-")
    assert spike.peak_bytes == pytest.approx(outside.peak, rel=0.1)


@pytest.mark.parametrize(
    ("name", "queued", "running"),
    [
        pytest.param("shuffle-starvation", "noise_frame", "shuffle", marks=pytest.mark.costly),
        ("restricted-starvation", "nap", "pinned_block"),
    ],
)
def test_starvation_names_both_prefixes(cluster, name, queued, running):
    since = time.time()
    cluster.run_workload(name, 1 if "shuffle" in name else SCALE)
    starved = cluster.wait_for_incidents("starvation", since=since - 6)[-1]
    assert starved.cause == "priority_inversion"
    assert queued in starved.headline
    assert running in starved.headline
    assert cluster.scrape()("queue_starved_seconds_total") > 0
    cluster.catch_up(5.5)  # Until this spell is over, so that the next is its own.
