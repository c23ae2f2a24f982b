"""An HTTP server that keeps answering beside slow, idle or oversized requests."""

from __future__ import annotations

import contextlib
import hmac
import socket
import ssl
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler

from prometheus_client.exposition import ThreadingWSGIServer

from dask_vitals.model import VitalsError

App = Callable[[dict[str, Any], Any], Iterable[bytes]]
_MOST_CONNECTIONS = 128


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        pass


class WebServer(ThreadingWSGIServer):
    request_queue_size = _MOST_CONNECTIONS

    def __init__(self, host: str, port: int, app: App, tls: ssl.SSLContext | None = None) -> None:
        self.address_family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        self._tls = tls
        self._connections: dict[Any, None] = {}
        super().__init__(address, _Handler)  # type: ignore[arg-type]
        self.set_app(app)
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.2}, daemon=True).start()

    def server_bind(self) -> None:
        # The inherited one looks up our own name, which hangs where DNS is broken.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_name, self.server_port = self.socket.getsockname()[:2]
        self.setup_environ()

    def get_request(self) -> tuple[Any, Any]:
        connection, peer = self.socket.accept()
        if self._tls is not None:  # The handshake happens on the connection's own thread.
            connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self._connections[connection] = None
        for oldest in list(self._connections)[:-_MOST_CONNECTIONS]:
            self._connections.pop(oldest, None)
            with contextlib.suppress(OSError):
                socket.socket.shutdown(oldest, socket.SHUT_RDWR)
        return connection, peer

    def close_request(self, request: Any) -> None:
        self._connections.pop(request, None)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A peer that hangs up or times out is not worth a traceback."""

    def stop(self) -> None:
        self.shutdown()
        self.server_close()


def tls_context(
    cert: Path | str | None, key: Path | str | None, cert_setting: str, key_setting: str
) -> ssl.SSLContext | None:
    if not cert and not key:
        return None
    if not cert:
        raise VitalsError(f"{key_setting} is set without {cert_setting}. Set both.")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key or None, password="")
    except OSError as error:
        raise VitalsError(
            f"Cannot load {cert_setting} ({cert}) and {key_setting}: {error}. "
            "Point them at a PEM certificate and its unencrypted key."
        ) from None
    return context


def is_prometheus(environ: dict[str, Any]) -> bool:
    return "HTTP_X_PROMETHEUS_SCRAPE_TIMEOUT_SECONDS" in environ


def has_token(environ: dict[str, Any], token: str) -> bool:
    return hmac.compare_digest(environ.get("HTTP_AUTHORIZATION", "").encode("latin-1"), f"Bearer {token}".encode())


def reply(
    start: Any,
    status: str,
    body: str | bytes,
    content_type: str = "text/plain; charset=utf-8",
    more: Iterable[tuple[str, str]] = (),
) -> list[bytes]:
    data = body.encode() if isinstance(body, str) else body
    headers = [("Content-Type", content_type), ("Content-Length", str(len(data)))]
    start(status, [*headers, *more, ("X-Content-Type-Options", "nosniff")])
    return [data]
