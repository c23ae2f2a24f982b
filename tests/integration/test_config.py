import re
import subprocess
import sys

import pytest
import yaml

from dask_vitals import settings
from tests.harness.cluster import ROOT
from tests.harness.waiting import need
from tests.integration.test_runbooks import ALERTS
from tools.generate import generated

PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md"), ROOT / "targets/README.md"]


@pytest.mark.parametrize(("name", "content"), generated().items(), ids=generated())
def test_generated_files_are_fresh(name, content):
    assert (ROOT / name).read_text() == content, "run: make generate"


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


def test_every_alert_is_tested_both_firing_and_silent():
    tests = yaml.safe_load((ROOT / "alerts/rules_test.yml").read_text())["tests"]
    covered = {(check["alertname"], "exp_alerts" in check) for test in tests for check in test["alert_rule_test"]}
    assert covered == {(alert, firing) for alert in ALERTS for firing in (True, False)}


def test_dashboards_fit_grafanas_schemas():
    checker = ROOT.parent / "shared/tools/check_dashboard.py"
    if not checker.exists():
        pytest.skip("the schema checker is not beside this checkout")
    result = subprocess.run(
        [sys.executable, checker, *(ROOT / "dashboards/json").glob("*.json")], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout


def test_every_panel_has_a_unit_and_says_what_bad_looks_like_and_why_it_is_empty():
    for path in (ROOT / "dashboards/json").glob("*.json"):
        for panel in yaml.safe_load(path.read_text())["panels"]:
            assert "Bad:" in panel["description"], panel["title"]
            assert panel["fieldConfig"]["defaults"]["unit"]
            assert panel["fieldConfig"]["defaults"]["noValue"]


def test_every_setting_is_documented():
    page = (ROOT / "docs/settings.md").read_text()
    assert [name for name in settings.PARSERS if f"`{name}`" not in page] == []
    variables = set(re.findall(r"(?<!\$)\$\{(\w+)", (ROOT / "docker-compose.yml").read_text()))
    assert [name for name in variables if f"`{name}`" not in (ROOT / "docs/stack.md").read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_in_the_docs_lead_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.+)$", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings
        ], anchor
