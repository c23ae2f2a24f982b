"""Programs, rules and links that were written against a release keep working."""

import importlib
import json
import re
from collections import Counter

import pytest

from alerts.rules import GROUPS
from dask_vitals import aliases, cli, model, settings
from dask_vitals.metrics.catalog import CATALOG
from dask_vitals.report import data
from tests.harness.cluster import ROOT
from tests.harness.recordings import SAMPLES

RELEASED = json.loads((SAMPLES / "released-names.json").read_text())


def missing(released, present):
    return set(released.split()) - set(present)


@pytest.mark.parametrize("module", RELEASED["modules"])
def test_modules_functions_and_classes(module):
    found, starred = importlib.import_module(module), {}
    assert [name for name in RELEASED["modules"][module].split() if not hasattr(found, name)] == []
    assert not missing(RELEASED["modules"][module], dir(found))
    exec(f"from {module} import *", starred)
    assert not missing(RELEASED["modules"][module], starred)


def test_a_released_name_is_todays_object_and_the_source_uses_none():
    from dask_vitals.probe.core.scribe import Scribe

    from dask_vitals.probe.core.writer_thread import WriterThread

    assert (Scribe, model.Rise, model.Rise.tag) == (WriterThread, model.MemorySpike, "Rise")
    source = "".join(path.read_text() for path in (ROOT / "exporter").rglob("*.py"))
    assert [old for old in aliases.MODULES if re.search(rf"dask_vitals\.{old}\b", source)] == []
    classes = Counter(re.findall(r"^class ([A-Z]\w+)", source, re.MULTILINE))
    assert [name for name, times in classes.items() if times > 1] == []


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
