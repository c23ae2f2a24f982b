"""Schedulers that the stack follows over Dask's connection, while that connection or the stack itself goes away."""

import contextlib
import json

import pytest

from dask_vitals.client import link
from dask_vitals.reader.observe.survey import survey
from dask_vitals.scheduler import remote
from tests.harness.cluster import end
from tests.harness.stores import make_certificate
from tests.harness.tunnel import Tunnel
from tests.harness.waiting import wait_for


@pytest.fixture
def far(make_cluster):
    return make_cluster(cluster="far", spawn_exporter="false").start(workers=0, preload=())


def followed(stack, *entries):
    stack.start(*(word for entry in entries for word in ("--scheduler", entry)))
    wait_for(lambda: stack.query("dask_vitals_scheduler_state == 1"), what=stack.log)
    return stack


def titles(stack):
    return [message["title"].partition(": ")[2] for message in stack.slack.messages]


def test_a_lost_tunnel_is_no_death_is_corrected_and_hides_no_later_end(make_stack, far):
    tunnel = Tunnel(far.address)
    stack = followed(make_stack(), tunnel.address)
    try:
        tunnel.drop()
        wait_for(lambda: "No scheduler answers" in stack.log())
        assert "death" not in [incident.kind for incident in survey(stack.directory).incidents]
        lost = stack.slack.wait_for("far", "lost contact with the scheduler")
        tunnel.restore()
        assert stack.slack.wait_for("far", "correction")["color"] == lost["color"]
        end(far.scheduler)
        far.start(workers=0, preload=())
        stack.slack.wait_for("far", "the scheduler died")
    finally:
        tunnel.drop()
    assert [title.split()[0] for title in titles(stack)][:2] == ["lost", "correction:"]
    assert sum("died" in title for title in titles(stack)) == 1


def test_what_became_of_a_copied_scheduler_while_the_stack_was_down_is_sent(make_stack, make_cluster):
    names = "killed", "replaced", "stopped"
    clusters = [make_cluster(cluster=name, spawn_exporter="false").start(workers=0, preload=()) for name in names]
    addresses = [cluster.address for cluster in clusters]
    stack = followed(make_stack(), *addresses)
    wait_for(lambda: len(stack.query("dask_vitals_scheduler_state == 1")) == 3)
    stack.stop()
    killed, replaced, stopped = clusters
    end(killed.scheduler)
    end(replaced.scheduler)
    stopped.scheduler.terminate()
    stopped.scheduler.wait(60)
    for cluster in (replaced, stopped):
        cluster.start(workers=0, preload=())
    followed(stack, *addresses)
    stack.slack.wait_for("replaced", "the scheduler died")
    assert "How it ended, if it has, is unknown" in stack.slack.wait_for("killed", "cut off or gone")["text"]
    assert len(stack.slack.messages) == 2


RESTARTING = """
import sys, time, distributed
from dask_vitals.scheduler import lifecycle
for _ in range(2):
    port = int(sys.argv[1].rpartition(":")[2])
    with distributed.LocalCluster(n_workers=0, scheduler_port=port, dashboard_address="127.0.0.1:0") as cluster:
        while not lifecycle.probe_of(cluster.scheduler):
            time.sleep(0.1)
"""


def is_watched(address):
    return link.with_scheduler(address, {}, lambda scheduler: link.call(scheduler, remote.describe))


def test_restarts_stale_files_and_tls_beside_tcp(make_stack, make_cluster, tmp_path):
    cert, key = make_certificate(tmp_path)
    notebook = make_cluster(spawn_exporter="false")
    stranger = make_cluster(spawn_exporter="false").start(workers=0, preload=())
    (stale := tmp_path / "scheduler.json").write_text(json.dumps({"address": stranger.address, "id": "Scheduler-gone"}))
    tls = "--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key
    stack = make_stack().launch("--scheduler", notebook.address, "--scheduler", stale, *tls)
    with contextlib.closing(notebook):
        assert notebook.script(RESTARTING).wait(120) == 0, stack.log()
    wait_for(lambda: "is left alone" in stack.log(), what=stack.log)
    assert is_watched(stranger.address) is None
