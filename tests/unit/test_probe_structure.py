"""The rules that keep the probe's signals apart."""

import ast
import re
import sys
from pathlib import Path

import pytest

from dask_vitals.exporter.catalog import CATALOG
from dask_vitals.reader import diagnosis
from dask_vitals.reader.diagnosis.diagnoser import CauseRecord
from dask_vitals.reader.diagnosis.kinds import KINDS
from dask_vitals.scheduler import all_signals
from tests.harness.cluster import ROOT

PROBE = ROOT / "exporter/dask_vitals/scheduler"
SOURCES = {str(path.relative_to(PROBE)): path.read_text() for path in sorted(PROBE.rglob("*.py"))}
SIGNALS = {kind.__name__ for kind in all_signals.SIGNALS}
CHANGES = "append|extend|pop|popleft|clear|update|add|remove|discard|setdefault"


def dask_names_in(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            yield from (module for module in modules if re.match(r"(dask|distributed)\b", module))
        elif isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
            yield from {ast.unparse(node.value)} - {"self", "sys", "collections"}


def writes_to_signals_in(source):
    for name in re.findall(rf"(\w+): (?:{'|'.join(SIGNALS)})\b", source):
        member = rf"\b(?:self\._)?{name}\.[\w.]+"
        yield from re.findall(rf"^ *(?:del {member}|{member}(?:\[.*\])? [-+|]?= )", source, re.MULTILINE)
        yield from re.findall(rf"{member}\.(?:{CHANGES})\(", source)


@pytest.mark.parametrize(
    ("find", "breach"),
    [
        (dask_names_in, "from distributed.scheduler import heartbeat_interval"),
        (dask_names_in, "scheduler._broker"),
        (writes_to_signals_in, "workers: Workers\nself._workers.retired += 1"),
        (writes_to_signals_in, "uploads: Uploads\nself._uploads.failures.clear()"),
    ],
)
def test_only_one_module_knows_dasks_names_and_no_signal_writes_to_another(find, breach):
    assert list(find(breach))
    found = {name: list(find(source)) for name, source in SOURCES.items() if name != "core/internals.py"}
    assert {name: breaches for name, breaches in found.items() if breaches} == {}


def test_every_metric_that_the_probe_names_is_in_the_catalog():
    source = "".join(SOURCES.values())
    named = re.findall(r'status\.(?:values|tables|histograms)(?:\[|\.setdefault\()"(\w+)"', source)
    for call in re.findall(r"status\.(?:values|tables)\.update\((.*?)\)\n", source, re.DOTALL):
        named += re.findall(r"(?:^|[\s,])(\w+)=", call)
    assert len(named) > 30
    assert set(named) - CATALOG.keys() == {"recording_bytes"}


def test_every_signal_is_listed():
    assert set(re.findall(r"class (\w+)\(Signal\)", "".join(SOURCES.values()))) == SIGNALS


def test_every_cause_is_listed_in_a_kind():
    listed = {record.test for diagnoser in KINDS.values() for record in diagnoser.causes}
    modules = [module for name, module in sys.modules.items() if name.startswith(diagnosis.__name__)]
    declared = {value.test for module in modules for value in vars(module).values() if isinstance(value, CauseRecord)}
    assert declared == listed
    assert len(declared) == sum(
        path.read_text().count("\n@cause(") for path in Path(diagnosis.__path__[0]).rglob("*.py")
    )
