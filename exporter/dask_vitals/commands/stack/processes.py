"""Child processes that log to files and end when their owner does."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil

from dask_vitals.common.host import files
from dask_vitals.model import VitalsError

# These servers are on this machine, whatever proxy the site sets.
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


# Has Linux send SIGTERM to the program when its owner ends, however that ends.
_TIED_TO_ITS_OWNER = "import ctypes, os, sys; ctypes.CDLL(None).prctl(1, 15); os.execv(sys.argv[1], sys.argv[1:])"
_ENDING_SECONDS = 15


class Interrupted(Exception):
    """The user asked to stop while something was starting."""


def answers(request: str | urllib.request.Request) -> bool:
    try:
        with direct.open(request, timeout=2):
            return True
    except OSError:
        return False


class Processes:
    def __init__(self, log_folder: Path, stop: threading.Event) -> None:
        self._list = log_folder / "dask-vitals-processes.json"
        self.running: dict[str, psutil.Popen] = {}
        self._log_folder = log_folder
        self._stop = stop

    def end_leftovers(self) -> None:
        """Those of an owner that was killed. They hold the ports and the data, and SIGTERM lets them save that."""
        try:
            listed = json.loads(self._list.read_bytes())
        except (OSError, ValueError):
            return
        for pid, started in listed:
            with contextlib.suppress(psutil.Error):
                if abs((process := psutil.Process(pid)).create_time() - started) < 2:  # Or the id has passed on.
                    _end(process)

    def start(self, name: str, command: Sequence[str | Path], env: Mapping[str, str]) -> None:
        """Call it on the main thread, since Linux takes the end of the calling thread for that of the owner."""
        tie = [sys.executable, "-S", "-c", _TIED_TO_ITS_OWNER] if sys.platform == "linux" else []
        with open(
            files.open_file(self._log_folder / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), "ab"
        ) as log:
            os.chmod(self._log_folder / f"{name}.log", 0o600)
            # In its own session, so that Ctrl-C reaches only us and we stop them in order.
            self.running[name] = psutil.Popen(
                [*tie, *command],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                umask=0o077,
            )
        started = [(process.pid, process.create_time()) for process in self.running.values()]
        files.write_private(self._list, json.dumps(started).encode())

    def failure_of(self, name: str) -> str | None:
        """If it has stopped, why. It is then forgotten."""
        if name not in self.running or (status := self.running[name].poll()) is None:
            return None
        del self.running[name]
        log = self._log_folder / f"{name}.log"
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-5:])
        return f"{name} stopped with status {status}. From {log}:\n{tail}"

    def check(self, *names: str) -> None:
        """Those that are named, or else all."""
        for name in names or list(self.running):
            if failure := self.failure_of(name):
                raise VitalsError(failure)

    def wait_until(self, ready: Callable[[], object], what: str, seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            self.check()
            if self._stop.wait(0.1):
                raise Interrupted
            if time.monotonic() > deadline:
                raise VitalsError(
                    f"Gave up waiting for {what} after {seconds:.0f} s. See the logs in {self._log_folder}."
                )

    def close(self) -> None:
        while self.running:
            with contextlib.suppress(psutil.Error):
                _end(self.running.popitem()[1])
        self._list.unlink(missing_ok=True)


def _end(process: psutil.Process) -> None:
    process.terminate()
    deadline = time.monotonic() + _ENDING_SECONDS
    # Nothing may be there to reap one that has lost its owner.
    while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
        if time.monotonic() > deadline:
            process.kill()
        time.sleep(0.05)
    if isinstance(process, psutil.Popen):
        process.wait()
