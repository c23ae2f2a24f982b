"""The rules for incidents, under promtool."""

import subprocess

import pytest
import yaml

from dask_vitals.reader.diagnosis.kinds import KINDS
from tests.harness.cluster import ROOT
from tests.harness.waiting import need

SPIKE = {
    "dask_cluster": "etl",
    "run": "r",
    "incident": "1",
    "kind": "memory_spike",
    "cause": "scatter",
    "severity": "warning",
}


def series(labels, values, metric="incident_message", **text):
    labels = labels | {"headline": "it happened", "evidence": "`a` did it.", "advice": "Stop.", "client": "a"} | text
    return {
        "series": f"dask_vitals_{metric}{{{','.join(f'{k}={str(v)!r}' for k, v in labels.items())}}}",
        "values": values,
    }


def firing(labels, dashboard="scheduler", hours=False, advice="Stop."):
    text = {"summary": "etl: it happened", "description": "`a` did it.", "advice": advice}
    link = {"dashboard": f"dask-vitals-{dashboard}", "dashboard_range": f"from=now-{'2h' if hours else '10m'}&to=now"}
    return {"exp_labels": {name: str(value) for name, value in labels.items()}, "exp_annotations": text | link}


@pytest.fixture
def check(tmp_path):
    def run(inputs, *expectations):
        checks = [{"eval_time": when, "alertname": name, "exp_alerts": alerts} for when, name, alerts in expectations]
        (incidents, *_) = yaml.safe_load((ROOT / "alerts/rules.yml").read_text())["groups"]
        (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [incidents]}))
        test = {"interval": "1m", "input_series": inputs, "alert_rule_test": checks}
        document = {"rule_files": ["rules.yml"], "evaluation_interval": "1m", "tests": [test]}
        (tmp_path / "test.yml").write_text(yaml.safe_dump(document))
        command = [need("promtool"), "test", "rules", "test.yml"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return result.stdout + result.stderr if result.returncode else "passed"

    return run


def test_every_cause_fires_one_alert_with_its_text(check):
    inputs, expected = [], {}
    for kind, diagnoser in KINDS.items():
        for cause in sorted({*diagnoser.advice, "unknown"}):
            alert = next((a for a, causes in diagnoser.runbooks().items() if cause in causes), diagnoser.alerts[0])
            labels = SPIKE | {"incident": f"{kind}-{cause}", "kind": kind, "cause": cause}
            inputs.append(series(labels, "_x2 1000x3"))
            expected.setdefault(alert.name, []).append(firing(labels, alert.dashboard, alert.slow))
    assert len(expected) >= 13
    assert (
        check(inputs, *(("1m", name, []) for name in expected), *(("3m", *item) for item in expected.items()))
        == "passed"
    )


def test_one_scrape_is_enough_to_outlast_an_outage_of_half_an_hour(check):
    name = "DaskSchedulerMemorySpike"
    assert check([series(SPIKE, "_ 1000 stale")], ("33m", name, [firing(SPIKE)]), ("38m", name, [])) == "passed"


def test_a_second_exporter_or_a_revised_text_is_the_same_alert(check):
    inputs = [
        series(SPIKE | {"instance": "a"}, "1000x3 stale"),
        series(SPIKE | {"instance": "b"}, "_x2 1120x9", evidence="More."),
    ]
    assert check(inputs, ("8m", "DaskSchedulerMemorySpike", [firing(SPIKE)])) == "passed"
