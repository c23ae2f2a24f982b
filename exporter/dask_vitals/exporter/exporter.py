"""The exporter's routes and its polling loop."""

from __future__ import annotations

import hmac
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

from dask_vitals.common.host.network import listen_problem
from dask_vitals.common.recording import exporters
from dask_vitals.common.settings import Settings
from dask_vitals.exporter import exposition, manual
from dask_vitals.exporter.collector import FleetCollector
from dask_vitals.exporter.web import App, WebServer, has_token, is_prometheus, reply, tls_context
from dask_vitals.model import VitalsError, identity
from dask_vitals.reader.observe.fleet import Fleet

PROOF_HEADER = "X-Dask-Vitals-Token-Hash"  # So that the stack sends a token only to the exporter that has it.
_STUCK_SECONDS = 30.0
_HOW_TO_SEND_THE_TOKEN = (
    "Send the token as Authorization: Bearer TOKEN, or as ?token=TOKEN. Unless vitals.token-file is set, it is in "
    f"{exporters.TOKEN} in the scheduler's vitals.directory.\n"
)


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


def _takes_token_from_query(environ: dict[str, Any], token: str) -> bool:
    """Prometheus can give each target of a job its own query, but not its own header."""
    pairs = parse_qsl(environ.get("QUERY_STRING", ""))
    environ["QUERY_STRING"] = urlencode([pair for pair in pairs if pair[0] != "token"])
    return hmac.compare_digest(dict(pairs).get("token", "").encode(), token.encode())


class Exporter:
    def __init__(
        self, fleet: Fleet, host: str, port: int, settings: Settings, guard: Callable[[App], App] | None = None
    ) -> None:
        """``guard`` stands before every route, for a stack's password."""
        self.fleet = fleet
        self.was_scraped = False  # By Prometheus itself.
        self.scraped_at = 0.0  # The time of the readings that it last took.
        self._token = read_token(settings.token_file)
        self.collector = FleetCollector(fleet)
        self._metrics = exposition.application(self.collector, self.collector.text)
        self._tls = tls_context(settings.tls_cert, settings.tls_key, "vitals.tls.cert", "vitals.tls.key")
        self._app = guard(self._route) if guard else self._route
        self._servers: list[WebServer] = []
        # Only a generated token is long enough for its hash to be shown.
        self._proof = identity(self._token) if settings.token_file == settings.directory / exporters.TOKEN else ""
        self.refresh()  # So that the very first scrape is complete.
        self.listen(host, port)

    def listen(self, host: str, port: int) -> None:
        try:
            self._servers.append(WebServer(host, port, self._app, self._tls))
        except (OSError, UnicodeError) as error:
            problem = listen_problem(host, port, "--port or vitals.port")
            raise VitalsError(problem or f"Cannot listen on port {port}: {error}. Try another --port.") from None

    @property
    def address(self) -> tuple[str, int]:
        return self._servers[-1].server_name, self._servers[-1].server_port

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
            return reply(start, "200 OK", "ok\n", more=[(PROOF_HEADER, self._proof)] if self._proof else [])
        if path == "/metrics":
            if self._token and not (_takes_token_from_query(environ, self._token) or has_token(environ, self._token)):
                return reply(start, "401 Unauthorized", _HOW_TO_SEND_THE_TOKEN)
            if is_prometheus(environ):
                self.was_scraped, self.scraped_at = True, self.read_at
            return self._metrics(environ, start)
        if path.startswith("/docs/") and (found := manual.page(path.removeprefix("/docs/"))):
            return reply(start, "200 OK", *found)
        status = "200 OK" if path == "/" else "404 Not Found"
        return reply(start, status, "dask-vitals serves /metrics, /health and /docs/.\n")

    def close(self) -> None:
        for server in self._servers:
            server.stop()
        self.fleet.close()
