"""Each scheduler's settings govern its own data, and an exporter that starts by itself shows nothing to strangers."""

import socket

import pytest

from dask_vitals.common.recording import exporters
from dask_vitals.reader.observe.survey import survey
from tests.harness.cluster import end
from tests.harness.metrics import Scrape, status_of
from tests.harness.ports import free_port
from tests.harness.stores import make_certificate
from tests.harness.waiting import wait_for


def names_at(port, token=""):
    return {sample.labels["dask_cluster"] for sample in Scrape(port, token=token).all("scheduler_up")}


@pytest.mark.core
def test_an_exporter_that_starts_by_itself_demands_a_token_from_the_private_folder(make_cluster):
    cluster = make_cluster().start(workers=0)
    url = f"http://127.0.0.1:{cluster.port}/metrics"
    assert wait_for(lambda: status_of(url)) == 401
    assert (status_of(f"{url}?token="), status_of(f"{url}?token=wrong"), status_of(cluster.metrics_url)) == (
        401,
        401,
        200,
    )
    assert [path.name for path in cluster.directory.iterdir() if path.stat().st_mode & 0o077] == []


def test_schedulers_in_one_folder_are_served_and_archived_each_as_it_asks(make_cluster, tmp_path):
    (token := tmp_path / "token").write_text("sesame")
    bucket, by_hand = tmp_path / "bucket", free_port()
    open_one = make_cluster(cluster="open", host="127.0.0.1", archive=bucket, linger="60s").start(workers=0)
    wait_for(lambda: names_at(open_one.port))
    shared = {"directory": open_one.directory, "port": open_one.port}
    guarded = make_cluster(cluster="guarded", host="127.0.0.1", token_file=token, **shared).start(workers=0)
    port = wait_for(lambda: [note.port for note in exporters.running(guarded.directory) if note.exposure.token])[0]
    assert (names_at(open_one.port), names_at(port, "sesame")) == ({"open"}, {"guarded"})

    del open_one.env["DASK_VITALS__ARCHIVE"]
    open_one.spawn("serve", "-m", "dask_vitals", "serve", "--port", by_hand)
    assert wait_for(lambda: names_at(by_hand)) == {"open"}
    assert "Cluster guarded is left out" in open_one.log("serve")

    end(guarded.scheduler)
    wait_for(lambda: guarded.incidents("death"))
    end(open_one.scheduler)
    wait_for(lambda: bucket.is_dir() and survey(bucket).incidents)
    assert [recording.run.cluster for recording, _ in survey(bucket).runs] == ["open"]


def test_no_plain_port_opens_off_loopback_beside_a_scheduler_that_uses_tls(make_cluster, tmp_path):
    cert, key = make_certificate(tmp_path)
    cluster = make_cluster(host="0.0.0.0")
    cluster.address = cluster.address.replace("tcp", "tls")
    cluster.start(workers=0, options=("--no-dashboard", "--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key))
    wait_for(lambda: socket.create_connection(("127.0.0.1", cluster.port)).close() or True)
    assert [c.laddr.ip for c in cluster.exporter().net_connections() if c.status == "LISTEN"] == ["127.0.0.1"]
    assert "Set vitals.tls.cert" in cluster.complaints()[0]
