"""Checks Grafana through its HTTP API."""

from __future__ import annotations

import json
import urllib.error
from collections.abc import Iterator
from typing import Any

from dask_vitals.commands.doctor.findings import CheckResult
from dask_vitals.commands.stack.running import RunningStack
from dask_vitals.common.assets import asset

_LOG = "Read Grafana's log: `docker compose logs grafana`, or grafana.log in the --data-dir of `up`."


def _get(stack: RunningStack, path: str) -> tuple[int, Any]:
    """The status is 0 if nothing answered."""
    try:
        return 200, json.loads(stack.ask("GRAFANA_PORT", path))
    except urllib.error.HTTPError as error:
        return error.code, None
    except (OSError, ValueError):
        return 0, None


def check(stack: RunningStack) -> Iterator[CheckResult]:
    grafana = stack.url("GRAFANA_PORT")
    status, health = _get(stack, "/api/health")
    if status in (0, 404):
        yield CheckResult("ok", f"No Grafana answers at {grafana}. Messages do not need one.")
        return
    if not isinstance(health, dict) or health.get("database") != "ok":
        yield CheckResult("fault", f"Grafana at {grafana} is not healthy.", _LOG)
        return
    status, found = _get(stack, "/api/search?tag=dask-vitals")
    if status in (401, 403):
        yield CheckResult(
            "ok",
            "Grafana is healthy. It asks for a login of its own, so its data source and dashboards were not checked.",
        )
        return
    findings = []
    if _get(stack, "/api/datasources/proxy/uid/prometheus/api/v1/query?query=1")[0] != 200:
        fix = f"Behind a proxy, Grafana's NO_PROXY must hold Prometheus's host. {_LOG}"
        findings.append(CheckResult("fault", "Grafana's data source does not reach Prometheus.", fix))
    loaded = {board.get("uid") for board in found if isinstance(board, dict)} if isinstance(found, list) else set()
    shipped = (f"dask-vitals-{path.stem}" for path in sorted(asset("dashboards/json").glob("*.json")))
    if missing := [uid for uid in shipped if uid not in loaded]:
        findings.append(CheckResult("fault", f"Grafana lacks the dashboards {', '.join(missing)}.", _LOG))
    yield from findings or [CheckResult("ok", "Grafana is healthy, reaches Prometheus and has every dashboard.")]
