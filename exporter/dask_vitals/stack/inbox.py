"""A stand-in for Slack, which takes the messages when no webhook is set and shows them on a page."""

from __future__ import annotations

import html
import json
import re
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any

from dask_vitals.metrics.web import reply
from dask_vitals.text import clock

_LARGEST_BODY = 100_000
_LINK = re.compile(r"<(https?://[^|>\s]+)\|([^>]*)>")
_PAGE = """<!doctype html><meta charset=utf-8><meta http-equiv=refresh content=5><title>dask-vitals messages</title>
<style>:root{{color-scheme:light dark}}body{{font:15px/1.5 system-ui,sans-serif;max-width:46rem;margin:2rem auto}}
article{{border-left:4px solid #e69f00;padding:0 1rem;margin:1.5rem 0;white-space:pre-line}}
.danger{{border-color:#d55e00}}code{{background:#8883;padding:0 .2em}}small{{opacity:.7}}</style>
<h1>Messages</h1><p>Alerts come here while <code>SLACK_WEBHOOK_URL</code> is not set. Newest first.</p>{}"""


@dataclass(frozen=True)
class ReceivedMessage:
    """The title and text are in Slack's markup."""

    received: float
    title: str
    text: str
    color: str

    def plain(self) -> tuple[str, str]:
        return html.unescape(self.title), html.unescape(_LINK.sub(r"\n\2: \1", self.text).replace(" · \n", "\n"))


def _to_html(markup: str) -> str:
    pieces = [html.escape(html.unescape(piece)) for piece in _LINK.split(markup)]
    text = re.sub(r"`([^`]+)`", r"<code>\1</code>", pieces[0])
    for url, label, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        text += f'<a href="{url}">{label}</a>{after}'
    return text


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
        articles = "".join(
            f'<article class="{html.escape(message.color)}"><small>{clock(message.received)}</small>\n'
            f"<b>{_to_html(message.title)}</b>\n{_to_html(message.text)}</article>"
            for message in newest_first
        )
        return reply(start, "200 OK", _PAGE.format(articles or "<p>None yet.</p>"), "text/html; charset=utf-8")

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
