"""Checks on the way from a recording to Slack."""

from __future__ import annotations

import contextlib
import json
import socket
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from dask_vitals.commands.doctor import machine
from dask_vitals.commands.doctor.findings import CheckResult
from dask_vitals.commands.stack import delivery
from dask_vitals.commands.stack.processes import answers
from dask_vitals.commands.stack.running import WRONG_PASSWORD, RunningStack
from dask_vitals.model import Problem, VitalsError

_START = "Start the stack with `docker compose up` or `dask-vitals up`, or set PROMETHEUS_PORT if it uses another port."


def _exporter_answers(host: str, probe: dict[str, Any]) -> bool:
    if not probe["exporter_tls"]:
        return answers(f"http://{f'[{host}]' if ':' in host else host}:{probe['exporter_port']}/health")
    try:
        socket.create_connection((host, probe["exporter_port"]), timeout=3).close()
    except OSError:
        return False
    return True


def _query(stack: RunningStack, expression: str) -> list[Any]:
    where = stack.url("PROMETHEUS_PORT")
    try:
        answer = stack.ask("PROMETHEUS_PORT", f"/api/v1/query?{urlencode({'query': expression})}")
        return list(json.loads(answer)["data"]["result"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        if getattr(error, "code", None) == 401:
            raise VitalsError(Problem(f"Prometheus at {where} asks for another password.", WRONG_PASSWORD)) from None
        raise VitalsError(Problem(f"Prometheus does not answer at {where}.", _START)) from None


def _live_clusters(stack: RunningStack) -> list[Any]:
    """Debian starts a Prometheus of its own on our usual port as it installs one."""
    if not _query(stack, 'up{job=~".*dask-vitals.*"} or dask_vitals_run_up'):
        raise VitalsError(
            Problem(
                f"The Prometheus at {stack.url('PROMETHEUS_PORT')} is not this stack's, or is just starting.", _START
            )
        )
    return _query(stack, "dask_vitals_run_up == 1 or on (instance) dask_vitals_scheduler_up == 1")


def _is_of(labels: dict[str, str], probe: dict[str, Any]) -> bool:
    """By the run, where both are new enough to name it, since a namesake may be scraped."""
    if "run" in labels and "run" in probe:
        return bool(labels["run"] == probe["run"])
    return bool(labels.get("dask_cluster") == probe["cluster"])


def check_scraping(stack: RunningStack, host: str, probe: dict[str, Any] | None) -> Iterator[CheckResult]:
    if probe and probe["pushes"] and probe["served"]:  # Its receiver need not be on this machine.
        if not probe["delivery_problem"]:
            yield CheckResult("ok", "The exporter pushes, and reports no problem.")
        return
    prometheus, clusters, problem = stack.url("PROMETHEUS_PORT"), [], None
    try:
        clusters = _live_clusters(stack)
    except VitalsError as error:
        problem = error.problem
    scraped = bool(probe and any(_is_of(row["metric"], probe) for row in clusters))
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
    if problem:
        yield CheckResult("fault", problem.wrong, problem.fix)
    elif probe and not scraped:
        fix = "If it is on another machine, add its address to VITALS_SCHEDULERS. A new one takes some seconds."
        yield CheckResult("fault", f"Prometheus is not scraping cluster {probe['cluster']}.", fix)
    else:
        yield CheckResult("ok", f"Prometheus at {prometheus} is {'scraping it' if probe else 'running'}.")


def check_slack(stack: RunningStack) -> CheckResult:
    try:
        configured = delivery.has_webhook(stack)
    except VitalsError as error:
        return CheckResult("fault", error.problem.wrong, error.problem.fix)
    if configured:
        return CheckResult("ok", "Alertmanager has a Slack webhook. `dask-vitals test-alert` tries it.")
    return CheckResult("advice", "Slack is not configured.", "Set SLACK_WEBHOOK_URL in .env, then restart the stack.")


def check_route_to_slack(stack: RunningStack) -> Iterator[CheckResult]:
    with contextlib.suppress(VitalsError):  # check_slack has said so.
        if delivery.has_webhook(stack):
            yield from machine.check_proxy(stack.environment, delivery.has_proxy(stack))
