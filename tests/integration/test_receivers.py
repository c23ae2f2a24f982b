"""Pushing, as far as Slack, from machines whose clocks are wrong. VITALS_TEST_OUTAGE=300 runs the outage in full."""

import os
import time

import pytest

from dashboards.common import per_second
from tests.harness.cluster import MiB
from tests.harness.ports import free_port
from tests.harness.stores import VictoriaMetrics, make_certificate
from tests.harness.waiting import wait_for

WRONG_CLOCK = "import time; right = time.time; time.time = lambda: right() + {}"
SKEWS = {"behind": -120, "ahead": 120}


@pytest.fixture(params=["our stack", pytest.param("VictoriaMetrics", marks=pytest.mark.costly)])
def site(request, make_stack, tmp_path):
    """The stack, the receiver, and the settings of a sender."""
    if request.param == "our stack":
        (cert, key), port = make_certificate(tmp_path), free_port()
        (token := tmp_path / "token").write_text("secret")
        tls = {"VITALS_PUSH_TLS_CERT": cert, "VITALS_PUSH_TLS_KEY": key}
        stack = make_stack(VITALS_PUSH_TOKEN="secret", VITALS_PUSH_PORT=port, **tls).start()
        yield stack, stack, {"push__url": f"https://127.0.0.1:{port}/api/v1/write", "push__token_file": token}
        return
    stack = make_stack().start()
    store = VictoriaMetrics(tmp_path, stack.ports["ALERTMANAGER_PORT"])
    try:
        yield stack, store.start(), {"push__url": f"{store.url}/api/v1/write"}
    finally:
        store.close()


def spike(cluster, client):
    cluster.client(client).submit(len, os.urandom(100 * MiB))
    cluster.wait_for_metric("incident_message", client=client)


def test_neither_a_wrong_clock_nor_an_outage_loses_or_adds_a_message(site, make_cluster, tmp_path):
    (stack, receiver, settings), senders = site, {}
    for name, skew in SKEWS.items():
        (clock := tmp_path / name).mkdir()
        (clock / "sitecustomize.py").write_text(WRONG_CLOCK.format(skew))
        env = {"PYTHONPATH": clock, "SSL_CERT_FILE": tmp_path / "cert.pem", "no_proxy": "*"}
        more = {"cluster": name, "send_threshold": "40MiB", "labels__team": "climate", "labels__user": ""}
        senders[name] = make_cluster(env=env, **more, **settings).start(workers=0)
        spike(senders[name], "before")
    for name in SKEWS:
        assert stack.slack.wait_for(name, "inside a task graph")["text"].endswith("\nOwner: team `climate`")
    assert len(receiver.query("abs(time() - timestamp(dask_vitals_run_up)) < 60")) == 2

    receiver.stop()
    began = time.time()
    for sender in senders.values():
        spike(sender, "during")
    until = began + float(os.environ.get("VITALS_TEST_OUTAGE", "0"))
    wait_for(lambda: time.time() > until, until - began + 60)
    ended = time.time()
    receiver.start()
    for name in SKEWS:
        wait_for(lambda name=name: "`during`" in str(stack.slack.about(name)), what=lambda: stack.slack.messages)
    history = wait_for(lambda: len(found := receiver.query("dask_vitals_run_up[30m]")) == 2 and found)
    assert all(any(began < at < ended for at, _ in series["values"]) for series in history)

    # This counter gains a second each second. With one sample in the window, rate() alone would give nothing.
    steady = per_second('dask_vitals_phase_seconds_total{phase="idle"}').replace("$__rate_interval", "4s")
    wait_for(lambda: len(receiver.query(f"{steady} > 0.5 < 1.7")) == 2, what=lambda: receiver.query(steady))
    wait_for(lambda: not receiver.query('ALERTS{alertname="DaskSchedulerLost"}'))
    stack.settle()
    assert len(stack.slack.messages) == 4, "\n".join(
        f"{m['time']} {m['title']} {m['text'][:50]}" for m in stack.slack.messages
    )
