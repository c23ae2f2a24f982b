"""Pickles that carry the workers' package as source, so that it need not be installed where they are loaded."""

from __future__ import annotations

import hashlib
import pickle
import zlib
from functools import cache
from importlib.resources import files
from typing import Any

# Each comes after those that it imports.
_FOR_LAST_WORDS = ("__init__", "uncollected", "owners", "frames", "last_words")
_FOR_MEMORY = ("sizes", "internals", "process", "cgroups", "growth", "meter")
_FOR_THE_PLUGIN = (
    *_FOR_LAST_WORDS,
    *_FOR_MEMORY,
    "cores",
    "waits",
    "positions",
    "timing",
    "idleness",
    "load_errors",
    "plugin",
)
# Read now, since the files may be upgraded or cleaned away while the scheduler runs.
_SOURCES = {name: (files("dask_vitals.worker") / f"{name}.py").read_bytes() for name in _FOR_THE_PLUGIN}
_LOADER = """
import sys, types, zlib
try:
    for name, source in sources:
        path = package if name == "__init__" else f"{package}.{name}"
        if path not in sys.modules:
            module = sys.modules[path] = types.ModuleType(path)
            module.__package__, module.__path__ = package, []
            try:
                exec(compile(zlib.decompress(source), f"<dask-vitals>/{name}.py", "exec"), vars(module))
            except BaseException:
                del sys.modules[path]
                raise
    found = getattr(sys.modules[path], wanted)
    found = found() if isinstance(found, type) else found
except Exception:
    # A worker does not start if it cannot load one of the scheduler's plugins.
    import distributed, logging, traceback
    logging.getLogger("distributed.vitals").warning("dask-vitals is off here.\\n%s", traceback.format_exc())
    found = distributed.WorkerPlugin()
"""


class _Shipment:
    def __init__(self, modules: tuple[str, ...], wanted: str) -> None:
        # Named after its contents, so that two versions in one process never mix.
        package = f"_dask_vitals_{hashlib.sha256(b''.join(_SOURCES.values())).hexdigest()[:12]}"
        packed = [(name, zlib.compress(_SOURCES[name], 1)) for name in modules]
        self._scope = {"loader": _LOADER, "package": package, "sources": packed, "wanted": wanted}

    def __reduce__(self) -> Any:
        return eval, ("exec(loader, globals()) or found", self._scope)


@cache
def plugin() -> bytes:
    return pickle.dumps(_Shipment(_FOR_THE_PLUGIN, "VitalsPlugin"), protocol=4)


@cache
def collector() -> bytes:
    return pickle.dumps(_Shipment(_FOR_LAST_WORDS, "collect"), protocol=4)
