"""Whose cluster it is, and who is told."""

import json
import subprocess
import time

import pytest
import yaml

import dask_vitals
from dask_vitals.commands.stack.targets import parse_folder
from tests.harness.cluster import ROOT
from tests.harness.recordings import WrittenRun
from tests.harness.stack import Slack
from tests.harness.waiting import need, wait_for


def test_each_team_gets_its_own_and_a_persons_routes_are_kept(make_stack, tmp_path):
    climate, own = Slack(), Slack()
    (routes := tmp_path / "data/routes").mkdir(parents=True)
    files = {
        "routes.yml": "\ufeff#\r\nroutes:\r\n  - {matchers: [team=ocean], receiver: own,\r\n     continue: true}\r\n",
        "receivers.yaml": f"- name: own\n  slack_configs:\n  - {{api_url: '{own.url}', title: 'own: it came'}}",
    }
    for name, text in files.items():
        (routes / name).write_bytes(text.encode())
    stack = make_stack(SLACK_ROUTES=f"team=climate {climate.url}").start()
    stack.directory.mkdir(mode=0o700, exist_ok=True)
    runs = [WrittenRun(stack.directory, team, labels={"team": team}) for team in ("climate", "ocean", "<!here>")]
    for run in runs:
        run.spike("someone")
    assert "Owner: team `climate`" in climate.wait_for("climate", "scatter")["text"]
    assert "Owner: team `&lt;!here&gt;`" in stack.slack.wait_for("&lt;!here&gt;", "scatter")["text"]
    stack.slack.wait_for("ocean", "scatter")
    own.wait_for("own", "it came")
    assert [len(slack.messages) for slack in (climate, own, stack.slack)] == [1, 1, 2]
    assert {name: (routes / name).read_bytes().decode() for name in files} == files


def test_the_operators_configuration_words_a_message_as_ours_does(tmp_path):
    [ours] = yaml.safe_load((ROOT / "alerts/alertmanager.yml").read_text())["receivers"][-1]["slack_configs"]
    manifest = yaml.safe_load((ROOT / "docs/kubernetes/alertmanagerconfig.yaml").read_text())
    [theirs] = manifest["spec"]["receivers"][-1]["slackConfigs"]
    labels = {"alertname": "DaskSchedulerDied", "dask_cluster": "etl", "namespace": "team"}
    annotations = {"summary": "a <b>", "description": "what", "advice": "fix", "dashboard_range": "from=now-10m&to=now"}
    alert = {"status": "firing", "labels": labels, "annotations": annotations, "startsAt": "2026-01-01T00:00:00Z"}
    (tmp_path / "data.json").write_text(json.dumps({"alerts": [alert], "commonLabels": labels}))
    (tmp_path / "empty.tmpl").touch()

    def render(slack, link, templates):
        parts = slack["title"], slack["text"], slack[link], slack["fields"][0]["value"]
        options = f"--template.glob={templates}", f"--template.data={tmp_path}/data.json"
        return [
            subprocess.check_output([need("amtool"), "template", "render", *options, f"--template.text={part}"])
            for part in parts
        ]

    expected = render(ours, "title_link", ROOT / "alerts/slack.tmpl")
    assert expected[1] == b"what\nfix\nOwner: namespace `team`"
    assert render(theirs, "titleLink", tmp_path / "empty.tmpl") == expected


@pytest.mark.core
def test_a_job_is_named_listed_while_it_runs_and_its_stop_with_unfinished_work_is_noted(make_cluster, tmp_path, caplog):
    job = {"SLURM_JOB_ID": "4711", "SLURM_JOB_USER": "ada", "PATH": "/nowhere"}
    cluster = make_cluster(env=job, announce=(targets := tmp_path / "not/yet/made"))
    del cluster.env["DASK_VITALS__CLUSTER"]
    client = cluster.start(workers=0).client()
    assert dask_vitals.watch(client, cluster="another") == "ada-job-4711"
    assert "`another` is not used" in caplog.text
    cluster.wait_for_metric("scheduler_info", user="ada", slurm_job="4711")
    assert [target.address for target in wait_for(lambda: parse_folder(targets)[0])] == [f"127.0.0.1:{cluster.port}"]

    waiting = client.map(time.sleep, range(7))
    cluster.wait_for_metric("tasks", lambda tasks: tasks == len(waiting))
    cluster.scheduler.terminate()
    [stop] = cluster.wait_for_incidents("interrupted")
    assert (stop.cause, stop.severity, stop.tasks, stop.labels["user"]) == ("unknown", "info", 7, "ada")
    wait_for(lambda: not list(targets.iterdir()))
