"""Every incident reaches Slack, once, through real Prometheus and Alertmanager."""

import os
import time

import pytest

from tests.harness.cluster import MiB, cli, end
from tests.harness.metrics import fetch
from tests.harness.recordings import WrittenRun
from tests.harness.stack import Slack, Stack, links
from tests.harness.waiting import wait_for


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("delivery"))
    (stack.home / "data/targets").mkdir(parents=True)
    yield stack.start()
    stack.close()


def scrape_too(stack, *clusters):
    for cluster in clusters:
        (stack.home / f"data/targets/{cluster.port}").write_text(cluster.metrics_url)
        wait_for(lambda c=cluster: stack.query(f'dask_vitals_run_up{{instance="127.0.0.1:{c.port}"}} == 1'))


def test_two_culprits_give_two_messages_and_eight_repeats_one_more_also_when_reached_both_ways(stack, make_cluster):
    cluster = make_cluster(directory=stack.directory, cluster="both", send_threshold="40MiB").start(workers=1)
    scrape_too(stack, cluster)
    for number, name in enumerate(["ann", "bob", *["ann"] * 8], 1):
        with cluster.client(name) as client:
            client.submit(os.urandom, 80 * MiB, pure=False).result()
        cluster.wait_for_incidents("memory_spike", count=number)
        if number == 2:
            wait_for(lambda: len(stack.slack.about("both")) == 2)
            cluster.exporter().kill()  # The probe starts another.
    wait_for(lambda: cluster.exporter() and cluster.scrape())
    cluster.scheduler.terminate()
    summary = stack.slack.wait_for("both", "8 more times")
    stack.settle()
    assert sorted(message["text"][:12] for message in stack.slack.about("both")[:2]) == ["Client `ann`", "Client `bob`"]
    assert stack.slack.about("both")[2:] == [summary]
    assert "Silence" not in links(summary) or "<script" in fetch(
        f"http://127.0.0.1:{stack.ports['ALERTMANAGER_PORT']}/"
    )


def test_a_namesakes_loss_is_sent(stack, make_cluster):
    one, other = (make_cluster(cluster="etl").start(workers=0) for _ in range(2))
    scrape_too(stack, one, other)
    one.exporter().kill()
    end(one.scheduler)
    assert "it was in the phase `idle` and used" in stack.slack.wait_for("etl", "lost contact")["text"]
    assert len(stack.query('ALERTS{alertname="DaskSchedulerLost",dask_cluster="etl"}')) == 1


def test_every_death_is_sent_and_holds_back_nothing_of_the_next_run(stack, make_cluster):
    cluster = make_cluster(directory=stack.directory, cluster="again", send_threshold="40MiB", spawn_exporter="false")
    for deaths in (1, 2):
        cluster.start(workers=0).client().publish_dataset(os.urandom(80 * MiB), name="data")
        wait_for(lambda n=deaths: len(stack.slack.about("again")) == 2 * n - 1, what=lambda: stack.slack.messages)
        end(cluster.scheduler)
        wait_for(lambda n=deaths: len(stack.slack.about("again")) == 2 * n, what=lambda: stack.slack.messages)
    assert ["died" in message["title"] for message in stack.slack.about("again")] == [False, True, False, True]


@pytest.mark.costly
@pytest.mark.timeout(1200)
def test_thirty_clusters_get_through_a_rate_limit_after_an_outage_each_once(make_stack):
    """VITALS_TEST_OUTAGE=420 runs the outage at full length."""
    stack = make_stack().start()
    stack.slack.answer, stack.slack.seconds_between = (500, b"rollup_error"), 1.0
    runs = [WrittenRun(stack.directory, f"cluster{number}") for number in range(30)]
    for run in runs:
        run.spike("culprit")
    wait_for(lambda: stack.slack.refused >= 30)
    until = time.time() + float(os.environ.get("VITALS_TEST_OUTAGE", "12"))
    wait_for(lambda: time.time() > until, 10**4)
    stack.slack.answer = 200, b"ok"
    wait_for(lambda: all(stack.slack.about(f"cluster{number}") for number in range(30)), 300)
    stack.settle()
    assert [len(stack.slack.about(f"cluster{number}")) for number in range(30)] == [1] * 30


def test_up_sends_through_the_proxy_in_its_env_file(make_stack, tmp_path):
    proxy = Slack()
    (tmp_path / ".env").write_text(f"HTTP_PROXY={proxy.address}\n")
    stack = make_stack(SLACK_WEBHOOK_URL="http://slack.invalid/hook").start()
    WrittenRun(stack.directory, "proxied").spike("culprit")
    proxy.wait_for("proxied", "a scatter")
    assert proxy.requested == ["http://slack.invalid/hook"]
    assert "through a proxy" in cli("doctor", env=stack.env | {"DASK_VITALS__DIRECTORY": str(tmp_path / "none")}).stdout
    proxy.close()


SLACK = "https://hooks.slack.com/services/x"
