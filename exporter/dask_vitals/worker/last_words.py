"""A small file that outlives a worker: its last report, and after that the stacks that it died with."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import json
import os
import re
import signal
import sys
import tempfile
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .frames import in_dump

_REPORT_BYTES = 16 * 1024
_MOST_BYTES = 1024 * 1024
_PREFIX = "dask-vitals-last-words-"
_KEPT_SECONDS = 3600.0
_CRASHES = [number for number in signal.Signals if number.name in ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL")]
# Before 3.13, faulthandler crashes on the frames of a thread that is running, in about one dump of a hundred.
_CAN_DUMP_ALL_THREADS = sys.version_info >= (3, 13) and hasattr(faulthandler, "register")


def _folder() -> Path:
    """In memory where possible. A worker's own folder is deleted at its death, and may be on a disk that hangs."""
    return Path("/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir())


def _path(pid: int, worker_id: str) -> Path:
    return _folder() / f"{_PREFIX}{pid:d}-{re.sub(r'[^0-9a-f]', '', worker_id)[-32:]}"


def _handlers(*numbers: int) -> list[int | None]:
    """None for the default. Unlike ``signal.getsignal``, this knows those of ``faulthandler`` and native libraries."""
    return [ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))(n) for n in numbers]


class _Target:
    """Only ``faulthandler`` holds it, so it lives until someone points that elsewhere."""

    def __init__(self, descriptor: int) -> None:
        self.fileno = lambda: descriptor


class LastWords:
    def __init__(self, worker_id: str) -> None:
        self._path = _path(os.getpid(), worker_id)
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        os.lseek(self._descriptor, _REPORT_BYTES, os.SEEK_SET)
        on_crash, on_termination = _Target(self._descriptor), _Target(self._descriptor)
        self._on_crash, self._on_termination = weakref.ref(on_crash), weakref.ref(on_termination)
        if not faulthandler.is_enabled() and not any(_handlers(*_CRASHES)):
            faulthandler.enable(on_crash, all_threads=False)
        # A nanny's kill begins with SIGTERM. This handler needs no GIL, and then lets the signal end the process.
        if _CAN_DUMP_ALL_THREADS and not any(_handlers(signal.SIGTERM)):
            faulthandler.register(signal.SIGTERM, on_termination, chain=True)
        self._ours = _handlers(*_CRASHES), _handlers(signal.SIGTERM)

    def write(self, report: dict[str, Any]) -> None:
        if len(line := json.dumps(report, default=str).encode() + b"\n") <= _REPORT_BYTES:
            with contextlib.suppress(OSError, AttributeError):  # It is full, or this is Windows.
                os.pwrite(self._descriptor, line, 0)

    def let_go(self) -> None:
        """Also in a forked child, whose end says nothing about the worker."""
        # Where a later handler has replaced ours, as a Java runtime's does, removing ours would remove that one.
        if self._on_crash() is not None and _handlers(*_CRASHES) == self._ours[0]:
            faulthandler.disable()
        if self._on_termination() is not None and _handlers(signal.SIGTERM) == self._ours[1]:
            faulthandler.unregister(signal.SIGTERM)

    def close(self) -> None:
        if self._on_crash() is None and self._on_termination() is None:
            os.close(self._descriptor)

    def remove(self) -> None:
        self.let_go()
        with contextlib.suppress(OSError):  # Windows keeps an open file, which a later worker then removes.
            self._path.unlink()


def collect(pid: int, worker_id: str) -> dict[str, Any] | None:
    """Runs in any process on a dead worker's machine, and deletes the file."""
    try:
        with (path := _path(pid, worker_id)).open("rb") as file:
            head, dump = file.read(_REPORT_BYTES), file.read(_MOST_BYTES)
        path.unlink()
    except OSError:
        return None
    report = None
    with contextlib.suppress(ValueError):
        report = json.loads(head.partition(b"\n")[0])
    return {"report": report, "threads": in_dump(dump.decode(errors="replace"))}


def remove_uncollected(is_alive: Callable[[int], bool]) -> None:
    for path in _folder().glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError, ValueError):
            pid = int(path.name.removeprefix(_PREFIX).partition("-")[0])
            if time.time() - path.stat().st_mtime > _KEPT_SECONDS and not is_alive(pid):
                path.unlink()
