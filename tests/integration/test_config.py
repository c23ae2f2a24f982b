import subprocess
import sys

import pytest
import yaml

from alerts.build import incident_rules
from tests.harness.cluster import ROOT
from tests.harness.waiting import need
from tests.integration.test_runbooks import ALERTS


@pytest.mark.parametrize(
    "command",
    [
        "promtool check config prometheus.yml",
        "promtool test rules rules_test.yml",
        "amtool check-config alertmanager.yml",
    ],
)
def test_the_tools_accept_the_configuration(command):
    program, *arguments = command.split()
    result = subprocess.run([need(program), *arguments], cwd=ROOT / "alerts", capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_lasting_condition_is_tested_both_firing_and_silent():
    tests = yaml.safe_load((ROOT / "alerts/rules_test.yml").read_text())["tests"]
    incidents = {rule["alert"] for rule in incident_rules()}
    covered = {(check["alertname"], "exp_alerts" in check) for test in tests for check in test["alert_rule_test"]}
    assert covered == {(alert, firing) for alert in set(ALERTS) - incidents for firing in (True, False)}


def test_dashboards_fit_grafanas_schemas():
    checker = ROOT.parent / "shared/tools/check_dashboard.py"
    if not checker.exists():
        pytest.skip("the schema checker is not beside this checkout")
    result = subprocess.run(
        [sys.executable, checker, *(ROOT / "dashboards/json").glob("*.json")], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout
