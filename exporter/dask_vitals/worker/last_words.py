"""A small file that outlives a worker: its last report, and after that the stacks that it died with."""

from __future__ import annotations

import contextlib
import faulthandler
import json
import os
import re
import signal
import tempfile
import time
import weakref
from pathlib import Path
from typing import Any

from .frames import in_dump

_REPORT_BYTES = 16 * 1024
_MOST_BYTES = 1024 * 1024
_PREFIX = "dask-vitals-last-words-"
_KEPT_SECONDS = 3600.0
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)


def _folder() -> Path:
    """In memory where possible. A worker's own folder is deleted at its death, and may be on a disk that hangs."""
    return Path("/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir())


def _path(pid: int, worker_id: str) -> Path:
    return _folder() / f"{_PREFIX}{pid:d}-{re.sub(r'[^0-9a-f]', '', worker_id)[-32:]}"


def _is_handled(number: int) -> bool:
    """Python does not know of the handlers of ``faulthandler`` or of native libraries, but Linux does."""
    with contextlib.suppress(OSError):
        status = Path("/proc/self/status").read_text(errors="replace")
        if any(int(mask, 16) >> (number - 1) & 1 for mask in re.findall(r"Sig(?:Cgt|Ign):\s*(\w+)", status)):
            return True
    return signal.getsignal(number) != signal.SIG_DFL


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
        if not faulthandler.is_enabled() and not any(map(_is_handled, _CRASHES)):
            faulthandler.enable(on_crash)
        # A nanny's kill begins with SIGTERM. This handler needs no GIL, and then lets the signal end the process.
        if hasattr(faulthandler, "register") and not _is_handled(signal.SIGTERM):
            faulthandler.register(signal.SIGTERM, on_termination, chain=True)

    def write(self, report: dict[str, Any]) -> None:
        if len(line := json.dumps(report, default=str).encode() + b"\n") <= _REPORT_BYTES:
            with contextlib.suppress(OSError, AttributeError):  # It is full, or this is Windows.
                os.pwrite(self._descriptor, line, 0)

    def let_go(self) -> None:
        """Also in a forked child, whose end says nothing about the worker."""
        if self._on_crash() is not None:
            faulthandler.disable()
        # If a later handler has replaced ours, unregistering would remove that one.
        if self._on_termination() is not None and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            faulthandler.unregister(signal.SIGTERM)

    def close(self) -> None:
        os.close(self._descriptor)

    def remove(self) -> None:
        self.let_go()
        self._path.unlink(missing_ok=True)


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


def remove_uncollected(is_alive: Any) -> None:
    for path in _folder().glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError, ValueError):
            pid = int(path.name.removeprefix(_PREFIX).partition("-")[0])
            if time.time() - path.stat().st_mtime > _KEPT_SECONDS and not is_alive(pid):
                path.unlink()
