"""The exporter's routes and its polling loop."""

from __future__ import annotations

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dask_vitals.host.network import listen_problem
from dask_vitals.metrics import exposition, manual
from dask_vitals.metrics.collector import FleetCollector
from dask_vitals.metrics.web import App, WebServer, has_token, is_prometheus, reply, tls_context
from dask_vitals.model import VitalsError
from dask_vitals.observe.fleet import Fleet
from dask_vitals.settings import Settings

_STUCK_SECONDS = 30.0


def read_token(path: Path | None, setting: str = "vitals.token-file") -> str | None:
    if path is None:
        return None
    try:
        token = path.read_text(encoding="utf-8-sig").strip()
    except (OSError, ValueError) as error:
        raise VitalsError(f"Cannot read {setting}: {error}. Point it at a readable file.") from None
    if not token:
        raise VitalsError(f"{setting} ({path}) is empty. Put a long random token in it.")
    return token


class Exporter:
    def __init__(self, fleet: Fleet, host: str, port: int, settings: Settings) -> None:
        self.fleet = fleet
        self.was_scraped = False  # By Prometheus itself.
        self.scraped_at = 0.0  # The time of the readings that it last took.
        self._token = read_token(settings.token_file)
        self.collector = FleetCollector(fleet)
        self.more_routes: dict[str, App] = {}
        self._metrics = exposition.application(self.collector, self.collector.text)
        tls = tls_context(settings.tls_cert, settings.tls_key, "vitals.tls.cert", "vitals.tls.key")
        self.refresh()  # So that the very first scrape is complete.
        try:
            self._server = WebServer(host, port, self._route, tls)
        except (OSError, UnicodeError) as error:
            problem = listen_problem(host, port, "--port or vitals.port")
            raise VitalsError(problem or f"Cannot listen on port {port}: {error}. Try another --port.") from None

    @property
    def address(self) -> tuple[str, int]:
        return self._server.server_name, self._server.server_port

    def refresh(self) -> float:
        """Read the recordings, and return how long to wait before doing so again."""
        self.collector.refresh()
        self.read_at = time.monotonic()
        for_their_number = min(0.8, len(self.fleet.members) * 0.004)
        return max(0.25 if self.fleet.is_calm else 0.1, for_their_number)

    def _route(self, environ: dict[str, Any], start: Any) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if environ["REQUEST_METHOD"] != "GET":
            return reply(start, "405 Method Not Allowed", "Only GET is served.\n")
        if path in ("/metrics", "/health") and time.monotonic() - self.read_at > _STUCK_SECONDS:
            return reply(start, "503 Service Unavailable", "Reading the recordings hangs. Check their disk.\n")
        if path == "/health":
            return reply(start, "200 OK", "ok\n")
        if path == "/metrics":
            if self._token and not has_token(environ, self._token):
                return reply(start, "401 Unauthorized", "Send the token as Authorization: Bearer TOKEN.\n")
            if is_prometheus(environ):
                self.was_scraped, self.scraped_at = True, self.read_at
            return self._metrics(environ, start)
        if path in self.more_routes:
            return self.more_routes[path](environ, start)
        if path.startswith("/docs/") and (found := manual.page(path.removeprefix("/docs/"))):
            return reply(start, "200 OK", *found)
        status = "200 OK" if path == "/" else "404 Not Found"
        return reply(start, status, "dask-vitals serves /metrics, /health and /docs/.\n")

    def close(self) -> None:
        self._server.stop()
        self.fleet.close()
