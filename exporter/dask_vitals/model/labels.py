"""The labels that say whose a scheduler is."""

from __future__ import annotations

import re

MOST_LABELS = 12
PUSH_JOB = "dask-vitals-push"  # The job label of pushed series.
# These say how a series reached Prometheus. The rules drop them, so that two ways give one alert.
ROUTE_LABELS = ("instance", "job", "optional", "pod", "container", "endpoint")
OF_ONE_RUN = ("slurm_job", "gateway_cluster")  # The owner's next scheduler has other values.
# These mean something else on our series and alerts.
OWN_LABELS = (
    *("alertname", "dask_cluster", "run", "incident", "kind", "cause", "severity", "part_of", "hook", "handler"),
    *("phase", "client", "headline", "evidence", "advice", "address", "distributed", "shared_process"),
)


def is_free_label(name: str) -> bool:
    return re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_]{0,39}", name) is not None and name not in (*ROUTE_LABELS, *OWN_LABELS)
