"""The output of ``explain --json``."""

from __future__ import annotations

import json
from collections.abc import Iterable

from dask_vitals.model import Incident

FIELDS = (
    *("kind", "cause", "cluster", "started", "duration_seconds", "client", "payload_bytes", "tasks"),
    *("peak_bytes", "growth_bytes", "summary", "advice", "severity", "ongoing", "site", "stack", "id", "recovered"),
)


def as_json(incidents: Iterable[Incident], indent: int | None = 2) -> str:
    rows = [
        {name: getattr(incident, name) for name in FIELDS} | {"objects": list(map(vars, incident.objects))}
        for incident in incidents
    ]
    return json.dumps({"incidents": rows}, indent=indent)
