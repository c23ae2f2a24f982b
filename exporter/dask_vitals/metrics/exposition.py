"""The text of a scrape. prometheus-client writes each header and label once, since that is most of the work."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _One(Collector):
    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> Iterable[Metric]:
        return [self._family]


@lru_cache(maxsize=1024)
def _header(name: str, documentation: str, kind: str) -> str:
    return generate_latest(_One(Metric(name, documentation, kind))).decode()


@lru_cache(maxsize=2**12)
def _label(label: tuple[str, str]) -> str:
    family = Metric("x", "", "gauge")
    family.add_sample("x", dict([label]), 0)
    return generate_latest(_One(family)).decode().split("\n")[2].removeprefix("x{").removesuffix("} 0.0")


@lru_cache(maxsize=2**15)
def _braces(*labels: tuple[str, str]) -> str:
    return "{" + ",".join(map(_label, sorted(labels))) + "}" if labels else ""


def render(families: Iterable[Metric]) -> bytes:
    parts = []
    for family in families:
        parts.append(_header(family.name, family.documentation, family.type))
        parts += [f"{s.name}{_braces(*s.labels.items())} {float(s.value)!r}\n" for s in family.samples]
    return "".join(parts).encode()
