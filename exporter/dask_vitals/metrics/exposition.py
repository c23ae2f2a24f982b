"""The text of a scrape, which prometheus-client writes."""

from __future__ import annotations

from collections.abc import Iterable

from prometheus_client import generate_latest, make_wsgi_app
from prometheus_client.core import Metric
from prometheus_client.registry import Collector, CollectorRegistry

from dask_vitals.metrics.web import App

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _Fixed(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


def render(families: Iterable[Metric]) -> bytes:
    """The classic text format."""
    return generate_latest(_Fixed(families))


def application(collector: Collector) -> App:
    """It answers in the format and the encoding that the scraper asks for."""
    registry = CollectorRegistry(auto_describe=True)
    registry.register(collector)
    return make_wsgi_app(registry)
