"""Every workaround for grafanalib, whose output Grafana 12 and 13 would otherwise migrate or misread."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from grafanalib import core
from grafanalib._gen import DashboardEncoder

Json = dict[str, Any]
DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
TAG = "dask-vitals"
_SCHEMA_VERSION = 42  # The last classic one. Anything lower sets off migrations that rewrite panels.
_LEGACY_PANEL_KEYS = ("editable", "error", "color", "columns", "fontSize", "mappings", "minSpan", "span", "height")
_LEGACY_DASHBOARD_KEYS = ("__inputs", "rows", "hideControls", "sharedCrosshair", "style", "timepicker")
_LEGEND = {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}
_TOOLTIP = {"mode": "multi", "sort": "desc"}


@dataclass(frozen=True)
class Query:
    expr: str
    legend: str = ""


@dataclass(frozen=True)
class About:
    """What every panel must say: what it shows and what bad looks like, its unit, and why it may be empty."""

    title: str
    description: str
    unit: str
    # Grafana also shows this for a failed query, and in a tooltip for each absent series, so it must claim nothing.
    empty: str = "No data"


def _without_nulls(node: Any) -> Any:
    if isinstance(node, list):
        return [_without_nulls(item) for item in node]
    if isinstance(node, dict):
        is_threshold = node.keys() == {"color", "value"}  # The base step's null is meant.
        return {key: _without_nulls(value) for key, value in node.items() if value is not None or is_threshold}
    return node


def _plain(built: Any) -> Json:
    plain: Json = _without_nulls(json.loads(json.dumps(built, cls=DashboardEncoder)))
    return plain


def _panel(kind: Any, about: About, queries: Sequence[Query], form: str, extra: Json, **arguments: Any) -> Json:
    # Plain dicts, since grafanalib's Target doubles the step and leaves refId blank.
    instant = form != "range"
    targets = [
        {"refId": chr(ord("A") + n), "datasource": DATASOURCE, "expr": query.expr, "legendFormat": query.legend}
        | {"instant": instant, "range": not instant}
        | ({"format": "table"} if form == "table" else {})
        for n, query in enumerate(queries)
    ]
    built = kind(title=about.title, description=about.description, dataSource=DATASOURCE, extraJson=extra, **arguments)
    # Its default of 100 points makes long ranges coarse.
    panel = {key: value for key, value in _plain(built).items() if key not in (*_LEGACY_PANEL_KEYS, "maxDataPoints")}
    config = panel["fieldConfig"]
    config.setdefault("overrides", [])
    config["defaults"].update(unit=about.unit, noValue=about.empty)
    if not config["defaults"]["thresholds"].get("steps"):
        config["defaults"]["thresholds"] = thresholds("text")
    return panel | {"targets": targets}


def thresholds(base: str, *steps: tuple[float, str]) -> Json:
    above = [{"color": colour, "value": value} for value, colour in steps]
    return {"mode": "absolute", "steps": [{"color": base, "value": None}, *above]}


def words(by_value: Mapping[int, tuple[str, str]]) -> list[Json]:
    """Show numbers as coloured words."""
    options = {str(value): {"text": text, "color": colour} for value, (text, colour) in by_value.items()}
    return [{"type": "value", "options": options}]


def override(name: str, properties: Json) -> Json:
    changes = [{"id": key, "value": value} for key, value in properties.items()]
    return {"matcher": {"id": "byName", "options": name}, "properties": changes}


def colours(by_name: Mapping[str, str]) -> list[Json]:
    return [override(name, {"color": {"mode": "fixed", "fixedColor": colour}}) for name, colour in by_name.items()]


def plain_line(name: str, colour: str, dashed: bool = False) -> Json:
    """An unfilled, unstacked line over the other series, such as a limit."""
    style = {"fill": "dash", "dash": [10, 10]} if dashed else {"fill": "solid"}
    return override(
        name,
        {
            "color": {"mode": "fixed", "fixedColor": colour},
            "custom.fillOpacity": 0,
            "custom.stacking": {"mode": "none", "group": "A"},
            "custom.lineStyle": style,
        },
    )


def chart(about: About, *queries: Query, fill: int = 10, stacked: bool = False, styles: Iterable[Json] = ()) -> Json:
    extra = {"options": {"legend": _LEGEND, "tooltip": _TOOLTIP}}
    return _panel(
        core.TimeSeries,
        about,
        queries,
        "range",
        extra,
        fillOpacity=60 if stacked else fill,
        stacking={"mode": "normal" if stacked else "none", "group": "A"},
        showPoints="never",
        lineInterpolation="stepBefore",  # Each value describes the step that ends with it.
        valueMin=0,
        overrides=list(styles),
    )


def stat(about: About, query: Query, levels: Json | None = None, mappings: Sequence[Json] = ()) -> Json:
    options = {"wideLayout": True, "showPercentChange": False, "percentChangeColorMode": "standard"}
    defaults = {"color": {"mode": "thresholds"}, "thresholds": levels or thresholds("text")}
    extra = {"options": options, "fieldConfig": {"defaults": defaults}}
    return _panel(
        core.Stat, about, [query], "instant", extra, reduceCalc="lastNotNull", graphMode="none", mappings=list(mappings)
    )


def timeline(about: About, query: Query, mappings: Sequence[Json]) -> Json:
    # In the default colour mode, threshold bands would replace the mapped words.
    extra = {"options": {"legend": _LEGEND | {"showLegend": False}, "tooltip": {"mode": "single", "sort": "none"}}}
    return _panel(
        core.StateTimeline,
        about,
        [query],
        "range",
        extra,
        colorMode="palette-classic",
        mappings=list(mappings),
        showValue="never",
    )


def table(
    about: About,
    queries: Sequence[Query],
    columns: Mapping[str, str],
    styles: Iterable[Json] = (),
    newest_first: str | None = None,
) -> Json:
    """``columns`` maps labels and ``Value #A`` to titles, in order. Queries must return no other label."""
    organize = {
        "excludeByName": {"Time": True, "incident": True, "job_id": True},
        "indexByName": {name: position for position, name in enumerate(columns)},
        "renameByName": dict(columns),
    }
    steps = [{"id": "merge", "options": {}}, {"id": "organize", "options": organize}]
    panel = _panel(core.Table, about, queries, "table", {}, transformations=steps, overrides=list(styles))
    custom = {"align": "left", "inspect": False, "cellOptions": {"type": "auto", "wrapText": True}}
    panel["fieldConfig"]["defaults"]["custom"] = custom
    # The reason for an empty table would otherwise fill each empty cell too.
    every_cell = {"matcher": {"id": "byRegexp", "options": "/.*/"}, "properties": [{"id": "noValue", "value": "-"}]}
    panel["fieldConfig"]["overrides"].insert(0, every_cell)
    order = [{"displayName": newest_first, "desc": True}] if newest_first else []
    panel["options"] = {"showHeader": True, "frameIndex": 0, "sortBy": order}
    return panel


@dataclass(frozen=True)
class Row:
    """Panels side by side, in equal widths, by their ids. Ids are fixed, so that links to panels last."""

    height: int
    panels: Mapping[int, Json]


def dashboard(name: str, title: str, rows: Sequence[Row], variables: Sequence[Json], marks: Sequence[Json]) -> Json:
    panels, top = [], 0
    for row in rows:
        width = 24 // len(row.panels)
        for position, (number, panel) in enumerate(row.panels.items()):
            panels.append(
                panel | {"id": number, "gridPos": {"h": row.height, "w": width, "x": position * width, "y": top}}
            )
        top += row.height
    source = {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"}
    built = core.Dashboard(
        title=f"Dask: {title}",
        uid=f"{TAG}-{name}",
        tags=[TAG],
        schemaVersion=_SCHEMA_VERSION,
        graphTooltip=core.GRAPH_TOOLTIP_MODE_SHARED_CROSSHAIR,
        time=core.Time("now-30m", "now"),
        timezone="utc",  # As in the messages.
        refresh="10s",
        templating=core.Templating([source, *variables]),
        annotations=core.Annotations(list(marks)),
    )
    siblings = {"type": "dashboards", "tags": [TAG], "title": "Dask", "includeVars": True, "keepTime": True}
    siblings |= {"asDropdown": False, "targetBlank": False, "icon": "dashboard", "tooltip": ""}
    board = {key: value for key, value in _plain(built).items() if key not in _LEGACY_DASHBOARD_KEYS}
    return board | {"links": [siblings], "panels": panels}
