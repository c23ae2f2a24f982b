"""Starts an exporter when the folder has none, and expires old runs. Any of it may block, so it has a thread."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
import threading
from time import monotonic, sleep
from typing import Any

from dask_vitals.host import files, process
from dask_vitals.host.network import listen_problem
from dask_vitals.probe.core import internals
from dask_vitals.probe.core.hooks import Hooks, logger
from dask_vitals.probe.core.writer_thread import WriterThread
from dask_vitals.recording import folder
from dask_vitals.settings import Settings
from dask_vitals.text import printable

_CHECK_SECONDS = 10.0
_MOST_FAILED_STARTS = 3
_REMINDER_SECONDS = 3600.0
_EXIT_WAIT_SECONDS = 10.0


def sent_archive() -> str | None:
    """The zip file that this code runs from, if a client sent it."""
    return getattr(sys.modules.get("dask_vitals"), "_archive", None)


def dashboard_host(scheduler: Any) -> str:
    """The address on which the scheduler already serves HTTP. The exporter opens no wider."""
    try:
        listeners = internals.http_sockets(scheduler).values()
        return str(min(listeners, key=lambda sock: sock.family != socket.AF_INET).getsockname()[0])
    except (AttributeError, ValueError, OSError):
        return "127.0.0.1"


class Spawner:
    def __init__(self, settings: Settings, host: str) -> None:
        self._settings = settings
        self._host = settings.host or host
        self._lock = folder.lock_for(settings.outlets)
        self._next_check = 0.0
        self._next_problem = 0.0
        self._failed_starts = 0
        self._complained = False
        self._launcher: subprocess.Popen[bytes] | None = None

    def tick(self, now: float) -> None:
        if self._launcher is not None and self._launcher.poll() is not None:
            self._launcher = None
        if now < self._next_check:
            return
        self._next_check = now + _CHECK_SECONDS
        directory = self._settings.directory
        needs_the_port = not self._settings.outlets and not folder.is_served(directory)
        problem = listen_problem(self._host, self._settings.port) if needs_the_port else None
        # Asked twice, since another scheduler's exporter may have taken the port in between.
        if folder.is_served(directory, self._lock):
            self._failed_starts = 0
            self._repeat_problem(now)
        elif problem:
            self._complain(problem)
        elif self._failed_starts >= _MOST_FAILED_STARTS:
            self._complain(f"The exporter does not start. See {directory / folder.EXPORTER_LOG}.")
        elif self._launcher is None and directory.is_dir():
            self._failed_starts += 1
            self._start()

    def _complain(self, problem: str) -> None:
        if not self._complained:
            self._complained = True
            logger.warning("dask-vitals: %s Recording goes on, and `dask-vitals explain` works.", problem)

    def _repeat_problem(self, now: float) -> None:
        """No one reads the log of an exporter that started by itself."""
        if now >= self._next_problem and (problem := folder.read_problem(self._settings.directory, self._lock)):
            self._next_problem = now + _REMINDER_SECONDS
            logger.warning("dask-vitals: %s", printable(problem, 1000))

    def _start(self) -> None:
        settings = self._settings
        command = [sys.executable, "-m", "dask_vitals", "serve", "--spawned"]
        command += [
            "--directory",
            str(settings.directory),
            "--host",
            self._host,
            "--port",
            str(settings.port),
        ]
        environment = os.environ | settings.for_exporter()
        if archive := sent_archive():
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, (archive, environment.get("PYTHONPATH"))))
        log = files.open_file(settings.directory / folder.EXPORTER_LOG, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        try:
            self._launcher = process.start_detached(command, environment, log)
        finally:
            os.close(log)
        logger.info("dask-vitals: starting an exporter on %s, port %d", self._host, settings.port)


class HousekeepingThread(threading.Thread):
    def __init__(
        self, settings: Settings, host: str, writer_thread: WriterThread, hooks: Hooks, stopping: threading.Event
    ) -> None:
        super().__init__(name="dask-vitals-chores", daemon=True)
        self._settings, self._writer_thread, self._stopping = settings, writer_thread, stopping
        self.exit_wait = (
            _EXIT_WAIT_SECONDS * bool(settings.outlets) if settings.exit_wait is None else settings.exit_wait
        )
        self._spawn = None
        if settings.spawn_exporter:
            self._spawn = hooks.add("spawn", "through an exporter of its own").safe(Spawner(settings, host).tick)

    def run(self) -> None:
        while self._writer_thread.writer is None:  # Until then the folder has not been checked.
            if self._stopping.wait(0.02):
                return
        if self._spawn:
            self._spawn(monotonic())
        with contextlib.suppress(OSError):
            folder.expire(self._settings.directory, self._settings.keep_runs, self._settings.keep_age)
        while self._spawn and not self._stopping.wait(_CHECK_SECONDS / 2):
            self._spawn(monotonic())
        if self.exit_wait:
            self._stopping.wait()
            with contextlib.suppress(OSError):
                self._wait_for_the_last_word()

    def _wait_for_the_last_word(self) -> None:
        """The exit of a container or a job kills the exporter, so the exit waits for this thread."""
        marker, deadline = folder.waiting_path(self._writer_thread.path), monotonic() + self.exit_wait
        marker.touch()
        if self._spawn:  # The exporter may have been another job's, and have ended with that.
            self._spawn(monotonic() + _CHECK_SECONDS)
        while marker.exists() and monotonic() < deadline:
            sleep(0.05)
        marker.unlink()
        logger.warning("dask-vitals: the exporter has not yet passed on that this run has ended.")
