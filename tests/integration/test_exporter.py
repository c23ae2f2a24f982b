import contextlib
import gzip
import re
import socket
import ssl
import subprocess
import time
import urllib.error
import urllib.request

import prometheus_client.openmetrics.parser
import pytest

from dask_vitals.exporter.catalog import CATALOG, PREFIX
from tests.harness.metrics import Scrape, direct, fetch, status_of
from tests.harness.ports import free_port
from tests.harness.stores import make_certificate
from tests.harness.waiting import need, wait_for


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    cluster = make_module_cluster(expected_workers=1, gc_relief="true").start(workers=0)
    cluster.wait_for_metric("workers_requested")
    return cluster


def test_it_runs_outside_the_scheduler_and_no_wider_than_its_dashboard(cluster):
    exporter = cluster.exporter()
    assert cluster.scheduler.pid not in [exporter.pid, *(parent.pid for parent in exporter.parents())]
    assert [c.laddr for c in exporter.net_connections() if c.status == "LISTEN"] == [("127.0.0.1", cluster.port)]


def test_promtool_accepts_the_metrics_and_the_catalog_is_whole(make_cluster):
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_END_TIME": "4000000000", "PATH": "/nowhere"}
    cluster = make_cluster(env=job, expected_workers=1, gc_relief="true").start(workers=1)
    cluster.client().submit(time.sleep, 1.5).result()
    scrape = cluster.wait_for_metric("job_duration_seconds")
    subprocess.run([need("promtool"), "check", "metrics"], input=scrape.text, text=True, check=True)
    served = {sample.name.removeprefix(PREFIX).removesuffix("_count") for sample in scrape.samples}
    assert {name for name in CATALOG if not name.startswith(("last_incident", "incident_message"))} <= served
    # Prometheus 3 refuses a scrape without this, and Prometheus 2 would hide its absence.
    assert direct.open(cluster.metrics_url).headers["Content-Type"].startswith("text/plain")


def test_it_serves_only_metrics_health_and_docs(cluster):
    base = f"http://127.0.0.1:{cluster.port}"
    assert "<h1>DaskSchedulerDied</h1>" in fetch(f"{base}/docs/runbooks/DaskSchedulerDied")
    assert "runbooks/DaskSchedulerDied" in fetch(f"{base}/docs/")
    assert status_of(f"{base}/health") == 200
    assert {status_of(base + path) for path in ("/docs/../README", "/docs/%2e%2e/README.md", "/exporter.log")} == {404}
    assert status_of(f"{base}/metrics", data=b"x") == 405


def test_it_answers_beside_slow_and_oversized_requests(cluster):
    with contextlib.ExitStack() as held:
        for _ in range(200):
            held.enter_context(socket.create_connection(("127.0.0.1", cluster.port))).sendall(b"GET /met")
        with contextlib.suppress(OSError):
            held.enter_context(socket.create_connection(("127.0.0.1", cluster.port))).sendall(b"GET /" + b"x" * 10**7)
        assert cluster.scrape(timeout=9)("scheduler_up") == 1


def test_one_exporter_serves_several_schedulers_even_under_one_name(make_cluster):
    cluster = make_cluster().start(workers=0)
    cluster.wait_for_metric("scheduler_up")
    twin = make_cluster(directory=cluster.directory, port=cluster.port)
    twin.exporters = list  # It is not this test's to end.
    twin.start(workers=0)
    names = [
        sample.labels["dask_cluster"]
        for sample in cluster.wait_for_metric("scheduler_up", lambda up: up == 2).all("scheduler_up")
    ]
    assert len(set(names)) == 2
    assert twin.complaints() == []


def test_tls_and_a_token(make_cluster, tmp_path):
    (cert, key), token = make_certificate(tmp_path), tmp_path / "token"
    token.write_text("open sesame\r\n")
    cluster = make_cluster(tls__cert=cert, tls__key=key, token_file=token).start(workers=0)
    https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=cert))
    opener, url = (
        urllib.request.build_opener(urllib.request.ProxyHandler({}), https),
        f"https://127.0.0.1:{cluster.port}",
    )
    wait_for(lambda: opener.open(f"{url}/health"))
    with socket.create_connection(("127.0.0.1", cluster.port)):  # One that never shakes hands.
        request = urllib.request.Request(f"{url}/metrics", headers={"Authorization": "Bearer open sesame"})
        assert b"dask_vitals_scheduler_up" in opener.open(request, timeout=5).read()
    for headers in ({}, {"Authorization": "Bearer open"}):
        with pytest.raises(urllib.error.HTTPError, match="401"):
            opener.open(urllib.request.Request(f"{url}/metrics", headers=headers))


def test_two_scrapers_see_the_same_numbers(make_cluster):
    cluster = make_cluster(spawn_exporter="false", stall_threshold="0.5s").start(workers=0)
    cluster.client().run_on_scheduler(time.sleep, 1)
    cluster.wait_for_incidents("stall")
    cluster.scheduler.terminate()
    cluster.scheduler.wait()
    ports = [free_port(), free_port()]
    for port in ports:
        cluster.spawn("exporter", "-m", "dask_vitals", "serve", "--port", port)
    scrapes = [wait_for(lambda port=port: Scrape(port)) for port in ports * 2]
    assert scrapes[0]("incidents_total") == len(cluster.incidents()) > 0
    # The value of a message is when that exporter first offered it.
    assert len({re.sub(r"(?m)^(dask_vitals_incident_message.*) \S+$", r"\1", scrape.text) for scrape in scrapes}) == 1


def test_it_answers_in_the_format_and_encoding_that_were_asked_for(cluster):
    headers = {"Accept": "application/openmetrics-text; version=1.0.0", "Accept-Encoding": "gzip"}
    answer = direct.open(urllib.request.Request(cluster.metrics_url, headers=headers))
    assert answer.headers["Content-Type"].startswith("application/openmetrics-text")
    families = prometheus_client.openmetrics.parser.text_string_to_metric_families(
        gzip.decompress(answer.read()).decode()
    )
    assert "dask_vitals_scheduler_up" in [family.name for family in families]
