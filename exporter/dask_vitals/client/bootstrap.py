"""Loads dask-vitals from a zip file, in a scheduler that lacks it. This module's own text is sent and run there.

It must get as far as its message on any Python and any Dask.
"""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import importlib
import importlib.util
import os
import re
import sys
import tempfile
import zipimport
from typing import Any

import dask.config
import distributed

_PACKAGE = "dask_vitals"
_OLDEST_PYTHON, _OLDEST_DASK = (3, 10), (2024, 12)


def _unsupported() -> str | None:
    dask_version = tuple(map(int, re.findall(r"\d+", distributed.__version__)[:2]))
    if sys.version_info[:2] >= _OLDEST_PYTHON and dask_version >= _OLDEST_DASK:
        return None
    return (
        f"It runs distributed {distributed.__version__} on Python {sys.version.split()[0]}. Upgrade it to distributed "
        "2024.12 or later, on Python 3.10 or later."
    )


def _save(archive: bytes) -> str:
    """The exporter is another process, so it needs a file."""
    failure = None
    for folder in (None, dask.config.get("vitals.directory", None), dask.config.get("temporary-directory", None)):
        try:
            descriptor, path = tempfile.mkstemp(".zip", "dask-vitals-code-", folder)
        except OSError as error:
            failure = failure or error
            continue
        try:
            with open(descriptor, "wb") as file:
                file.write(archive)
            return path
        except OSError as error:
            os.unlink(path)
            failure = error
    raise failure or OSError()


def _delete(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def unload(path: str) -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
        del sys.modules[name]
    sys.meta_path[:] = [finder for finder in sys.meta_path if not type(finder).__module__.startswith(_PACKAGE)]
    for place in [place for place in sys.path_importer_cache if place.startswith(path)]:
        del sys.path_importer_cache[place]
    _delete(path)


async def load(archive: bytes) -> str | None:
    """Why it cannot, if so. Whatever version is there already stays."""
    if problem := _unsupported():
        return problem
    try:
        path = await asyncio.get_running_loop().run_in_executor(None, _save, archive)
    except OSError as error:
        return (
            f"No file can be written ({error.strerror}). Give the scheduler a writable folder, and set TMPDIR and "
            "DASK_VITALS__DIRECTORY to it."
        )
    if sys.modules.get(_PACKAGE) is not None:  # Another client was quicker.
        _delete(path)
        return None
    try:
        spec: Any = zipimport.zipimporter(path).find_spec(_PACKAGE)
        package = sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
        vars(package).update(_archive=path, _unload=lambda: unload(path))
        # Compiling takes about a second, in which the loop must go on.
        await asyncio.get_running_loop().run_in_executor(None, importlib.import_module, f"{_PACKAGE}.probe.remote")
    except Exception as error:
        unload(path)
        return f"dask-vitals cannot be imported there ({error!r}). Install it in the scheduler's Python."
    atexit.register(_delete, path)
    return None
