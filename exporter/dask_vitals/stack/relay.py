"""Takes pushes that bear the token, and hands them to Prometheus, whose own receiver would ask for none.

Older exporters put their own time on samples. Theirs are offered for a scrape instead, which gives them ours.
"""

from __future__ import annotations

import http.client
import re
import ssl
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from prometheus_client.core import Metric, Sample
from prometheus_client.registry import Collector

from dask_vitals.host.network import listen_problem
from dask_vitals.metrics import exposition, remote_write
from dask_vitals.metrics.catalog import PREFIX
from dask_vitals.metrics.remote_write import Series, Value
from dask_vitals.metrics.web import WebServer, has_token, is_prometheus, reply
from dask_vitals.model import OUTAGE_MINUTES, PUSH_JOB, MiB, VitalsError

PATH = "/api/v1/write"
MOST_SERIES = 200_000
SILENT_SECONDS = 20.0  # After this a sender counts as gone, like an exporter that does not answer.
_LEAST_SCRAPES = 2  # Of each value, since one scrape may fail after we have answered it.
_OLDER_SENDER = "dask-vitals"
_FORWARDED = ("Content-Type", "Content-Encoding", "X-Prometheus-Remote-Write-Version")
_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")


@dataclass(slots=True)
class _Held:
    name: str
    labels: dict[str, str]
    value: float
    heard: float
    scrapes: int = 0
    stale: bool = False


class Relay(Collector):
    def __init__(self, token: str, prometheus: str | None = None) -> None:
        """``prometheus`` is its host and port."""
        self._token, self._prometheus = token, prometheus
        self._held: dict[Series, _Held] = {}
        self._lock = threading.Lock()
        self._metrics = exposition.application(self)

    def listen(self, host: str, port: int, tls: ssl.SSLContext | None = None) -> WebServer:
        try:
            return WebServer(host, port, self._receive, tls)
        except (OSError, UnicodeError) as error:
            problem = listen_problem(host, port, "VITALS_PUSH_PORT", "VITALS_PUSH_BIND")
            raise VitalsError(problem or f"Cannot listen on port {port}: {error}. Set VITALS_PUSH_PORT.") from None

    def _receive(self, environ: dict[str, Any], start: Any) -> Iterable[bytes]:
        length = environ.get("CONTENT_LENGTH", "")
        if not (length.isdecimal() and int(length) <= remote_write.MOST_BYTES) and environ["REQUEST_METHOD"] == "POST":
            return reply(start, "413 Content Too Large", f"Send at most {remote_write.MOST_BYTES // MiB} MiB.\n")
        if not has_token(environ, self._token):
            # A sender that is cut off while it writes would not read why.
            environ["wsgi.input"].read(min(int(length), MiB) if length.isdecimal() else 0)
            return reply(start, "401 Unauthorized", "Send VITALS_PUSH_TOKEN as Authorization: Bearer TOKEN.\n")
        body = environ["wsgi.input"].read(int(length)) if environ["REQUEST_METHOD"] == "POST" else None
        if body is None or environ["PATH_INFO"] != PATH:
            return reply(start, "404 Not Found", f"Only POST {PATH} is served.\n")
        if self._prometheus and environ.get("HTTP_USER_AGENT") != _OLDER_SENDER:
            return reply(start, *_forward(self._prometheus, environ, body))
        try:
            fitted = self.put(list(remote_write.decode(body)), time.monotonic())
        except ValueError as error:
            return reply(start, "400 Bad Request", f"The request is refused, since {error}.\n")
        if not fitted:
            return reply(start, "429 Too Many Requests", f"The limit of {MOST_SERIES:,} series is reached.\n")
        return reply(start, "200 OK", "ok\n")

    def put(self, samples: Iterable[tuple[Series, Value, int]], now: float) -> bool:
        """Keep the latest value of each of our series. Return whether all had room."""
        fitted = True
        with self._lock:
            for series, value, _ in samples:
                if held := self._held.get(series):
                    held.heard, held.stale = now, value is None
                    if value is not None and value != held.value:
                        held.value, held.scrapes = value, 0
                elif len(self._held) >= MOST_SERIES:
                    fitted = False
                elif value is not None and _is_ours(labels := dict(series)):
                    self._held[series] = _Held(labels.pop("__name__"), labels | {"job": PUSH_JOB}, value, now)
        return fitted

    def expire(self, now: float, scraped: bool) -> None:
        """A last word stays until Prometheus has had it, since its sender is gone."""
        with self._lock:
            for series, held in list(self._held.items()):
                silence = now - held.heard
                over = (held.stale or silence > SILENT_SECONDS) and held.scrapes >= _LEAST_SCRAPES
                if over or silence > OUTAGE_MINUTES * 60:
                    del self._held[series]
                held.scrapes += scraped

    def serve_scrape(self, environ: dict[str, Any], start: Any) -> Iterable[bytes]:
        self.expire(time.monotonic(), is_prometheus(environ))
        return self._metrics(environ, start)

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        with self._lock:
            for held in self._held.values():
                family = families.get(held.name) or families.setdefault(held.name, Metric(held.name, "", "unknown"))
                family.samples.append(Sample(held.name, held.labels, held.value))
        yield from families.values()


def _forward(prometheus: str, environ: dict[str, Any], body: bytes) -> tuple[str, bytes]:
    sent = environ | {"HTTP_CONTENT_TYPE": environ.get("CONTENT_TYPE", "")}
    headers = {name: value for name in _FORWARDED if (value := sent.get(f"HTTP_{name.upper().replace('-', '_')}"))}
    try:
        with closing(http.client.HTTPConnection(prometheus, timeout=8)) as connection:
            connection.request("POST", PATH, body, headers)
            answer = connection.getresponse()
            return f"{answer.status} {answer.reason}", answer.read(4096)
    except (OSError, http.client.HTTPException):
        return "503 Service Unavailable", b"The stack's Prometheus does not answer.\n"


def _is_ours(labels: dict[str, str]) -> bool:
    """One name that Prometheus cannot parse would fail the scrape of everyone's series."""
    name = labels.get("__name__", "")
    return name.startswith(PREFIX) and all(map(_NAME.fullmatch, (name, *labels)))
