"""Reads the user's own routes and receivers, and refuses a route that could never match."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from dask_vitals.commands.stack.environment import read_text
from dask_vitals.model import ROUTE_LABELS, VitalsError

# No alert has these labels. Each is given with the one that people mean by it.
_NEVER_ON_AN_ALERT = {
    **dict.fromkeys(("cluster", "cluster_name", "daskcluster", "dask-cluster"), "dask_cluster"),
    **dict.fromkeys(
        (label for label in (*ROUTE_LABELS, "client") if label != "instance"), "dask_cluster or an owner's label"
    ),
    "alert": "alertname",
}
_BUILT_IN = ("dask_cluster", "alertname", "severity", "kind", "cause", "user", "namespace")
_MATCHED_LABEL = re.compile(r"""(?:^|[{,])\s*["']?([\w-]+)["']?\s*=""")


class _Typed(yaml.ScalarNode):
    """A number or a word such as NO, passed on as it was typed. Python would turn the tenant 0123 into 83."""


class _Loader(yaml.SafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    pass


for _kind in ("int", "float", "bool", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: _Typed(node.tag, node.value))
_Dumper.add_representer(_Typed, lambda dumper, typed: dumper.represent_scalar(typed.tag, typed.value))


def dump(config: Any) -> str:
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False)


def check_label(label: str, where: str) -> None:
    meant = _NEVER_ON_AN_ALERT.get(label.lower())
    if label not in _BUILT_IN and label.lower() in _BUILT_IN:
        meant = label.lower()
    if meant:
        raise VitalsError(f"{where} can never match, since alerts have no label {label}. Use {meant}.")


def _check_routes(routes: Any, where: str) -> None:
    if not isinstance(routes, list):
        return
    for route in routes:
        if not isinstance(route, dict):
            raise VitalsError(f"{where} has an entry that is no route. Give each its matchers and a receiver.")
        labels = [label for matcher in route.get("matchers") or () for label in _MATCHED_LABEL.findall(str(matcher))]
        for label in (*labels, *(route.get("match") or ()), *(route.get("match_re") or ())):
            check_label(str(label), f"A route in {where}")
        _check_routes(route.get("routes"), where)


def _find(folder: Path, name: str) -> Path | None:
    """In any case, also in the singular, and with the .txt that Notepad adds."""
    spelling = re.compile(rf"{name}?(\.ya?ml)*(\.txt)?", re.IGNORECASE)
    found = sorted(path for path in folder.glob("*") if spelling.fullmatch(path.name) and path.is_file())
    if len(found) > 1:
        raise VitalsError(f"{folder} has both {found[0].name} and {found[1].name}. Keep one of them.")
    return found[0] if found else None


def read(folder: Path, name: str) -> list[Any]:
    """``name`` is "routes" or "receivers"."""
    if (path := _find(folder, name)) is None:
        return []
    try:
        found = yaml.load(read_text(path), _Loader)
    except yaml.YAMLError as error:  # Its own text quotes the line, which may hold a secret.
        line = f" at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise VitalsError(f"{path} is not valid YAML{line}. Indent it with spaces, and close its quotes.") from None
    found = found[name] if isinstance(found, dict) and list(found) == [name] else found
    if found is not None and not isinstance(found, list):
        raise VitalsError(f'{path} is not a list. Start each entry with "- ", as in Alertmanager\'s {name}.')
    if name == "routes":
        _check_routes(found, str(path))
    return found or []
