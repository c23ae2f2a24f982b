import re

import pytest
import yaml

from dask_vitals.common import settings
from dask_vitals.model import DEATHS
from dask_vitals.reader.diagnosis.kinds import KINDS
from tests.harness.cluster import ROOT
from tools.generate import generated

PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md"), ROOT / "targets/README.md"]


@pytest.mark.parametrize(("name", "content"), generated().items(), ids=generated())
def test_generated_files_are_fresh(name, content):
    assert (ROOT / name).read_text() == content, "run: make generate"


def test_every_panel_has_a_unit_and_says_what_bad_looks_like_and_why_it_is_empty():
    for path in (ROOT / "dashboards/json").glob("*.json"):
        for panel in yaml.safe_load(path.read_text())["panels"]:
            assert "Bad:" in panel["description"], panel["title"]
            assert panel["fieldConfig"]["defaults"]["unit"]
            assert panel["fieldConfig"]["defaults"]["noValue"]


def test_every_setting_is_documented():
    page = (ROOT / "docs/settings.md").read_text()
    assert [name for name in settings.PARSERS if f"`{name}`" not in page] == []
    variables = set(re.findall(r"(?<!\$)\$\{([A-Z]\w+)", (ROOT / "docker-compose.yml").read_text()))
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


def test_no_rule_needs_query_and_nothing_is_inhibited():
    assert not re.search(r"\bquery\b", (ROOT / "alerts/rules.yml").read_text())
    assert "inhibit_rules" not in yaml.safe_load((ROOT / "alerts/alertmanager.yml").read_text())


def test_an_empty_panel_claims_nothing_about_the_cluster():
    """Grafana shows that text for a failed query too, and in a chart's tooltip for each absent series."""
    for path in (ROOT / "dashboards/json").glob("*.json"):
        for panel in yaml.safe_load(path.read_text())["panels"]:
            empty = panel["fieldConfig"]["defaults"]["noValue"]
            assert "no data" in empty.lower() if panel["type"] == "table" else empty == "No data", panel["title"]


def test_every_cause_is_described_in_its_runbook():
    for kind in KINDS.keys() - set(DEATHS):  # Those take the causes of the others.
        diagnoser = KINDS[kind]
        for cause in diagnoser.advice.keys() - {"unknown"}:
            alert = next((a for a, causes in diagnoser.runbooks().items() if cause in causes), diagnoser.alerts[0])
            assert f"`{cause}`" in (ROOT / f"docs/runbooks/{alert.name}.md").read_text(), (kind, cause)


def test_the_manual_stays_short():
    pages = [ROOT / "README.md", *(page for page in (ROOT / "docs").glob("*.md") if page.name != "metrics.md")]
    assert sum(len(page.read_text().split()) for page in pages) <= 12_000
