"""Sends a test alert through Alertmanager, and finds out what became of it."""

from __future__ import annotations

import json
import time
import urllib.error
import urllib.request
import uuid
from datetime import datetime, timedelta, timezone
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from dask_vitals.commands.stack.running import WRONG_PASSWORD, RunningStack
from dask_vitals.common.text import printable
from dask_vitals.model import Problem, VitalsError

_PATIENCE_SECONDS = 30
_START = (
    "Start the stack with `docker compose up` or `dask-vitals up`, or set ALERTMANAGER_PORT if it uses another port."
)
_TITLE = "this is a test, and alerts reach you"


def _json_request(url: str, body: Any) -> urllib.request.Request:
    return urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})


def _ask(stack: RunningStack, path: str, body: Any = None) -> str:
    try:
        return stack.ask("ALERTMANAGER_PORT", path, body)
    except (OSError, ValueError) as error:
        where = f"Alertmanager at {stack.url('ALERTMANAGER_PORT')}"
        if getattr(error, "code", None) == 401:
            raise VitalsError(Problem(f"{where} asks for another password.", WRONG_PASSWORD)) from None
        raise VitalsError(
            Problem(f"Alertmanager does not answer at {stack.url('ALERTMANAGER_PORT')}.", _START)
        ) from None


def _status(stack: RunningStack) -> str:
    if "vitals.title" not in (status := _ask(stack, "/api/v2/status")):
        raise VitalsError(Problem(f"The Alertmanager at {stack.url('ALERTMANAGER_PORT')} is not this stack's.", _START))
    return status


def has_webhook(stack: RunningStack) -> bool:
    """``alertmanager.configure`` names the URL's file after where it leads."""
    return "inbox.url" not in _status(stack)


def has_proxy(stack: RunningStack) -> bool:
    return "proxy_url:" in _status(stack)


def _attempts(stack: RunningStack) -> tuple[float, float]:
    """Requests to Slack so far, and how many of them failed."""
    totals = {
        "alertmanager_notification_requests_total": 0.0,
        "alertmanager_notification_requests_failed_total": 0.0,
    }
    for family in text_string_to_metric_families(_ask(stack, "/metrics")):
        for sample in family.samples:
            if sample.name in totals and sample.labels.get("integration") == "slack":
                totals[sample.name] += sample.value
    made, failed = totals.values()
    return made, failed


def _reason(webhook: str) -> str:
    """Alertmanager keeps Slack's answer to itself, so ask again. No error here may quote the URL."""
    if not webhook:
        return "Alertmanager's log has the reason."
    try:
        with urllib.request.urlopen(_json_request(webhook, {"text": f"dask-vitals: {_TITLE}"}), timeout=10):
            return "It works from here, so Alertmanager has another URL or no route to it."
    except urllib.error.HTTPError as error:
        return f"It answered {error.code} {printable(error.read(200).decode(errors='replace'))}."
    except (OSError, ValueError) as error:
        return f"It cannot be reached ({type(getattr(error, 'reason', error)).__name__})."


def send_test(stack: RunningStack, webhook: str) -> None:
    """Return once Slack or the inbox has accepted the message; otherwise raise VitalsError."""
    _status(stack)  # Another Alertmanager would send it to someone else's channel.
    made, failed = _attempts(stack)
    alert = {
        "labels": {
            "alertname": "DaskVitalsTest",
            "severity": "warning",
            "cause": f"test-{uuid.uuid4().hex[:8]}",
        },
        "annotations": {
            "summary": f"dask-vitals: {_TITLE}",
            "description": "Someone ran `dask-vitals test-alert`.",
        },
        "endsAt": (datetime.now(timezone.utc) + timedelta(seconds=_PATIENCE_SECONDS)).isoformat(),
    }
    _ask(stack, "/api/v2/alerts", [alert])
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while _attempts(stack)[0] == made:
        if time.monotonic() > deadline:
            raise VitalsError("Alertmanager took the alert but sent nothing. Look for a silence that matches it.")
        time.sleep(0.3)
    if _attempts(stack)[1] > failed:
        raise VitalsError(
            f"The webhook rejected the message. {_reason(webhook)} Check SLACK_WEBHOOK_URL, then restart the stack."
        )
