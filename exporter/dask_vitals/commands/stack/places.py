"""Where a stack's files and servers are, which is all that differs between Compose and ``up``."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Places:
    recordings: Callable[[], Iterable[Path]]  # The folders to watch.
    copies: Path  # Where the copies of remote recordings go.
    state: Path
    site: Path  # For the files that Prometheus, Alertmanager and Grafana read.
    targets: Path
    # Each is a host and a port, as the stack's other servers reach it.
    exporter: str
    prometheus: str
    alertmanager: str
    own_host: str | None = None  # In a container, what loopback stands for.
