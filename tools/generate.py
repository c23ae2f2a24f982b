"""Writes every generated file. Run `make generate`; a test fails while any is stale."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import yaml

from alerts.rules import GROUPS
from dashboards import fleet, jobs, scheduler, stalls, workers
from dask_vitals.exporter import catalog
from dask_vitals.reader.diagnosis.kinds import KINDS
from tools import kubernetes

ROOT = Path(__file__).resolve().parent.parent


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def _yaml(document: Any, source: str = "alerts/rules.py") -> str:
    body = yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=120, allow_unicode=True)
    return f"# Generated from {source} by `make generate`.\n{body}"


def _metrics_page() -> str:
    lines = [
        "# Metrics",
        "",
        f"Each name starts with `{catalog.PREFIX}`, and each series has a `{catalog.CLUSTER_LABEL}` label. A scheduler",
        "has fewer than 500 series, whatever its size. Once it has ended, only its state and incidents remain.",
        f"`{catalog.UNREADABLE.name}`, which has no labels, counts the files that the exporter cannot read.",
        "The [owner's labels](clusters.md#cluster-names-and-labels) are added to",
        f"{', '.join(f'`{n}`' for n in catalog.WITH_OWNER)}.",
        "",
        "This page is generated from `exporter/catalog.py`.",
    ]
    for title, metrics in catalog.SECTIONS.items():
        lines += ["", f"## {title}", "", "| Name | Type | Labels | Meaning |", "|---|---|---|---|"]
        lines += [f"| `{m.name}` | {m.type} | {', '.join(m.labels)} | {m.help} |" for m in metrics]
    return "\n".join(lines) + "\n"


def _with_tables(page: str, *tables: list[str]) -> str:
    """The page as it is, with new rows in each table that is marked as generated."""
    marked, rows = re.compile(r"(<!-- generated -->\n\n.*\n.*\n)(?:\|.*\n)*"), iter(tables)
    return marked.sub(lambda match: match[1] + "\n".join(next(rows)) + "\n", (ROOT / page).read_text(encoding="utf-8"))


def _kind_rows() -> list[str]:
    return [f"| `{kind}` | {diagnoser.sent} |" for kind, diagnoser in KINDS.items()]


def _alert_rows() -> list[str]:
    alerts = {alert.name: alert.when for diagnoser in KINDS.values() for alert in diagnoser.runbooks()}
    return [f"| [{name}](runbooks/{name}.md) | {when} |" for name, when in sorted(alerts.items())]


def generated() -> dict[str, str]:
    boards = {"fleet": fleet, "jobs": jobs, "scheduler": scheduler, "stalls": stalls, "workers": workers}
    return {
        **{
            f"dashboards/json/{name}.json": json.dumps(board.build(), indent=1) + "\n" for name, board in boards.items()
        },
        "alerts/rules.yml": _yaml({"groups": GROUPS}),
        "docs/kubernetes/prometheusrule.yaml": _yaml(kubernetes.prometheus_rule()),
        "docs/kubernetes/alertmanagerconfig.yaml": _yaml(kubernetes.alertmanager_config(), "alerts/alertmanager.yml"),
        "docs/metrics.md": _metrics_page(),
        "docs/alerts.md": _with_tables("docs/alerts.md", _alert_rows()),
        "docs/diagnosis.md": _with_tables("docs/diagnosis.md", _kind_rows()),
    }


if __name__ == "__main__":
    for name, content in generated().items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_text(content, encoding="utf-8")
