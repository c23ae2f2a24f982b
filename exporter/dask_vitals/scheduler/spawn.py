"""Starts an exporter when the folder has none, and expires old runs. Any of it may block, so it has a thread."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from time import monotonic, sleep
from typing import Any

from dask_vitals.common.host import files, process
from dask_vitals.common.host.network import listen_problem
from dask_vitals.common.recording import exporters, folder
from dask_vitals.common.settings import Settings
from dask_vitals.common.text import printable
from dask_vitals.model import LOOPBACK, Run
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.hooks import Hooks, logger
from dask_vitals.scheduler.core.writer_thread import WriterThread

_CHECK_SECONDS = 10.0
_MOST_FAILED_STARTS = 3
_REMINDER_SECONDS = 3600.0
_EXIT_WAIT_SECONDS = 10.0


def sent_archive() -> Any:
    """The ``bootstrap.Archive`` that this code came in, if a client sent it."""
    return getattr(sys.modules.get("dask_vitals"), "_archive", None)


def _dashboard_host(scheduler: Any) -> str:
    try:
        listeners = internals.http_sockets(scheduler).values()
        return str(min(listeners, key=lambda sock: sock.family != socket.AF_INET).getsockname()[0])
    except (AttributeError, ValueError, OSError):
        return "127.0.0.1"


def exporter_settings(scheduler: Any, settings: Settings) -> Settings:
    """Those of the exporter that starts by itself. It opens no wider than the dashboard, and guards as much as Dask."""
    host = settings.host or _dashboard_host(scheduler)
    if scheduler.address.startswith(("tls://", "wss://")) and settings.tls_cert is None and host not in LOOPBACK:
        if settings.host and settings.spawn_exporter:
            logger.warning(
                "dask-vitals: this scheduler uses TLS, so its exporter listens on 127.0.0.1 and not on vitals.host. "
                "Set vitals.tls.cert and vitals.tls.key to open it."
            )
        host = "127.0.0.1"
    generated = None if settings.host else settings.directory / exporters.TOKEN
    return replace(settings, host=host, token_file=settings.token_file or generated)


class Spawner:
    def __init__(self, settings: Settings, run: Run) -> None:
        """``settings`` are the exporter's."""
        self._settings, self._run = settings, run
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
        directory, problem = self._settings.directory, self._port_problem()
        # Asked afterwards, since a like scheduler's exporter may have just taken the port.
        if serving := exporters.serving(directory, self._run):
            self._failed_starts = 0
            self._repeat(serving.problem, now)
        elif exporters.is_held(exporters.lock_path(directory, self._run.exporter)):
            pass  # It is starting.
        elif problem:
            self._complain(problem)
        elif self._failed_starts >= _MOST_FAILED_STARTS:
            self._complain(f"The exporter does not start. See {directory / exporters.LOG}.")
        elif self._launcher is None and directory.is_dir():
            self._failed_starts += 1
            self._start()

    def _port_problem(self) -> str | None:
        """An exporter takes another port if it has outlets, or if one with other settings has this one."""
        settings = self._settings
        if settings.outlets or any(map(exporters.is_held, settings.directory.glob("exporter*.lock"))):
            return None
        return listen_problem(settings.host or "", settings.port)

    def _complain(self, problem: str) -> None:
        if not self._complained:
            self._complained = True
            logger.warning("dask-vitals: %s Recording goes on, and `dask-vitals explain` works.", problem)

    def _repeat(self, problem: str, now: float) -> None:
        """No one reads the log of an exporter that started by itself."""
        if problem and now >= self._next_problem:
            self._next_problem = now + _REMINDER_SECONDS
            logger.warning("dask-vitals: %s", printable(problem, 1000))

    def _start(self) -> None:
        settings = self._settings
        if settings.token_file == settings.directory / exporters.TOKEN:
            exporters.token(settings.directory)
        command = [sys.executable, "-m", "dask_vitals.exporter", self._run.exporter]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("DASK_VITALS_")}
        environment = inherited | settings.for_exporter()
        if archive := sent_archive():
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, (archive.path(), environment.get("PYTHONPATH"))))
        log = files.open_file(settings.directory / exporters.LOG, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
        try:
            self._launcher = process.start_detached(command, environment, log)
        finally:
            os.close(log)
        logger.info("dask-vitals: starting an exporter on %s, port %d", settings.host, settings.port)


class HousekeepingThread(threading.Thread):
    def __init__(
        self, settings: Settings, run: Run, writer_thread: WriterThread, hooks: Hooks, stopping: threading.Event
    ) -> None:
        super().__init__(name="dask-vitals-housekeeping", daemon=True)
        self._settings, self._writer_thread, self._stopping = settings, writer_thread, stopping
        usual_wait = _EXIT_WAIT_SECONDS if settings.outlets else 0.0
        self.exit_wait = usual_wait if settings.exit_wait is None else settings.exit_wait
        self._spawn = None
        if settings.spawn_exporter:
            self._spawn = hooks.add("spawn", "through an exporter of its own").safe(Spawner(settings, run).tick)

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
        marker.touch(0o600)
        if self._spawn:  # The exporter may have been another job's, and have ended with that.
            self._spawn(monotonic() + _CHECK_SECONDS)
        while marker.exists() and monotonic() < deadline:
            sleep(0.05)
        marker.unlink()
        logger.warning("dask-vitals: the exporter has not yet passed on that this run has ended.")
