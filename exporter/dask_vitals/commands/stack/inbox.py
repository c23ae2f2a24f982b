"""A stand-in for Slack, which takes the messages when no webhook is set and shows them on a page."""

from __future__ import annotations

import html
import json
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from dask_vitals.display import templates
from dask_vitals.exporter.web import reply

_LARGEST_BODY = 100_000
_LINK = re.compile(r"<(https?://[^|>\s]+)\|([^>]*)>")


@dataclass(frozen=True)
class ReceivedMessage:
    """The title and text are in Slack's markup."""

    received: float
    title: str
    text: str
    color: str

    def plain(self) -> tuple[str, str]:
        return html.unescape(self.title), html.unescape(_LINK.sub(r"\n\2: \1", self.text).replace(" · \n", "\n"))


def _pieces(markup: str) -> Iterator[tuple[str, str | None]]:
    """Slack's markup as plain texts, each with the URL that it links to."""
    first, *rest = map(html.unescape, _LINK.split(markup))
    yield first, None
    for url, label, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        yield label, url
        yield after, None


class Inbox:
    def __init__(self, on_message: Callable[[ReceivedMessage], object]) -> None:
        self.messages: deque[ReceivedMessage] = deque(maxlen=200)
        self._on_message = on_message

    def route(self, environ: dict[str, Any], start: Any) -> Iterable[bytes]:
        if environ["REQUEST_METHOD"] == "POST":
            return self._receive(environ, start)
        newest_first = list(self.messages)[::-1]
        if environ["PATH_INFO"] == "/messages.json":
            return reply(start, "200 OK", json.dumps([asdict(m) for m in newest_first]), "application/json")
        page = templates.render("inbox.html", messages=newest_first, pieces=_pieces)
        return reply(start, "200 OK", page, "text/html; charset=utf-8")

    def _receive(self, environ: dict[str, Any], start: Any) -> Iterable[bytes]:
        try:
            length = int(environ["CONTENT_LENGTH"])
            # A web page cannot send JSON across origins, so it cannot plant messages here.
            if not 0 < length <= _LARGEST_BODY or "application/json" not in environ["CONTENT_TYPE"]:
                raise ValueError(length)
            body = json.loads(environ["wsgi.input"].read(length))["attachments"][0]
            text = "\n".join(map(str, [body["text"], *(field["value"] for field in body.get("fields") or ())]))
            message = ReceivedMessage(time.time(), str(body["title"]), text, str(body.get("color", "")))
        except (ValueError, LookupError, TypeError):
            return reply(start, "400 Bad Request", "invalid_payload")
        self.messages.append(message)
        self._on_message(message)
        return reply(start, "200 OK", "ok")  # Alertmanager takes any other answer for a failure.
