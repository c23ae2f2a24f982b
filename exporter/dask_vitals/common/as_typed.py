"""Recovers a setting's text. Dask's config has read the tenant 0123 as 83, the team NO as false, and 1.10 as 1.1."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

import dask.config
import yaml


def _is_same(one: str, other: str) -> bool:
    return one.lower().replace("_", "-") == other.lower().replace("_", "-")


def _in_environment(path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    for name, text in list(os.environ.items()):
        if _is_same(name, "dask_" + "__".join(path)):
            yield text, dask.config.interpret_value(text)


def _in_files(path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    for file, _ in reversed(list(dask.config.collect_yaml(dask.config.paths, return_paths=True))):
        found = yaml.load(file.read_bytes(), yaml.BaseLoader)  # It leaves every value as text.
        for key in path:
            entries = found.items() if isinstance(found, Mapping) else ()
            found = next((value for name, value in entries if _is_same(name, key)), None)
        if isinstance(found, str):
            yield found, yaml.safe_load(found)


def as_typed(value: Any, *path: str) -> Any:
    """The text that Dask read as ``value`` at that place in the ``vitals`` section, or else ``value``."""
    if value is None or isinstance(value, str | Mapping | list | tuple):
        return value
    for source in (_in_environment, _in_files):
        for text, read_as in source(("vitals", *path)):
            if read_as == value:
                return text
    return value
