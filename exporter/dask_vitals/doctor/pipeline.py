"""Checks on the way from a recording to Slack."""

from __future__ import annotations

import contextlib
import json
import socket
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from dask_vitals.doctor import machine
from dask_vitals.doctor.findings import CheckResult
from dask_vitals.model import VitalsError
from dask_vitals.stack import delivery
from dask_vitals.stack.environment import Environment
from dask_vitals.stack.processes import answers, direct

_START = "Start the stack with `docker compose up` or `dask-vitals up`, or set {} if it uses another port."


def _exporter_answers(host: str, probe: dict[str, Any]) -> bool:
    if not probe["exporter_tls"]:
        return answers(f"http://{f'[{host}]' if ':' in host else host}:{probe['exporter_port']}/health")
    try:
        socket.create_connection((host, probe["exporter_port"]), timeout=3).close()
    except OSError:
        return False
    return True


def _query(prometheus: str, expression: str) -> list[Any] | None:
    try:
        with direct.open(f"{prometheus}/api/v1/query?{urlencode({'query': expression})}", timeout=5) as answer:
            return list(json.load(answer)["data"]["result"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _is_of(labels: dict[str, str], probe: dict[str, Any]) -> bool:
    """By the run, where both are new enough to name it, since a namesake may be scraped."""
    if "run" in labels and "run" in probe:
        return bool(labels["run"] == probe["run"])
    return bool(labels.get("dask_cluster") == probe["cluster"])


def check_scraping(environment: Environment, host: str, probe: dict[str, Any] | None) -> Iterator[CheckResult]:
    if probe and probe.get("pushes") and probe["served"]:  # Its receiver need not be on this machine.
        if not probe.get("delivery_problem"):
            yield CheckResult("ok", "The exporter pushes, and reports no problem.")
        return
    prometheus = environment.local_url("PROMETHEUS_PORT")
    clusters = _query(prometheus, "dask_vitals_run_up == 1 or on (instance) dask_vitals_scheduler_up == 1")
    scraped = bool(probe and any(_is_of(row["metric"], probe) for row in clusters or ()))
    if probe:
        where = f"{host}:{probe['exporter_port']}"
        if probe["served"] and _exporter_answers(host, probe):
            yield CheckResult("ok", f"The exporter answers at {where}.")
        elif scraped:
            yield CheckResult("ok", "An exporter reads the scheduler's recording.")
        elif probe["served"]:
            text = f"The exporter runs on {probe['exporter_host']} but does not answer from here at {where}."
            yield CheckResult(
                "fault", text, "Set vitals.host to an address that this machine can reach, and open the port."
            )
        else:
            fix = "Look in the scheduler's log for a busy port, or run `dask-vitals serve` on its machine."
            yield CheckResult("fault", "No exporter serves the scheduler's folder.", fix)
    if clusters is None:
        yield CheckResult("fault", f"Prometheus does not answer at {prometheus}.", _START.format("PROMETHEUS_PORT"))
    elif probe and not scraped:
        fix = f"If the scheduler is on another machine, add {where} to VITALS_TARGETS. A new one takes some seconds."
        yield CheckResult("fault", f"Prometheus is not scraping cluster {probe['cluster']}.", fix)
    else:
        yield CheckResult("ok", f"Prometheus at {prometheus} is {'scraping it' if probe else 'running'}.")


def check_slack(environment: Environment) -> CheckResult:
    alertmanager = environment.local_url("ALERTMANAGER_PORT")
    try:
        configured = delivery.has_webhook(alertmanager)
    except VitalsError:
        return CheckResult(
            "fault", f"Alertmanager does not answer at {alertmanager}.", _START.format("ALERTMANAGER_PORT")
        )
    if configured:
        return CheckResult("ok", "Alertmanager has a Slack webhook. `dask-vitals test-alert` tries it.")
    return CheckResult("advice", "Slack is not configured.", "Set SLACK_WEBHOOK_URL in .env, then restart the stack.")


def check_route_to_slack(environment: Environment) -> Iterator[CheckResult]:
    alertmanager = environment.local_url("ALERTMANAGER_PORT")
    with contextlib.suppress(VitalsError):  # check_slack has said so.
        if delivery.has_webhook(alertmanager):
            yield from machine.check_proxy(environment, delivery.has_proxy(alertmanager))
