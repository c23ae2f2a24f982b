"""Our source, packed for a scheduler that has only Dask. It holds no bytecode, so the two Pythons may differ."""

from __future__ import annotations

import io
import zipfile
from functools import cache
from importlib.resources import files
from typing import Any

# The probe, the workers' probe and the exporter. That needs one library that Dask lacks, which is pure Python.
_OURS = ("__init__.py", "version.py", "model", "common", "scheduler", "worker", "reader", "exporter")
_LIBRARY = "prometheus_client"


def _add(archive: zipfile.ZipFile, entry: Any, name: str) -> None:
    if entry.name.endswith(".py"):
        archive.writestr(name, entry.read_bytes())
    elif entry.is_dir() and entry.name != "__pycache__":
        archive.writestr(f"{name}/", b"")
        for child in entry.iterdir():
            _add(archive, child, f"{name}/{child.name}")


@cache
def source_archive() -> bytes:
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("dask_vitals/", b"")
        for name in _OURS:
            _add(archive, files("dask_vitals") / name, f"dask_vitals/{name}")
        _add(archive, files(_LIBRARY), _LIBRARY)
    return packed.getvalue()


class Loader:
    """It unpickles as ``bootstrap.load``, through built-in functions alone."""

    def __reduce__(self) -> Any:
        source = (files("dask_vitals.client") / "bootstrap.py").read_text(encoding="utf-8")
        return eval, ("exec(source, globals()) or load", {"source": source, "__name__": "bootstrap"})
