"""No secret in a name reaches a record, a port, a message or a report."""

import os
from dataclasses import dataclass

import dask_vitals
from tests.harness.cluster import MiB, cli
from tests.harness.waiting import wait

SECRET = "hunter2hunter2"


@dataclass
class Load:
    url: str

    def __call__(self, number):
        raise ConnectionError(self.url)


def test_logins_queries_and_arguments_reach_nothing(make_stack, make_cluster):
    stack = make_stack().start()
    cluster = make_cluster(directory=stack.directory, send_threshold="40MiB").start(workers=1)
    dask_vitals.watch(client := cluster.client())
    failed = client.map(Load(f"mysql://etl:{SECRET}@db"), range(10))
    wait(failed)
    assert "`Load(…)` task" in stack.slack.wait_for("test", "every task is failing")["text"]
    fetched = client.submit(os.urandom, 80 * MiB, key=f"https://bucket.example.org/a?Signature={SECRET}")
    fetched.result()
    assert "bucket.example.org/a?…" in stack.slack.wait_for("test", "a result download")["text"]
    metrics = cluster.wait_for_metric("prefix_tasks", prefix="Load(…)").text
    page = cluster.home / "report.html"
    assert cli("explain", stack.directory, "--html", page).returncode == 0
    outputs = {
        "metrics": metrics,
        "Slack": str(stack.slack.messages),
        "HTML": page.read_text(),
        "recording": next(stack.directory.glob("*.vitals")).read_bytes().decode("latin-1"),
        "jobs": cli("jobs", stack.directory, "--json").stdout + str(dask_vitals.report(client)),
    }
    assert [name for name, text in outputs.items() if "unter2" in text] == []
