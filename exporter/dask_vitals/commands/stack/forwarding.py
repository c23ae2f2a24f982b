"""Passes a request on to Prometheus or Alertmanager, with the stack's password."""

from __future__ import annotations

import http.client
from collections.abc import Iterable
from contextlib import closing
from typing import Any
from urllib.parse import quote

from dask_vitals.commands.stack.access import authorization
from dask_vitals.exporter.web import App, reply
from dask_vitals.model import MiB

MOST_BYTES = 16 * MiB
_OF_A_REQUEST = ("Accept", "Content-Type", "Content-Encoding", "X-Prometheus-Remote-Write-Version")
_OF_AN_ANSWER = ("Cache-Control", "Location")  # Not Access-Control-Allow-Origin, which Alertmanager sets to *.


def forward_to(address: str, name: str, password: str) -> App:
    def forward(environ: dict[str, Any], start: Any) -> Iterable[bytes]:
        length = environ.get("CONTENT_LENGTH") or "0"
        if not (length.isdecimal() and int(length) <= MOST_BYTES):
            return reply(start, "413 Content Too Large", f"Send at most {MOST_BYTES // MiB} MiB.\n")
        body = environ["wsgi.input"].read(int(length))
        sent = environ | {"HTTP_CONTENT_TYPE": environ["CONTENT_TYPE"] if body else ""}  # WSGI makes one up.
        headers = {key: value for key in _OF_A_REQUEST if (value := sent.get(f"HTTP_{key.upper().replace('-', '_')}"))}
        path = f"{quote(environ['PATH_INFO'], encoding='latin-1')}?{environ['QUERY_STRING']}".removesuffix("?")
        try:
            with closing(http.client.HTTPConnection(address, timeout=8)) as connection:
                connection.request(
                    environ["REQUEST_METHOD"], path, body or None, headers | {"Authorization": authorization(password)}
                )
                answer = connection.getresponse()
                content = answer.read()
        except (OSError, http.client.HTTPException):
            return reply(start, "503 Service Unavailable", f"The stack's {name} does not answer.\n")
        kept = [(key, answer.headers[key]) for key in _OF_AN_ANSWER if key in answer.headers]
        return reply(
            start, f"{answer.status} {answer.reason}", content, answer.headers.get("Content-Type", "text/plain"), kept
        )

    return forward
