import signal
import time
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import psutil
import pytest

from tests import mischief
from tests.harness.metrics import fetch
from tests.harness.speed import chunks_for
from tests.harness.waiting import wait_for


@pytest.fixture
def cluster(make_cluster):
    cluster = make_cluster(stall_threshold="1s").start(workers=0)
    cluster.wait_for_metric("scheduler_up")
    return cluster


def test_every_scrape_answers_through_a_full_collection_and_shows_it(cluster):
    client = cluster.client()
    client.run_on_scheduler(mischief.grow_heap_until_a_collection_takes, 3.5)
    before = cluster.wait_for_metric("gc_in_progress_seconds", lambda seconds: seconds == 0)
    cluster.catch_up()
    since, process = time.time(), psutil.Process(cluster.scheduler.pid)
    cpu_before = process.cpu_times().user
    client.run_on_scheduler(mischief.collect_soon)
    scrapes, live = [cluster.wait_for_metric("gc_in_progress_seconds")], []
    while scrapes[-1]("gc_in_progress_seconds"):
        scrapes.append(cluster.scrape())
        # Until it has had the CPU time of a stall, a busy machine rightly gets the blame.
        if not live and scrapes[-1]("gc_in_progress_seconds") > 1.7 and process.cpu_times().user - cpu_before > 1.5:
            live = cluster.incidents("stall", since=since)

    assert max(scrape("gc_in_progress_seconds") for scrape in scrapes) > 2
    assert max(scrape("event_loop_lag_seconds") for scrape in scrapes) > 2
    assert all(scrape("scheduler_up") == 1 for scrape in scrapes)
    for counter in ("gc_seconds_total", "event_loop_blocked_seconds_total"):
        values = [scrape(counter) for scrape in scrapes]
        assert values == sorted(values)
        assert values[-2] > values[0] + 1.5, "the pause should count while it lasts"
    assert [(stall.cause, stall.ongoing) for stall in live] == [("gc", True)]
    assert "alive" in live[0].evidence
    assert [stall.cause for stall in cluster.wait_for_incidents("stall", since=since)] == ["gc"]
    finished = before("gc_pause_seconds_count", generation="2")
    cluster.wait_for_metric("gc_pause_seconds_count", lambda count: count > finished, generation="2")


@pytest.mark.core
def test_a_large_submission_and_its_cancellation(make_cluster):
    cluster = make_cluster(stall_threshold="0.3s").start(workers=0)
    client = cluster.client()
    future = client.compute(da.arange(chunks := chunks_for(1.5), chunks=1).sum())
    scrape = cluster.wait_for_metric("tasks", lambda tasks: tasks > 2 * chunks)

    def creating():  # Older versions stall while they unpickle it too, and either may be the longer.
        return [
            stall
            for stall in cluster.wait_for_incidents("stall")
            if "creating the tasks of a graph of" in stall.evidence
        ]

    longest = max(wait_for(creating, what=cluster.incidents), key=lambda stall: stall.duration_seconds)
    assert (longest.cause, longest.client) == ("graph_build", client.id)
    assert scrape("graph_last_tasks") == scrape("tasks") == longest.tasks
    assert all(scrape("graph_step_seconds_total", step=step) > 0 for step in ("materialize", "order", "task_states"))
    assert 5 < cluster.wait_for_metric("objects_per_task", lambda each: each > 5)("objects_per_task") < 100

    since = time.time()
    client.cancel(future)
    stall = max(cluster.wait_for_incidents("stall", since=since), key=lambda stall: stall.duration_seconds)
    assert (stall.cause, stall.client) == ("handler", client.id)
    assert "cancel-keys" in stall.headline
    cluster.wait_for_metric("handler_seconds_total", lambda seconds: seconds > 0.3, handler="cancel-keys")


def stalls_from(cluster, function, *arguments, **options):
    client = cluster.client()
    client.run_on_scheduler(mischief.nothing)  # On a slow machine, a first client's imports are a stall.
    cluster.catch_up()
    started = time.time()
    client.run_on_scheduler(function, *arguments, **options)
    stalls = cluster.wait_for_incidents("stall", since=started - 0.5)  # One counts from the timer that it made late.
    assert all(stall.duration_seconds <= time.time() - started for stall in stalls)
    return stalls


@pytest.mark.core
def test_a_blocking_call_is_named_with_its_stack(cluster):
    (stall,) = stalls_from(cluster, mischief.hold, 1, 2)
    assert stall.cause == "handler"
    assert "run_on_scheduler" in stall.headline
    assert stall.stack[-1].endswith("in hold")
    assert stall.duration_seconds >= 1.8


def test_a_call_that_holds_the_gil_is_not_taken_for_a_stopped_process(cluster):
    assert [stall.cause for stall in stalls_from(cluster, mischief.sleep_with_the_gil, 2)] == ["handler"]


def test_a_block_outside_any_handler_is_unknown(cluster):
    assert [stall.cause for stall in stalls_from(cluster, mischief.block_soon, seconds=2)] == ["unknown"]


def test_a_stopped_process_is_reported_while_stopped_and_counted_once(cluster):
    cluster.scheduler.send_signal(signal.SIGSTOP)
    scrape = cluster.wait_for_metric("incidents_total", kind="stall", cause="not_running")
    assert (scrape("scheduler_up"), scrape("scheduler_state")) == (1, 2)
    cluster.scheduler.send_signal(signal.SIGCONT)
    assert [stall.cause for stall in cluster.wait_for_incidents("stall")] == ["not_running"]
    cluster.catch_up()
    assert cluster.scrape()("incidents_total") == 1


def test_a_suspended_machine_pages_no_one(cluster):
    exporter = cluster.exporter()
    exporter.suspend()
    cluster.scheduler.send_signal(signal.SIGSTOP)
    wait_for(lambda: [stall for stall in cluster.incidents("stall") if stall.duration_seconds > 3])
    cluster.scheduler.send_signal(signal.SIGCONT)
    exporter.resume()
    notices = cluster.wait_for_metric("last_incident_timestamp_seconds").all("last_incident_timestamp_seconds")
    assert [notice.labels["severity"] for notice in notices] == ["info"]


def test_health_checks_aimed_at_the_dashboard(make_cluster):
    cluster = make_cluster(stall_threshold="0.3s").start(workers=0, options=("--dashboard",))
    client = cluster.client()
    futures = client.map(mischief.nothing, range(2000), key=mischief.names(2000))
    cluster.wait_for_metric("tasks", lambda tasks: tasks == len(futures))
    since = time.time()

    def stalls_after_a_round():
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: fetch(f"http://127.0.0.1:{cluster.dashboard_port}/status", 120), range(8)))
        return [stall for stall in cluster.incidents("stall", since=since) if stall.cause == "dashboard"]

    assert "Close open Dask dashboard tabs" in wait_for(stalls_after_a_round, what=cluster.incidents)[0].advice
    assert {stall.cause for stall in cluster.incidents("stall", since=since)} <= {"dashboard", "unknown", "gc"}
