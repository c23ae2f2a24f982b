"""The Prometheus Operator's form of our rules, and of our Alertmanager configuration."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from alerts.rules import GROUPS

_ALERTS = Path(__file__).resolve().parent.parent / "alerts"
_COMMENT = re.compile(r"\{\{/\*.*?\*/\}\}", re.DOTALL)


def _resource(kind: str, version: str, spec: dict[str, Any]) -> dict[str, Any]:
    group = f"monitoring.coreos.com/{version}"
    return {"apiVersion": group, "kind": kind, "metadata": {"name": "dask-vitals"}, "spec": spec}


def prometheus_rule() -> dict[str, Any]:
    return _resource("PrometheusRule", "v1", {"groups": GROUPS})


def _standing_alone(text: str) -> str:
    """With the definitions that it uses, since an AlertmanagerConfig cannot load a template file."""
    source = _COMMENT.sub("", (_ALERTS / "slack.tmpl").read_text(encoding="utf-8"))
    blocks = {block.split('"')[1]: block.strip() for block in re.split(r"(?=\{\{ define )", source)[1:]}
    needed, texts = dict[str, str](), [text]
    while texts:
        for name in re.findall(r'template "(.*?)"', texts.pop()):
            if name not in needed:
                needed[name] = blocks[name]
                texts.append(blocks[name])
    return "".join(f"{block.removesuffix('}}')}-}}}}\n" for block in needed.values()) + text


def _route(route: dict[str, Any]) -> dict[str, Any]:
    converted = {re.sub(r"_(.)", lambda match: match[1].upper(), key): value for key, value in route.items()}
    if "matchers" in route:
        parts = [matcher.partition("=~") for matcher in route["matchers"]]
        converted["matchers"] = [{"name": n, "matchType": how, "value": value.strip('"')} for n, how, value in parts]
    if "routes" in route:
        converted["routes"] = [_route(child) for child in route["routes"]]
    return converted


def alertmanager_config() -> dict[str, Any]:
    config = yaml.safe_load((_ALERTS / "alertmanager.yml").read_text(encoding="utf-8"))
    [slack] = config["receivers"][-1]["slack_configs"]
    receiver = {
        "apiURL": {"name": "dask-vitals-slack", "key": "url"},
        "sendResolved": slack["send_resolved"],
        "username": slack["username"],
        "color": slack["color"],
        "mrkdwnIn": slack["mrkdwn_in"],
        **{key: _standing_alone(slack[key]) for key in ("title", "fallback", "text")},
        "titleLink": _standing_alone(slack["title_link"]),
        "fields": [field | {"value": _standing_alone(field["value"])} for field in slack["fields"]],
    }
    route = _route({"matchers": ['alertname=~"Dask.*"']} | config["route"])
    receivers = [{"name": "slack", "slackConfigs": [receiver]}]
    return _resource("AlertmanagerConfig", "v1alpha1", {"route": route, "receivers": receivers})
