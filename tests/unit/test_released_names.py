"""Programs, rules and links that were written against a release keep working."""

import json

from alerts.rules import GROUPS
from dask_vitals.commands import cli
from dask_vitals.common import settings
from dask_vitals.display import data
from dask_vitals.exporter.catalog import CATALOG
from tests.harness.cluster import ROOT
from tests.harness.recordings import SAMPLES

RELEASED = json.loads((SAMPLES / "released-names.json").read_text())


def missing(released, present):
    return set(released.split()) - set(present)


def test_metrics_and_their_labels():
    assert [name for name, labels in RELEASED["metrics"].items() if missing(labels, CATALOG[name].labels)] == []


def test_commands_settings_json_and_alerts():
    for name, flags in RELEASED["commands"].items():
        assert not missing(flags, [flag for option in cli.main.commands[name].params for flag in option.opts])
    assert not missing(RELEASED["settings"], settings.PARSERS)
    assert not missing(RELEASED["json"], data.FIELDS)
    assert not missing(RELEASED["alerts"], [rule.get("alert") for group in GROUPS for rule in group["rules"]])


def test_dashboards_and_panels():
    boards = [json.loads(path.read_text()) for path in (ROOT / "dashboards/json").glob("*.json")]
    panels = {board["uid"]: [str(panel["id"]) for panel in board["panels"]] for board in boards}
    assert [uid for uid, ids in RELEASED["dashboards"].items() if missing(ids, panels[uid])] == []
