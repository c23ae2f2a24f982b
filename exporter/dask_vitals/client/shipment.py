"""Our source, packed for a scheduler that has only Dask. It holds no bytecode, so the two Pythons may differ."""

from __future__ import annotations

import io
import zipfile
from functools import cache
from importlib.resources import files
from typing import Any

# The exporter needs no other library that Dask does not bring, and this one is pure Python.
_PACKAGES = ("dask_vitals", "prometheus_client")
_LEFT_OUT = ("_assets", "__pycache__", "demo", "doctor", "report", "stack")


def _add(archive: zipfile.ZipFile, folder: Any, prefix: str) -> None:
    archive.writestr(f"{prefix}/", b"")
    for entry in folder.iterdir():
        if entry.is_dir() and entry.name not in _LEFT_OUT:
            _add(archive, entry, f"{prefix}/{entry.name}")
        elif entry.name.endswith(".py"):
            archive.writestr(f"{prefix}/{entry.name}", entry.read_bytes())


@cache
def source_archive() -> bytes:
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for package in _PACKAGES:
            _add(archive, files(package), package)
    return packed.getvalue()


class Loader:
    """It unpickles as ``bootstrap.load``, through built-in functions alone."""

    def __reduce__(self) -> Any:
        source = (files("dask_vitals.client") / "bootstrap.py").read_text(encoding="utf-8")
        return eval, ("exec(source, globals()) or load", {"source": source, "__name__": "bootstrap"})
