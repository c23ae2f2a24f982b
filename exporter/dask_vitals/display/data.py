"""The output of ``explain --json`` and ``jobs --json``."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

from dask_vitals.model import Dismissal, Incident, JobReport, Operation, TaskLine

FIELDS = (
    *("kind", "cause", "cluster", "started", "duration_seconds", "client", "payload_bytes", "tasks"),
    *("peak_bytes", "growth_bytes", "summary", "advice", "severity", "ongoing", "site", "stack", "id", "recovered"),
    *("labels", "outcome", "reason", "task_site", "needed_bytes", "changes", "job", "built_at"),
)
_REASON_FIELDS = ("cause", "summary", "advice", "exception", "site", "task_site", "built_at")


def as_json(incidents: Iterable[Incident], dismissed: Sequence[Dismissal] = (), indent: int | None = 2) -> str:
    rows = [
        {name: getattr(incident, name) for name in FIELDS} | {"objects": list(map(vars, incident.objects))}
        for incident in incidents
    ]
    return json.dumps(
        {"incidents": rows} | ({"dismissed": list(map(vars, dismissed))} if dismissed else {}), indent=indent
    )


def _operation(op: Operation) -> dict[str, Any]:
    sizes = {"tasks": op.tasks, "seconds": op.seconds, "peak_bytes": op.peak}
    origin = {"built_at": op.built and op.built.site, "call": op.built and op.built.call}
    return {"name": op.name, **sizes, **origin, "bytes_out": op.result * op.tasks, "rows_out": op.rows}


def _line(line: TaskLine) -> dict[str, Any]:
    sizes = {"peak_bytes": line.peak, "bytes_out": line.bytes_out, "rows_out": line.rows}
    return {name: getattr(line, name) for name in ("site", "function", "seconds", "call")} | sizes


def job_row(account: JobReport) -> dict[str, Any]:
    job = account.job
    return {
        "id": account.id,
        "name": job.name or job.site,
        "cluster": account.cluster,
        "client": job.client,
        "site": job.site,
        "started": job.started,
        "duration_seconds": job.duration,
        "state": job.state,
        "tasks": job.tasks,
        "submissions": job.submissions,
        "bytes_in": job.bytes_in,
        "bytes_out": job.bytes_out,
        "scheduler_peak_bytes": job.scheduler_peak,
        "worker_peak_bytes": job.worker_peak or None,
        "workers": job.workers,
        "threads": job.threads,
        "phase_seconds": job.parts,
        "worker_seconds": job.uses,
        "idle_seconds": job.idle_seconds,
        "cost": dict(vars(job.cost)),
        "estimated": list(job.estimated),
        "operations": list(map(_operation, job.operations)),
        "findings": [
            {
                "cause": str(f.cause),
                "summary": f.summary,
                "advice": f.advice,
                "changes": list(f.changes),
                "predicted_seconds": f.predicted_seconds,
                "built_at": f.built_at,
            }
            for f in account.findings
        ],
        "reason": account.reason and {name: getattr(account.reason, name) for name in _REASON_FIELDS},
        "incidents": [incident.id for incident in account.incidents],
        "lines": list(map(_line, job.lines)),
        "wait_seconds": job.wait_seconds,
        "recomputed_seconds": job.recomputed.seconds if job.recomputed else 0.0,
        "redone_seconds": job.redone_seconds,
        "sizing": account.sizing and dict(vars(account.sizing)),
    }


def jobs_as_json(accounts: Iterable[JobReport]) -> str:
    return json.dumps({"jobs": [job_row(account) for account in accounts]}, indent=2)
