"""Queries and parts that several dashboards use."""

from __future__ import annotations

from collections.abc import Sequence

from dashboards import grafana
from dashboards.grafana import DATASOURCE, About, Json, Query, Row, override
from dask_vitals.exporter.catalog import PREFIX

ORANGE, RED = "orange", "red"  # Grafana's own, for warnings. Words or numbers always say the same.
# For charts that sit beside the phases, in hues that no phase has.
INDIGO, LILAC, SLATE, PALE, WINE, SAND, TEAL = (
    "#5B5BD6",
    "#B4A7F5",
    "#5A6B7B",
    "#C9D3DC",
    "#A3244F",
    "#BFA980",
    "#1B6F7A",
)
STATES = grafana.words(
    {0: ("closed", "text"), 1: ("running", "text"), 2: ("FROZEN", ORANGE), 3: ("DEAD", RED), 4: ("LOST", RED)}
)
FULLNESS = grafana.thresholds("text", (0.7, ORANGE), (0.85, RED))


def series(name: str, matcher: str = "") -> str:
    return f'{PREFIX}{name}{{dask_cluster="$cluster"{f",{matcher}" if matcher else ""}}}'


def now(name: str, by: str = "") -> str:
    """``max`` folds the copies that two exporters of one folder give."""
    return f"max by ({by}) ({series(name)})"


def peak(name: str, by: str = "", matcher: str = "") -> str:
    """The highest value in each step, so that a short spike survives a long range."""
    return f"max by ({by}) {highest(series(name, matcher), '$__interval')}"


def per_second(selector: str, function: str = "rate") -> str:
    """Pushed samples can be so far apart that the window holds only one. Then the last two give the rate."""
    return f"({function}({selector}[$__rate_interval]) or (irate({selector}[9m]) and {selector}))"


def highest(selector: str, window: str) -> str:
    return f"(max_over_time({selector}[{window}]) or {selector})"


def rate(name: str, by: str = "") -> str:
    return f"max by ({by}) {per_second(series(name))}"


def added(name: str, by: str) -> str:
    """What a counter gained in each step, exactly: increase() would make two lost workers three."""
    return f"clamp_min({now(name, by)} - max by ({by}) ({series(name)} offset $__interval), 0)"


def incidents(selector: str, keep: str, one_per: str) -> str:
    """The last revision of each incident in the range. The value is its start, in milliseconds."""
    return f"max by ({keep}) (topk by ({one_per}) (1, max_over_time({selector}[$__range]))) * 1000"


def when(title: str = "When") -> Json:
    return override(title, {"unit": "dateTimeAsIso", "custom.width": 170})


def incident_table(title: str, kinds: str) -> Json:
    selector = series("last_incident_description", f'kind=~"{kinds}"')
    return grafana.table(
        About(
            title,
            "Each incident in the range. Bad: warning or critical.",
            "none",
            "No incidents in this range, or no data",
        ),
        [Query(incidents(selector, "incident, severity, cause, client, headline", "incident, kind, client"))],
        {"Value": "When", "severity": "Severity", "cause": "Cause", "client": "Client", "headline": "What happened"},
        [when(), *(override(name, {"custom.width": 150}) for name in ("Severity", "Cause", "Client"))],
        newest_first="When",
    )


def cluster_dashboard(name: str, title: str, rows: Sequence[Row]) -> Json:
    live = f"max by (dask_cluster) ({PREFIX}scheduler_up)"
    in_range = f"max by (dask_cluster) (last_over_time({PREFIX}scheduler_up[$__range]))"
    cluster = {
        "type": "query",
        "name": "cluster",
        "label": "Cluster",
        "datasource": DATASOURCE,
        # Grafana opens the first. label_values() would also list clusters from hours before the range.
        "query": f"query_result(sort_desc({live} + 1 or {in_range} * 0))",
        "regex": '/dask_cluster="(.*)"}/',
        "refresh": 2,
        "sort": 0,
    }
    # An incident's text stays in the metrics for over half an hour, so mark only the step in which it appears.
    described = (
        f"max by (incident, cause, headline) (max_over_time({series('last_incident_description')}[$__rate_interval]))"
    )
    before = f"max_over_time({series('last_incident_description')}[5m] offset $__interval)"
    marks = {
        "name": "Incidents",
        "datasource": DATASOURCE,
        "enable": True,
        "iconColor": RED,
        "expr": f"{described} unless on (incident) {before}",
        "step": "2s",
        "titleFormat": "{{cause}}",
        "textFormat": "{{headline}}",
    }
    return grafana.dashboard(name, title, rows, [cluster], [marks])
