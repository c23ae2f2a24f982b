"""The text of a scrape. prometheus-client writes it, except where hundreds of clusters need it quicker."""

from __future__ import annotations

import gzip
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from prometheus_client import generate_latest, make_wsgi_app
from prometheus_client.core import Metric, Sample
from prometheus_client.registry import Collector, CollectorRegistry

from dask_vitals.exporter.web import App, reply

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class _Fixed(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


def render(families: Iterable[Metric]) -> bytes:
    """The classic text format."""
    return generate_latest(_Fixed(families))


def heading(name: str, help_text: str, kind: str) -> str:
    return f"# HELP {name} {help_text}\n# TYPE {name} {kind}\n"


@lru_cache(maxsize=10_000)
def _pair(label: str, value: str) -> str:
    return f'{label}="{value.translate(_ESCAPES)}"'


def start_of_line(sample: Sample) -> str:
    return f"{sample.name}{{{','.join([_pair(*label) for label in sorted(sample.labels.items())])}}} "


def line(sample: Sample) -> str:
    return f"{start_of_line(sample)}{float(sample.value)}\n"


def application(collector: Collector, text: Callable[[], bytes] | None = None) -> App:
    """It answers in a format and an encoding that the scraper takes. ``text`` is a quicker way to the classic one."""
    registry = CollectorRegistry(auto_describe=True)
    registry.register(collector)
    general: App = make_wsgi_app(registry)

    def answer(environ: dict[str, Any], start: Any) -> Iterable[bytes]:
        accepted = environ.get("HTTP_ACCEPT", "")
        if text is None or environ.get("QUERY_STRING") or ("openmetrics" in accepted and "text/plain" not in accepted):
            return general(environ, start)
        if "gzip" in environ.get("HTTP_ACCEPT_ENCODING", ""):
            return reply(start, "200 OK", gzip.compress(text(), 1), CONTENT_TYPE, [("Content-Encoding", "gzip")])
        return reply(start, "200 OK", text(), CONTENT_TYPE)

    return answer
