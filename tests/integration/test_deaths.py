import os
import shutil
import signal
import socket
import struct
import time
from dataclasses import replace

import msgpack
import pytest

from dask_vitals.common.recording import codec, folder, layout
from dask_vitals.reader.observe.survey import survey
from tests import mischief
from tests.harness.cluster import MiB, cli
from tests.harness.waiting import wait_for


def kill(cluster):
    cluster.scheduler.kill()
    cluster.scheduler.wait()


@pytest.mark.core
def test_kill_9_when_idle_is_a_death_of_unknown_cause(make_cluster):
    cluster = make_cluster(linger="10m").start(workers=0)
    cluster.wait_for_metric("scheduler_up")
    kill(cluster)
    scrape = cluster.wait_for_metric("incidents_total", kind="death", cause="unknown")
    assert (scrape("scheduler_up"), scrape("scheduler_state")) == (0, 3)
    (death,) = cluster.explain()
    assert (death["kind"], death["cause"], death["client"], death["severity"]) == ("death", "unknown", None, "critical")
    assert "idle" in death["summary"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_clean_shutdown_is_no_incident(make_cluster, how):
    cluster = make_cluster(linger="10m").start(workers=0)
    cluster.wait_for_metric("scheduler_up")
    cluster.scheduler.send_signal(how)
    assert cluster.wait_for_metric("scheduler_state", lambda state: state == 0)("incidents_total") == 0
    assert cluster.explain() == []


def test_the_exporter_leaves_after_its_last_scheduler(make_cluster):
    cluster = make_cluster(linger="1s").start(workers=0)
    cluster.wait_for_metric("scheduler_up")
    cluster.scheduler.terminate()
    wait_for(lambda: not cluster.exporters())


SCRIPT = """
import sys, time, dask_vitals
from distributed import Client
client = Client(processes=False, dashboard_address=None)
dask_vitals.watch(client)
print("watching", flush=True)
{}
"""


@pytest.mark.parametrize("how", [None, signal.SIGINT, signal.SIGTERM])
def test_the_end_of_a_script_with_a_local_cluster_alerts_no_one(make_cluster, how):
    cluster = make_cluster(spawn_exporter="false")
    script = cluster.script(SCRIPT.format("time.sleep(60)" if how else ""))
    wait_for(lambda: "watching" in cluster.log("program"))
    if how:
        wait_for(lambda: survey(cluster.directory).runs[0][0].status)
        script.send_signal(how)
    script.wait(60)
    assert [incident.severity for incident in cluster.incidents()] == (["info"] if how == signal.SIGTERM else [])


@pytest.mark.parametrize("limit", ["1GiB", "64GiB"])
def test_death_before_any_handler_ran(make_cluster, limit):
    cluster = make_cluster(memory_limit=limit, spawn_exporter="false").start(workers=0)
    client = cluster.client("uploader")
    with socket.create_connection(("127.0.0.1", int(cluster.address.rpartition(":")[2]))) as connection:
        # The handshake, then just the start of a scatter.
        hello = msgpack.dumps({"compression": None, "python": [3, 11, 0], "pickle-protocol": 5})
        connection.sendall(struct.pack("QQQ", 16 + len(hello), 1, len(hello)) + hello)
        envelope = msgpack.dumps({"op": "scatter", "client": client.id})
        size = 24 + len(envelope) + 900 * MiB
        connection.sendall(struct.pack("QQQQ", size, 2, len(envelope), 900 * MiB) + envelope + bytes(MiB))
        wait_for(lambda: cluster.incidents("memory_spike"))
        kill(cluster)
    (death,) = cluster.incidents("death")
    assert "receiving a scatter of 900 MiB" in death.evidence
    if limit == "64GiB":  # It would have fitted, so it is not to blame.
        assert (death.cause, death.client, cluster.complaints()) == ("unknown", None, [])
    else:
        assert (death.cause, death.client) == ("scatter", client.id)
        (line,) = cluster.complaints()
        assert "scatter transfer of at least 900 MiB for Client-uploader" in line


def test_death_while_frozen_keeps_the_stalls_cause(make_cluster):
    cluster = make_cluster(stall_threshold="1s").start(workers=0)
    client = cluster.client()
    client.loop.add_callback(client._run_on_scheduler, mischief.hold, 1, 60)
    wait_for(lambda: [stall for stall in cluster.incidents("stall") if stall.cause == "handler"])
    kill(cluster)
    (death,) = cluster.incidents("death")
    assert death.cause == "handler"
    assert "had been frozen" in death.evidence


def test_what_holds_the_memory_is_blamed_before_what_came_last(make_cluster):
    cluster = make_cluster(memory_limit="400MiB", spawn_exporter="false").start(workers=0)
    client = cluster.client()
    for number in range(30):
        client.publish_dataset(os.urandom(10 * MiB), name=f"part-{number}")
    wait_for(lambda: cluster.recording().status.tables["memory_held_bytes"]["published_data"] > 280 * MiB)
    kill(cluster)
    (death,) = cluster.incidents("death")
    assert death.cause == "published_data"
    assert "held by published datasets" in death.evidence


def test_when_both_die_the_next_start_reports_it_once_and_a_copy_explains_it(make_cluster, tmp_path):
    cluster = make_cluster(linger="10m").start(workers=0)
    cluster.wait_for_metric("scheduler_up")
    cluster.exporter().kill()
    kill(cluster)
    (recording,) = folder.recordings(cluster.directory)
    copy = shutil.copy(recording, tmp_path)

    cluster.start(workers=0)
    first = cluster.wait_for_metric("last_incident_timestamp_seconds", kind="death")
    assert first("scheduler_up") == 1
    exporter = cluster.exporter()
    exporter.kill()
    wait_for(lambda: cluster.exporter() not in (None, exporter), what="the probe to start another exporter")
    again = cluster.wait_for_metric("last_incident_timestamp_seconds", kind="death")
    assert again("last_incident_timestamp_seconds") == first("last_incident_timestamp_seconds") < time.time()

    elsewhere = replace(survey(recording).runs[0][0].run, boot_id="another machine", pid=1)
    with open(copy, "r+b") as file:
        for sequence in (0, 1):
            file.seek(layout.RUN.position(sequence))
            file.write(layout.frame(sequence, codec.encode(elsewhere)))
    wait_for(lambda: "the scheduler died" in cli("explain", copy).stdout)


def test_a_forked_child_does_not_hide_its_parents_death(make_cluster):
    cluster = make_cluster(spawn_exporter="false").start(workers=0)
    cluster.client().run_on_scheduler(lambda: os.fork() or (time.sleep(60), os._exit(0)))
    cluster.catch_up(0.3)
    kill(cluster)
    assert [incident.kind for incident in cluster.incidents()] == ["death"]
