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
import threading
import zipimport
from concurrent.futures import Future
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


class Archive:
    """The zip file. The probe has imported all that it needs, but a new exporter imports it afresh."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self.imported_from = self._path = _save(content)
        self._saved = os.lstat(self._path)

    def _is_intact(self) -> bool:
        """A cleaner of /tmp may have removed it, after which anyone can put a file of that name there."""
        try:
            found = os.lstat(self._path)
        except OSError:
            return False
        return os.path.samestat(found, self._saved) and found.st_uid == self._saved.st_uid

    def path(self) -> str:
        if not self._is_intact():
            self._path = _save(self._content)
            self._saved = os.lstat(self._path)
        return self._path

    def delete(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._path)


def unload(archive: Archive) -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
        del sys.modules[name]
    for place in [place for place in sys.path_importer_cache if place.startswith(archive.imported_from)]:
        del sys.path_importer_cache[place]
    threading.Thread(target=archive.delete, daemon=True).start()


def _load(content: bytes) -> str | None:
    try:
        archive = Archive(content)
    except OSError as error:
        return (
            f"No file can be written ({error.strerror}). Give the scheduler a writable folder, and set TMPDIR and "
            "DASK_VITALS__DIRECTORY to it."
        )
    problem: Future[str | None] = Future()
    try:
        spec: Any = zipimport.zipimporter(archive.imported_from).find_spec(_PACKAGE)
        package = importlib.util.module_from_spec(spec)
        vars(package).update(_archive=archive, _unload=lambda: unload(archive), _problem=problem)
        if (first := sys.modules.setdefault(_PACKAGE, package)) is not package:  # Another client was quicker.
            archive.delete()
            return first._problem.result() if hasattr(first, "_problem") else None
        spec.loader.exec_module(package)
        importlib.import_module(f"{_PACKAGE}.scheduler.remote")
    except Exception as error:
        unload(archive)
        problem.set_result(f"dask-vitals cannot be imported there ({error!r}). Install it in the scheduler's Python.")
    else:
        atexit.register(archive.delete)
        problem.set_result(None)
    return problem.result()


async def _detach(scheduler: Any) -> str | None:
    """Every version has a module ``remote`` with these two calls. Its last probe takes sent code with it."""
    names = (name for name in sys.modules if name.startswith(f"{_PACKAGE}.") and name.endswith(".remote"))
    remote = sys.modules[next(names)]
    description = await remote.describe(scheduler)
    await remote.detach(scheduler)
    return description["cluster"] if description else None


async def load(archive: bytes, dask_scheduler: Any, replace: bool) -> dict[str, str | None]:
    """The ``problem`` if it cannot, and the ``cluster`` of the probe that it replaces."""
    if problem := _unsupported():
        return {"problem": problem, "cluster": None}
    cluster = await _detach(dask_scheduler) if replace else None
    answer: Future[str | None] = Future()
    answer.set_running_or_notify_cancel()
    # The disk may hang, and the process's exit would wait for a thread of asyncio's.
    threading.Thread(target=lambda: answer.set_result(_load(archive)), daemon=True).start()
    return {"problem": await asyncio.wrap_future(answer), "cluster": cluster}
