"""Starts the relay where the stack's settings ask for it."""

from __future__ import annotations

from contextlib import ExitStack

from dask_vitals.metrics.exporter import Exporter
from dask_vitals.metrics.web import tls_context
from dask_vitals.stack.environment import Environment

PORT = 9789
SCRAPE_PATH = "/pushed"  # alerts/prometheus.yml has it too.
_CERT, _KEY = "VITALS_PUSH_TLS_CERT", "VITALS_PUSH_TLS_KEY"


def are_accepted(environment: Environment) -> bool:
    return bool(environment.get("VITALS_PUSH_TOKEN"))


def accept(
    environment: Environment,
    exporter: Exporter,
    host: str,
    port: int,
    cleanup: ExitStack,
    prometheus: str | None = None,
) -> None:
    from dask_vitals.stack.relay import Relay

    tls = tls_context(environment.get(_CERT), environment.get(_KEY), _CERT, _KEY)
    relay = Relay(environment.get("VITALS_PUSH_TOKEN"), prometheus)
    exporter.more_routes[SCRAPE_PATH] = relay.serve_scrape
    cleanup.callback(relay.listen(host, port, tls).stop)
