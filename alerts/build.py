"""Building blocks for the rules in rules.py."""

from __future__ import annotations

from typing import Any

from dask_vitals.diagnosis.advice import ADVICE
from dask_vitals.diagnosis.kinds import KINDS
from dask_vitals.metrics.catalog import CLUSTER_LABEL, NOTICE_LABELS, PREFIX

Rule = dict[str, Any]
CLUSTER = "{{ $labels.dask_cluster }}"
SCHEDULER, STALLS, WORKERS, FLEET = (f"dask-vitals-{name}" for name in ("scheduler", "stalls", "workers", "fleet"))

_EVENT_LABELS = (CLUSTER_LABEL, *NOTICE_LABELS)


def _range(seconds: str, before: int = 300, after: int = 300) -> str:
    """Template code for Grafana's time range around a time. Templates cannot add, but PromQL can."""

    def edge(shift: int) -> str:
        return f'{{{{ printf "(%f + {shift}) * 1000" {seconds} | query | first | value | printf "%.0f" }}}}'

    return f"from={edge(-before)}&to={edge(after)}"


def now(name: str, selector: str = "") -> str:
    """One series for each cluster, however many exporters report it."""
    return f"max by ({CLUSTER_LABEL}) ({PREFIX}{name}{selector})"


def rate(name: str, window: str) -> str:
    return f"max by ({CLUSTER_LABEL}) (rate({PREFIX}{name}[{window}]))"


def lookup(expression: str, show: str) -> str:
    """Template code that shows the first result for this alert's cluster, which CLUSTER stands for."""
    query = expression.replace('"', '\\"').replace("CLUSTER", "dask_cluster=%[1]q")
    return f'{{{{ with printf "{query}" $labels.dask_cluster | query }}}}{{{{ . | first | {show} }}}}{{{{ end }}}}'


def event(name: str, kinds: list[str], dashboard: str, causes: list[str] | None = None) -> Rule:
    """Fires for five minutes when an incident's timestamp is newer than any seen in the hour before.

    Unlike increase() or a comparison with time(), this survives restarts, late scrapes and clock skew.
    """
    matchers = [f'kind=~"{"|".join(kinds)}"', 'severity=~"warning|critical"']
    if causes:
        matchers.append(f'cause=~"{"|".join(causes)}"')
    series = f"{PREFIX}last_incident_timestamp_seconds{{{','.join(matchers)}}}"
    recent, earlier = (
        f"max by ({', '.join(_EVENT_LABELS)}) (max_over_time({series}{window}))"
        for window in ("[5m]", "[1h] offset 5m")
    )
    # Over a range, since a plain lookup turns empty once the exporter is gone.
    same = ",".join(f"{label}=%q" for label in _EVENT_LABELS)
    values = " ".join(f"$labels.{label}" for label in _EVENT_LABELS)
    newest = f"topk(1, max_over_time({PREFIX}last_incident_description{{{same}}}[10m]))"
    described = f'{{{{ with printf "{newest}" {values} | query }}}}'
    advice = "".join(
        f'{{{{ if and (eq $labels.kind "{kind}") (eq $labels.cause "{cause}") }}}}{text}{{{{ end }}}}'
        for kind in kinds
        for cause, text in ADVICE[kind].items()
        if not causes or cause in causes
    )
    return {
        "alert": name,
        "expr": f"({recent} > 0)\nunless\n({recent}\n <= {earlier})",
        "annotations": {
            "summary": f'{CLUSTER}: {described}{{{{ . | first | label "headline" }}}}{{{{ end }}}}',
            "description": f'{described}{{{{ . | first | label "evidence" }}}}{{{{ end }}}}',
            "advice": advice,
            "dashboard": dashboard,
            "dashboard_range": f"{described}{_range('(. | first | value)')}{{{{ end }}}}",
        },
    }


def incident_rules() -> list[Rule]:
    """One rule for each alert that the diagnosis modules declare."""
    rules = []
    for alert in dict.fromkeys(alert for diagnoser in KINDS.values() for alert in diagnoser.alerts):
        owners = [diagnoser for diagnoser in KINDS.values() if alert in diagnoser.alerts]
        taken = {cause for other in owners[0].alerts for cause in other.causes}
        causes = alert.causes or [cause for cause in owners[0].advice if taken and cause not in taken]
        kinds = [str(owner.kind) for owner in owners]
        rules.append(event(alert.name, kinds, f"dask-vitals-{alert.dashboard}", list(map(str, causes))))
    return rules


def state(
    name: str,
    expr: str,
    lasting: str,
    summary: str,
    description: str,
    advice: str,
    dashboard: str = SCHEDULER,
    severity: str = "warning",
) -> Rule:
    """Fires while a condition holds."""
    present = '(query "time()" | first | value)'
    return {
        "alert": name,
        "expr": expr,
        "for": lasting,
        "labels": {"severity": severity},
        "annotations": {
            "summary": summary,
            "description": description,
            "advice": advice,
            "dashboard": dashboard,
            "dashboard_range": _range(present, before=900),
        },
    }
