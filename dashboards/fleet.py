"""Every cluster, a row each."""

from __future__ import annotations

from dashboards import common as c
from dashboards import grafana
from dashboards.grafana import About, Json, Query, Row, override
from dask_vitals.exporter.catalog import PREFIX

_COLOURED = {"custom.cellOptions": {"type": "color-text"}, "color": {"mode": "thresholds"}}
_OPEN = (
    "/d/dask-vitals-scheduler?var-cluster=${__value.text:percentencode}&${datasource:queryparam}&${__url_time_range}"
)


def _each(expression: str) -> str:
    return f"max by (dask_cluster) ({expression})"


def build() -> Json:
    last_up = _each(f"last_over_time({PREFIX}scheduler_up[$__range])")
    last_state = _each(f"last_over_time({PREFIX}scheduler_state[$__range])")
    # A cluster that was last seen running, and is not seen now, is lost.
    state = f"{_each(f'{PREFIX}scheduler_state')} or ({last_up} == 1) * 4 or {last_state}"
    stalls = _each(f'max_over_time({PREFIX}last_incident_duration_seconds{{kind="stall"}}[$__range])')
    lags = _each(f"max_over_time({PREFIX}event_loop_lag_seconds[$__range])")
    fullness = f"{_each(f'{PREFIX}memory_resident_bytes')} / {_each(f'{PREFIX}memory_limit_bytes')}"
    last = c.incidents(f"{PREFIX}last_incident_description", "dask_cluster, kind, cause", "dask_cluster")

    def labelled(column: str) -> str:
        """With the last incident's labels, so that all of a cluster's values fall in one row."""
        return f"({column}) + on (dask_cluster) group_left (kind, cause) (0 * {last}) or on (dask_cluster) ({column})"

    clusters = grafana.table(
        About(
            "Clusters",
            "Click a name to open it. Bad: frozen, dead or lost, memory above 85%, or a stall of seconds.",
            "none",
            "No data. If no scheduler is watched yet, start one with: dask scheduler --preload dask_vitals",
        ),
        [*(Query(labelled(column)) for column in (state, fullness, f"{stalls} or {lags}")), Query(last)],
        {"dask_cluster": "Cluster", "Value #A": "State", "Value #B": "Memory", "Value #C": "Worst stall"}
        | {"Value #D": "Last incident", "kind": "Kind", "cause": "Cause"},
        [
            override("Cluster", {"links": [{"title": "Open this cluster", "url": _OPEN}]}),
            override("State", _COLOURED | {"mappings": c.STATES}),
            override("Memory", _COLOURED | {"unit": "percentunit", "decimals": 0, "thresholds": c.FULLNESS}),
            override("Worst stall", _COLOURED | {"unit": "s", "thresholds": grafana.thresholds("text", (3, c.RED))}),
            c.when("Last incident"),
        ],
        newest_first="Last incident",
    )
    memory = grafana.chart(
        About("Peak memory, of each limit", "Bad: above 85%.", "percentunit"),
        Query(
            f"{_each(c.highest(f'{PREFIX}memory_peak_bytes', '$__rate_interval'))} / "
            f"{_each(c.highest(f'{PREFIX}memory_limit_bytes', '$__rate_interval'))}",
            "{{dask_cluster}}",
        ),
        fill=0,
    )
    return grafana.dashboard("fleet", "Fleet", [Row(8, {1: clusters}), Row(8, {2: memory})], [], [])
