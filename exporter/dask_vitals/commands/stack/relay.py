"""Takes pushes that bear the push token, and hands them to Prometheus. A sender never needs the stack's password."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from dask_vitals.commands.stack.environment import Environment
from dask_vitals.common.host.network import listen_problem
from dask_vitals.exporter.web import App, WebServer, has_token, reply, tls_context
from dask_vitals.model import MiB, VitalsError

PORT = 9789
PATH = "/api/v1/write"
_CERT, _KEY = "VITALS_PUSH_TLS_CERT", "VITALS_PUSH_TLS_KEY"


def is_wanted(environment: Environment) -> bool:
    return bool(environment.get("VITALS_PUSH_TOKEN"))


def listen(environment: Environment, host: str, port: int, prometheus: App) -> WebServer:
    token = environment.get("VITALS_PUSH_TOKEN")

    def receive(environ: dict[str, Any], start: Any) -> Iterable[bytes]:
        if not has_token(environ, token):
            # A sender that is cut off while it writes would not read why.
            length = environ.get("CONTENT_LENGTH", "")
            environ["wsgi.input"].read(min(int(length), MiB) if length.isdecimal() else 0)
            return reply(start, "401 Unauthorized", "Send VITALS_PUSH_TOKEN as Authorization: Bearer TOKEN.\n")
        if (environ["REQUEST_METHOD"], environ["PATH_INFO"]) != ("POST", PATH):
            return reply(start, "404 Not Found", f"Only POST {PATH} is served.\n")
        return prometheus(environ, start)

    try:
        return WebServer(host, port, receive, tls_context(environment.get(_CERT), environment.get(_KEY), _CERT, _KEY))
    except (OSError, UnicodeError) as error:
        problem = listen_problem(host, port, "VITALS_PUSH_PORT", "VITALS_PUSH_BIND")
        raise VitalsError(problem or f"Cannot listen on port {port}: {error}. Set VITALS_PUSH_PORT.") from None
