"""Remote write, to Prometheus's own receiver and to our stack."""

import time
import urllib.error
from urllib.request import Request

import pytest

from tests.harness.cluster import ROOT, cli
from tests.harness.metrics import direct
from tests.harness.ports import free_port
from tests.harness.stack import query
from tests.harness.waiting import need, wait_for


def test_prometheus_takes_the_same_series_and_the_last_word_after_an_outage(make_cluster):
    need("prometheus")
    port = free_port()
    cluster = make_cluster(push__url=f"http://127.0.0.1:{port}/api/v1/write", labels__team="climate").start(workers=1)
    scrape = cluster.wait_for_metric("worker_threads_max")
    wait_for(cluster.complaints)
    assert "Cannot push" in cluster.complaints()[0]

    started = time.time()
    (config := cluster.home / "prometheus.yml").write_text(f"rule_files: [{ROOT}/alerts/rules.yml]")
    options = f"--config.file={config}", f"--storage.tsdb.path={cluster.home}/data"
    options += f"--web.listen-address=127.0.0.1:{port}", "--web.enable-remote-write-receiver"
    cluster.spawn("prometheus", *options, python=need("prometheus"))

    def names():
        return {series["metric"]["__name__"] for series in query(port, '{job="dask-vitals-push"}')}

    wait_for(lambda: names() >= {sample.name for sample in scrape.samples})
    [history] = query(port, 'dask_vitals_run_up{team="climate"}[10m]')
    assert history["values"][0][0] < started, "what was read before Prometheus started is kept"

    cluster.scheduler.terminate()
    assert cluster.scheduler.wait(60) == 0
    assert query(port, "last_over_time(dask_vitals_run_up[10m]) == 0"), "the exit waits for the last word"
    wait_for(lambda: not names(), what=names)


def test_the_stack_takes_pushes_only_with_the_token_and_notices_a_sender_that_vanishes(make_stack, make_cluster):
    port = free_port()
    stack = make_stack(VITALS_PUSH_TOKEN="secret", VITALS_PUSH_PORT=port).start()
    for path, token, status in (("/api/v1/write", "wrong", 401), ("/metrics", "secret", 404)):
        with pytest.raises(urllib.error.HTTPError) as refusal:
            direct.open(Request(f"http://127.0.0.1:{port}{path}", headers={"Authorization": f"Bearer {token}"}))
        assert refusal.value.code == status

    (token := stack.home / "token").write_text("secret\r\n")
    cluster = make_cluster(push__url=f"http://127.0.0.1:{port}/api/v1/write", push__token_file=token).start(workers=0)
    wait_for(lambda: stack.query('dask_vitals_phase_active{job="dask-vitals-push"}'), what=cluster.log)
    token.write_text("wrong")
    doctor = ("doctor", cluster.address)
    wait_for(lambda: "401 (Send VITALS_PUSH_TOKEN" in " ".join(cli(*doctor, env=stack.env).stdout.split()))
    cluster.exporter().kill()
    cluster.scheduler.kill()
    assert "it was in the phase `idle`" in stack.slack.wait_for("test", "lost contact", 240)["text"]
