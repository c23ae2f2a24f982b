"""Whose scheduler this is, from what its platform says. It asks no name server, since that can hang."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from dask_vitals.common.text import printable

_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def user_id() -> int | None:
    """None on Windows."""
    return os.geteuid() if hasattr(os, "geteuid") else None


def find(environ: Mapping[str, str] = os.environ, namespace_file: Path = _NAMESPACE_FILE) -> dict[str, str]:
    # On Kubernetes, Gateway calls a cluster "namespace.name".
    namespace, _, gateway_cluster = environ.get("DASK_GATEWAY_CLUSTER_NAME", "").rpartition(".")
    in_a_pod = "KUBERNETES_SERVICE_HOST" in environ
    if in_a_pod and not namespace:
        with contextlib.suppress(OSError, ValueError):
            namespace = namespace_file.read_text().strip()
    # In a pod, the account is the image's and no person's.
    accounts = () if in_a_pod else ("USER", "LOGNAME", "USERNAME")
    found = {
        "user": next(filter(None, map(environ.get, ("SLURM_JOB_USER", "JUPYTERHUB_USER", *accounts))), ""),
        "slurm_job": environ.get("SLURM_JOB_ID", ""),
        "gateway_cluster": gateway_cluster,
        "namespace": namespace,
    }
    return {name: printable(value, 80) for name, value in found.items() if value}


def default_name(labels: Mapping[str, str], place: str) -> str:
    """``place`` is the host and the port, for a scheduler that no job or Gateway has named."""
    if "gateway_cluster" in labels:
        place = labels["gateway_cluster"][:8]
    elif "slurm_job" in labels:
        place = f"job-{labels['slurm_job']}"
    owner = labels.get("user") or labels.get("namespace")
    return printable(f"{owner[:24]}-{place}" if owner else place)
