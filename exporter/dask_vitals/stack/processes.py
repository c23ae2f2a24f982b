"""Child processes that log to files and end when their owner does."""

from __future__ import annotations

import subprocess
import threading
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from dask_vitals.model import VitalsError

# These servers are on this machine, whatever proxy the site sets.
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Interrupted(Exception):
    """The user asked to stop while something was starting."""


def answers(url: str) -> bool:
    try:
        with direct.open(url, timeout=2):
            return True
    except OSError:
        return False


class Processes:
    def __init__(self, log_folder: Path, stop: threading.Event) -> None:
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self._log_folder = log_folder
        self._stop = stop

    def start(self, name: str, command: Sequence[str | Path], env: Mapping[str, str]) -> None:
        with (self._log_folder / f"{name}.log").open("wb") as log:
            # In its own session, so that Ctrl-C reaches only us and we stop them in order.
            self.running[name] = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )

    def check(self) -> None:
        for name, process in self.running.items():
            if process.poll() is not None:
                log = self._log_folder / f"{name}.log"
                tail = "\n".join(log.read_text(errors="replace").splitlines()[-5:])
                raise VitalsError(f"{name} stopped with status {process.returncode}. From {log}:\n{tail}")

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
            _, process = self.running.popitem()
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
