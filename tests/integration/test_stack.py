"""From a real scheduler, through real Prometheus and Alertmanager, to the Slack stand-in."""

import json
import os
import re
import time
import urllib.parse

import numpy as np
import psutil
import pytest

import dask_vitals
from dask_vitals.common.recording import layout
from dask_vitals.exporter.catalog import PREFIX
from dask_vitals.model import OpenJobs, Status
from tests import mischief
from tests.harness.cluster import ROOT, Cluster, MiB, cli, end
from tests.harness.metrics import fetch
from tests.harness.recordings import WrittenRun
from tests.harness.stack import Stack, links
from tests.harness.waiting import wait_for
from tests.unit.test_findings import CHAIN, job

HOSTILE = "<!channel> & `*[red]\x1b[2J\n"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    stack = Stack(
        tmp_path_factory.mktemp("stack"),
        GRAFANA_URL="https://grafana.example.org/",
        ALERTMANAGER_URL="https://example.org/am",
        ALERTMANAGER_PAGES="true",
    )
    yield stack.start()
    stack.close()


@pytest.fixture(scope="module")
def eventful(stack):
    """A cluster that has had a graph spike, a result spike and a stall."""
    settings = {"memory_limit": "1200MiB", "stall_threshold": "5s", "expected_workers": 1, "spawn_exporter": "false"}
    settings["labels__namespace"] = "team"
    cluster = Cluster(stack.home / "etl", directory=stack.directory, cluster="etl prod", **settings).start(workers=1)
    cluster.client("uploader").submit(len, np.ones(200 * MiB, "u1"), pure=False).result()
    stack.slack.wait_for("etl prod", "graph")
    kept = cluster.client(HOSTILE).submit(os.urandom, 300 * MiB, key="read_parquet-1")
    kept.result()
    stack.slack.wait_for("etl prod", "result")
    cluster.client().run_on_scheduler(mischief.hold, 1, 5.5)
    stack.slack.wait_for("etl prod", "run_on_scheduler")
    failed = cluster.client().map(mischief.fail_with, [1] * 10, pure=False)
    stack.slack.wait_for("etl prod", "every task is failing")
    cluster.kept = failed
    dask_vitals.watch(watched := cluster.client("sleeper"))
    watched.gather(watched.map(time.sleep, [0.25] * 16, pure=False))
    wait_for(lambda: stack.query('dask_vitals_job_duration_seconds{site!="",findings!=""}'))
    yield cluster
    cluster.close()


def test_a_graph_spike_and_a_result_spike_are_different_messages(stack, eventful):
    graph, result, stall, _ = stack.slack.about("etl prod")
    assert re.fullmatch(
        r"etl prod: data inside a task graph took the scheduler from \d+ MiB to \d+ MiB \(\d+% of its limit\)",
        graph["title"],
    )
    assert graph["text"].startswith("Client `uploader` sent 200 MiB inside a graph")
    assert all(words in graph["text"] for words in ("a uint8 NumPy array", "Pass a path and load it inside the task"))
    assert "a result download took the scheduler" in result["title"]
    assert "fetched 300 MiB of `read_parquet` through the scheduler" in result["text"]
    assert "Reduce before `.compute()`" in result["text"]
    assert stall["title"].endswith("handling run_on_scheduler")
    assert "The scheduler is alive" in stall["text"]


def test_names_stay_text(stack, eventful):
    result = stack.slack.about("etl prod")[1]
    assert result["text"].startswith("Client `&lt;!channel&gt; &amp; '*[red]?[2J?` fetched")
    printed = cli("explain", stack.directory).stdout
    assert "<!channel> & '*[red]?[2J?" in printed
    assert "\x1b" not in printed


def test_links_lead_to_that_moment_the_runbook_and_a_silence(stack, eventful):
    found = links(stack.slack.about("etl prod")[1])
    dashboard = urllib.parse.urlsplit(found["Dashboard at that moment"])
    arguments = dict(urllib.parse.parse_qsl(dashboard.query))
    assert (dashboard.netloc, dashboard.path, arguments["var-cluster"]) == (
        "grafana.example.org",
        "/d/dask-vitals-scheduler",
        "etl prod",
    )
    spike, arrived = eventful.incidents("memory_spike")[1], stack.slack.about("etl prod")[1]["time"]
    assert int(arguments["from"]) < spike.started * 1000 < int(arguments["to"]) <= arrived * 1000
    assert "<h1>DaskSchedulerResultSpike</h1>" in fetch(found["Runbook"])
    silence = (
        'https://example.org/am/#/silences/new?filter={alertname="DaskSchedulerResultSpike",dask_cluster="etl prod"}'
    )
    assert urllib.parse.unquote(found["Silence"]) == silence


def dashboard_queries():
    for path in sorted((ROOT / "dashboards/json").glob("*.json")):
        board = json.loads(path.read_text())
        for panel in board["panels"]:
            yield from ((panel["title"], target["expr"], target["instant"]) for target in panel["targets"])
        yield from ((mark["name"], mark["expr"], False) for mark in board["annotations"]["list"])
        for variable in board["templating"]["list"]:
            if match := re.fullmatch(r"query_result\((.+)\)", variable["query"]):
                yield variable["name"], match[1], True


def expand(expression, step, span):
    values = {
        "cluster": "etl prod",
        "__interval": f"{step}s",
        "__rate_interval": f"{max(8, step + 2)}s",
        "__range": f"{span}s",
    }
    return re.sub(r"\$(\w+)", lambda match: values[match[1]], expression)


def run_query(stack, expression, instant, step=2, span=600):
    now = time.time()
    options = {} if instant else {"path": "query_range", "start": now - span, "end": now, "step": step}
    return stack.query(expand(expression, step, span), **options)


def test_every_dashboard_query_has_an_answer(stack, eventful):
    queries = list(dashboard_queries())
    assert len(queries) > 45
    assert [title for title, expression, instant in queries if not run_query(stack, expression, instant)] == []


def test_the_home_page_opens_on_a_live_cluster(stack, eventful):
    WrittenRun(stack.directory, "aaa").writer.write(layout.STATUS, Status(time.time(), closed=True))
    wait_for(lambda: stack.query('dask_vitals_scheduler_up{dask_cluster="aaa"} == 0'))
    expression = next(expression for title, expression, _ in dashboard_queries() if title == "cluster")
    choices = [row["metric"]["dask_cluster"] for row in run_query(stack, expression, instant=True)]
    assert (choices[0], "aaa" in choices) == ("etl prod", True)


def test_the_verdict_says_that_nothing_went_wrong_only_of_a_scheduler_that_was_seen(stack, eventful):
    WrittenRun(stack.directory, "calm").writer.write(layout.STATUS, Status(time.time(), closed=True))
    expression = next(expression for title, expression, _ in dashboard_queries() if title == "Verdict")

    def headlines(cluster):
        return [row["metric"]["headline"] for row in run_query(stack, expression.replace("$cluster", cluster), True)]

    assert wait_for(lambda: headlines("calm")) == ["Nothing went wrong in this time range"]
    assert (headlines("unseen"), "Nothing" in str(headlines("etl prod"))) == ([], False)


def test_a_short_spike_is_visible_at_a_seven_day_range(stack, eventful):
    expression = next(
        expression for title, expression, _ in dashboard_queries() if title.startswith("Peak memory by phase")
    )
    rows = run_query(stack, expression, instant=False, step=600, span=7 * 86400)
    assert max(float(value) for row in rows for _, value in row["values"]) >= max(
        i.peak_bytes or 0 for i in eventful.incidents() if i.cluster == "etl prod"
    )


def test_every_metric_and_label_in_rules_and_panels_exists(stack, eventful):
    text = (ROOT / "alerts/rules.yml").read_text() + "\n".join(expression for _, expression, _ in dashboard_queries())
    names = set(re.findall(rf"(?<![:\w])(?:{PREFIX}|alertmanager_)\w+", text))
    labels = {name: set() for name in names}
    for row in stack.query(f'last_over_time({{__name__=~"{"|".join(names)}"}}[10m])'):
        labels[row["metric"]["__name__"]] |= set(row["metric"]) | {
            "part_of",
            "optional",
        }  # Prometheus drops them while empty.
    assert [name for name in names if not labels[name]] == []
    for name, matchers in re.findall(r"(\w+)\{([^{}]*)\}", text):
        assert name not in labels or set(re.findall(r"(\w+)[=!]", matchers)) <= labels[name], name
    grouped = {
        label for group in re.findall(r"\b(?:by|on) \(([\w,\s]+)\)", text) for label in re.findall(r"\w+", group)
    }
    assert grouped <= set().union(*labels.values())


def test_doctor_and_test_alert_on_a_sound_set_up(stack, eventful):
    result = cli("doctor", eventful.address, env=stack.env)
    assert result.returncode == 0, result.stdout
    assert all(words in result.stdout for words in ("All hooks are active", "is scraping it", "has a Slack webhook"))
    assert cli("test-alert", env=stack.env).returncode == 0
    assert "this is a test" in stack.slack.about("dask-vitals")[0]["title"]


SHORT_LIVED = """
import os, dask_vitals
from distributed import Client
if __name__ == "__main__":
    client = Client(n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0", name="brief")
    dask_vitals.watch(client, cluster="notebook")
    client.submit(os.urandom, 300 * 2**20).result()
"""


def test_a_local_cluster_that_lives_for_seconds_gets_its_spike_out(stack, make_cluster):
    make_cluster(directory=stack.directory, memory_limit="2GiB", spawn_exporter="false").run_script(SHORT_LIVED)
    message = stack.slack.wait_for("notebook", "a result download")
    assert "Client `brief`" in message["text"]
    assert "program.py:7" in message["text"]
    wait_for(lambda: stack.query('dask_vitals_scheduler_state{dask_cluster="notebook"} == 0'))
    assert [row["metric"]["alertname"] for row in stack.query('ALERTS{dask_cluster="notebook"}')] == [
        "DaskSchedulerResultSpike"
    ]


def test_a_restart_loses_no_fresh_incident_and_repeats_no_old_one(make_stack, make_cluster):
    stack = make_stack().start()
    settings = {"directory": stack.directory, "cluster": "etl prod", "memory_limit": "1GiB", "spawn_exporter": "false"}
    eventful = make_cluster(**settings).start(workers=1)
    eventful.client("earlier").submit(os.urandom, 200 * MiB).result()
    stack.slack.wait_for("etl prod", "a result download")
    children, before = psutil.Process(stack.process.pid).children(recursive=True), len(stack.slack.messages)
    assert stack.stop() == 0
    assert len(children) >= 2
    assert not any(child.is_running() for child in children)
    eventful.client("meanwhile").scatter(os.urandom(200 * MiB), direct=False, hash=False)
    stack.start()
    stack.slack.wait_for("etl prod", "a scatter")
    end(eventful.scheduler)
    stack.slack.wait_for("etl prod", "the scheduler died")
    assert len(stack.slack.messages) == before + 2
    assert [
        path for path in (stack.home / "up.log", *stack.home.glob("data/*.log")) if "very-secret" in path.read_text()
    ] == []


def test_a_rejected_webhook_is_reported(make_stack):
    stack = make_stack().start()
    stack.slack.answer = 404, b"no_service"
    result = cli("test-alert", env=stack.env)
    assert result.returncode == 1
    assert "404 no_service" in result.stderr
    assert "very-secret" not in result.stderr


def test_without_a_webhook_messages_go_to_the_inbox_and_targets_need_no_restart(make_stack, make_cluster):
    stack, remote = make_stack(SLACK_WEBHOOK_URL=""), make_cluster(cluster="remote").start(workers=0)
    stack.start()
    tested = cli("test-alert", env=stack.env)
    assert (tested.returncode, "is on the Messages page" in tested.stdout) == (0, True)
    page = fetch(f"http://127.0.0.1:{stack.ports['VITALS_INBOX_PORT']}")
    assert "this is a test" in page
    assert "Dashboard" not in page or "Grafana " in stack.log()
    assert "is not scraping cluster remote" in cli("doctor", remote.address, env=stack.env).stdout

    folder = stack.home / "data/targets"
    (folder / "nodes.txt").write_text(f"oops:port\n{remote.metrics_url}\n")
    wait_for(lambda: stack.query('dask_vitals_scheduler_up{dask_cluster="remote"}'))
    assert stack.log().count("'oops:port' in targets/nodes.txt") == 1
    second = cli("up", "--data-dir", stack.home / "other", env=stack.env)
    assert "already in use. Set PROMETHEUS_PORT" in second.stderr


def test_the_digest_arrives_once_also_across_a_restart(make_stack):
    stack, period = make_stack(), time.time() / 2 - 3600  # So that the second period ended two hours ago.
    stack.directory.mkdir(mode=0o700)
    owner = {"cluster": "etl", "labels": {"team": "climate"}}
    runs = [WrittenRun(stack.directory, f"etl-{n}", digest=period, **owner) for n in range(2)]
    ended = 2 * period - 10
    for number, run in enumerate(runs):
        run.writer.write(layout.JOBS, job(**CHAIN, started=ended - 20, site=f"<!here>.py:{number}"))
        run.writer.write(layout.OPEN_JOBS, OpenJobs(filed=1))
        run.writer.write(layout.STATUS, Status(time.time(), closed=True))
        run.writer.close()
    stack.start()
    (message,) = wait_for(lambda: stack.slack.messages)
    assert "2 changes would have saved about 4 min of worker time" in message["title"]
    assert message["text"].count("&lt;!here&gt;.py") == 2
    assert "Owner: team `climate`" in message["text"]
    assert "DaskJobsDigest" in links(message)["Runbook"]
    stack.stop()
    stack.start()
    wait_for(lambda: stack.query('ALERTS{alertname="DaskJobsDigest"}'))
    stack.settle()
    assert stack.slack.messages == [message]
