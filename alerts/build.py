"""Building blocks for the rules in rules.py. No template uses ``query``, which some rulers lack."""

from __future__ import annotations

from typing import Any

from dask_vitals.exporter.catalog import CLUSTER_LABEL, PREFIX, TEXT_LABELS
from dask_vitals.model import OUTAGE_MINUTES, PUSH_JOB, ROUTE_LABELS
from dask_vitals.reader.diagnosis.diagnoser import Alert
from dask_vitals.reader.diagnosis.kinds import KINDS
from dask_vitals.reader.policy import digest
from dask_vitals.reader.policy.covering import COVERED_ALERTS

Rule = dict[str, Any]
CLUSTER = "{{ $labels.dask_cluster }}"
SCHEDULER, STALLS, WORKERS, FLEET = (f"dask-vitals-{name}" for name in ("scheduler", "stalls", "workers", "fleet"))
OUTAGE = f"[{OUTAGE_MINUTES}m]"
# An exporter gives each of its live schedulers a name of its own, so this pair tells namesakes apart.
SERVED = f"{CLUSTER_LABEL}, instance"
# Aggregating without these keeps the owner's labels, whatever they are called.
ROUTE = ", ".join(ROUTE_LABELS)
ROUTE_BUT_INSTANCE = ", ".join(label for label in ROUTE_LABELS if label != "instance")
# Nothing marks a pushed series as stale when its sender vanishes, so it would stand for five minutes.
UNHEARD = f'time() - timestamp({PREFIX}run_up{{job="{PUSH_JOB}"}}) > 60'
# slack.tmpl pins "now" to the time at which the alert began.
_SHORT_RANGE, _LONG_RANGE = "from=now-10m&to=now", "from=now-2h&to=now"
DIGEST = Alert("DaskJobsDigest", "An owner's findings are due, as set by `vitals.digest`.", "jobs", slow=True)
_LIVE_RUN = f"topk by ({SERVED}) (1, {PREFIX}run_up == 1)"


def now(name: str, selector: str = "") -> str:
    return f"max by ({SERVED}) ({PREFIX}{name}{selector})"


def last(name: str, window: str = OUTAGE, by: str = SERVED) -> str:
    return f"max by ({by}) (last_over_time({PREFIX}{name}{window}))"


def rate(name: str, window: str, by: str = SERVED) -> str:
    return f"max by ({by}) (rate({PREFIX}{name}[{window}]))"


def each_run(condition: str, *kept: str) -> str:
    """One result for each live run, with its owner, however many exporters report it."""
    live = f"(({condition})\n  unless on ({SERVED}) {PREFIX}scheduler_up == 0 unless on ({SERVED}) {UNHEARD})"
    named = f"(0 * {_LIVE_RUN} + on ({SERVED}) group_left ({', '.join(kept)})\n  {live})"
    return f"max without ({ROUTE}) (\n  {named}\n)"


def each_series(condition: str) -> str:
    """The same for series that carry their owner themselves, of which a run may have several."""
    live = f"(({condition}) unless on ({SERVED}) {UNHEARD})"
    named = f"{live} * on ({SERVED}) group_left (run) {_LIVE_RUN}"
    return f"max without ({ROUTE}) (\n  {named}\n)"


def unless_covered(alert: str) -> str:
    """Forwards the policy's table. It stands in for an inhibition, which Alertmanager can let lapse."""
    selectors = (
        ",".join(f'{label}=~"{"|".join(values)}"' for label, values in labels.items())
        for labels in COVERED_ALERTS[alert]
    )
    return "".join(f"\n  unless on ({SERVED}) {PREFIX}incident_message{{{selector}}}" for selector in selectors)


def event(alert: Alert, selector: str) -> Rule:
    """One alert for each message, which fires for long enough to outlast an outage.

    The text comes in labels, which the rule then clears, so that a revised text is still the same alert.
    """
    offered = f"min without ({ROUTE}) (last_over_time({PREFIX}incident_message{{{selector}}}{OUTAGE}))"
    return {
        "alert": alert.name,
        "expr": f"bottomk by (incident) (1, {offered})",
        "labels": dict.fromkeys(TEXT_LABELS, ""),
        "annotations": {
            "summary": f"{CLUSTER}: {{{{ $labels.headline }}}}",
            "description": "{{ $labels.evidence }}",
            "advice": "{{ $labels.advice }}",
            "dashboard": f"dask-vitals-{alert.dashboard}",
            "dashboard_range": _LONG_RANGE if alert.slow else _SHORT_RANGE,
        },
    }


def incident_rules() -> list[Rule]:
    """One rule for each alert that the diagnosis modules declare."""
    runbooks = {kind: diagnoser.runbooks() for kind, diagnoser in KINDS.items()}
    rules = []
    for alert in dict.fromkeys(alert for alerts in runbooks.values() for alert in alerts):
        kinds = [kind for kind, alerts in runbooks.items() if alert in alerts]
        own, taken = runbooks[kinds[0]][alert], [cause for causes in runbooks[kinds[0]].values() for cause in causes]
        # A kind's first alert also takes the causes that only a newer exporter knows.
        causes = f',cause=~"{"|".join(own)}"' if own else f',cause!~"{"|".join(taken)}"' if taken else ""
        rules.append(event(alert, f'kind=~"{"|".join(kinds)}"{causes}'))
    return [*rules, event(DIGEST, f'kind="{digest.KIND}"')]


def state(
    name: str,
    expr: str,
    lasting: str,
    summary: str,
    description: str,
    advice: str,
    dashboard: str = SCHEDULER,
    severity: str = "warning",
    text_labels: tuple[str, ...] = (),
) -> Rule:
    """Fires while a condition holds. ``text_labels`` serve the text alone, and may change meanwhile."""
    return {
        "alert": name,
        "expr": expr,
        "for": lasting,
        "labels": {"severity": severity} | dict.fromkeys(text_labels, ""),
        "annotations": {
            "summary": summary,
            "description": description,
            "advice": advice,
            "dashboard": dashboard,
            "dashboard_range": _LONG_RANGE,
        },
    }
