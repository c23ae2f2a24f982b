"""Runs an exporter for one folder, either until it is stopped or until no scheduler needs it."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import threading
import time

from dask_vitals.host import files
from dask_vitals.host.network import listen_problem
from dask_vitals.metrics.exporter import Exporter
from dask_vitals.metrics.outlets.announce import Announcer
from dask_vitals.metrics.outlets.archive import Archiver
from dask_vitals.metrics.outlets.outlet import Outlet
from dask_vitals.model import VitalsError
from dask_vitals.observe.fleet import Fleet
from dask_vitals.observe.outbox import EXPIRY_SECONDS
from dask_vitals.recording import folder
from dask_vitals.settings import Settings

logger = logging.getLogger(__name__)

_FAREWELL_SECONDS = 6.0
_LAST_WORD_SECONDS = 10.0


def _claim_folder(settings: Settings, alone: bool, name: str = folder.EXPORTER_LOCK) -> bool:
    """Hold the lock that tells probes that the folder is served. False if ``alone`` and it is taken."""
    directory = settings.directory
    try:
        folder.prepare(directory)
        lock = files.open_file(directory / name, os.O_RDWR | os.O_CREAT)
    except (VitalsError, OSError):
        if alone or not directory.is_dir() or directory.is_symlink():
            raise
        return True  # A folder that can only be read, such as another user's volume, can still be served.
    with contextlib.suppress(OSError):  # No locks on this file system: the port decides.
        if alone and not files.try_lock(lock):
            return False
        while not files.try_lock(lock, shared=True) and os.name == "posix":
            time.sleep(0.05)
        os.ftruncate(lock, 0)
        files.write_at(lock, f"{os.getpid()}\n".encode(), 0)  # On Windows, locking has moved the position.
    return True


def _listen(settings: Settings, spawned: bool) -> Exporter:
    host, port = settings.host or "127.0.0.1", settings.port
    if settings.outlets and spawned and listen_problem(host, port):
        # Someone else on this node has the port, and the outlets can do without it.
        host, port = host if settings.announce else "127.0.0.1", 0
    elif settings.outlets:
        _claim_folder(settings, alone=False)
    return Exporter(Fleet(lambda: [settings.directory]), host, port, settings)


def _outlets(exporter: Exporter, settings: Settings) -> list[Outlet]:
    outlets: list[Outlet] = []
    if settings.push_url:
        from dask_vitals.metrics.outlets.push import Pusher  # Only then is protobuf worth its memory.

        outlets.append(Pusher(exporter.fleet, exporter.collector, settings))
    if settings.archive:
        outlets.append(Archiver(exporter.fleet, settings.archive))
    if settings.announce:
        outlets.append(Announcer(settings.announce, *exporter.address, tls=settings.tls_cert is not None))
    return outlets


class _Service:
    def __init__(self, exporter: Exporter, settings: Settings) -> None:
        self.needed = time.monotonic()  # When a scheduler was last in sight.
        self.outlets = _outlets(exporter, settings)
        self._exporter, self._settings = exporter, settings
        self._ends: dict[str, float] = {}  # When each closed run was first read as closed.
        self._problem: str | None = None
        self._is_only_an_archive = settings.outlets == (settings.archive,)  # Otherwise a scrape is expected.
        for outlet in self.outlets:
            outlet.start()

    def tick(self) -> float:
        pause = self._exporter.refresh()
        for outlet in self.outlets:
            outlet.take(self._exporter.read_at)
        if any(member.in_sight for member in self._exporter.fleet.members.values()):
            self.needed = self._exporter.read_at
        with contextlib.suppress(OSError):
            self._release_closed_schedulers()
            self._pass_on_problems()
        return pause

    def told_until(self) -> float:
        """Everyone who listens has the readings up to this time."""
        scraped = self._exporter.scraped_at if self._exporter.was_scraped else math.inf
        return min([scraped, *(outlet.delivered for outlet in self.outlets)])

    def _release_closed_schedulers(self) -> None:
        if not (self._exporter.was_scraped or self._settings.push_url or self._is_only_an_archive):
            return
        read_at, ends, self._ends = self._exporter.read_at, self._ends, {}
        for path, member in self._exporter.fleet.members.items():
            if member.observed.recording.closed:
                self._ends[path.name] = ended = ends.get(path.name, read_at)
                if ended <= self.told_until() and read_at - ended < 6 * _LAST_WORD_SECONDS:
                    folder.waiting_path(path).unlink(missing_ok=True)

    def _pass_on_problems(self) -> None:
        problem = " ".join(outlet.problem for outlet in self.outlets if outlet.problem)
        problem += f" After a change to its environment, end the exporter, process {os.getpid()}." * bool(problem)
        if self.outlets and problem != self._problem:
            path = folder.problem_path(self._settings.directory, folder.lock_for(self._settings.outlets))
            self._problem = problem
            path.write_text(problem, encoding="utf-8")

    def may_leave(self) -> bool:
        """If Prometheus is down, it must still get the last word. A linger below the default is taken literally."""
        exporter, settings = self._exporter, self._settings
        has_messages = any(not member.board.outbox.is_empty for member in exporter.fleet.members.values())
        unread = has_messages and not settings.push_url and not exporter.was_scraped
        waits = (unread or self.told_until() <= self.needed) and settings.linger >= Settings.linger
        return time.monotonic() - self.needed > max(settings.linger, EXPIRY_SECONDS if waits else 0.0)

    def say_farewell(self) -> None:
        """In a job or a container the scheduler is stopped at the same time. Unless that is told, it counts as lost."""
        deadline = min(time.monotonic(), self.needed) + _FAREWELL_SECONDS
        while time.monotonic() < deadline and (self._exporter.was_scraped or self.outlets):
            time.sleep(self.tick())
            if self.needed < min(self._exporter.read_at, self.told_until()) and not self._exporter.was_scraped:
                return

    def close(self) -> None:
        for outlet in self.outlets:
            outlet.finish(self._exporter.read_at)
        deadline = time.monotonic() + _LAST_WORD_SECONDS
        for outlet in self.outlets:
            outlet.join(max(0.0, deadline - time.monotonic()))


def serve(settings: Settings, stop: threading.Event, spawned: bool = False) -> None:
    if not _claim_folder(settings, spawned, folder.lock_for(settings.outlets)):
        return
    with contextlib.closing(_listen(settings, spawned)) as exporter:
        logger.info("Serving the recordings in %s on %s, port %d, at /metrics", settings.directory, *exporter.address)
        with contextlib.closing(_Service(exporter, settings)) as service:
            while not stop.wait(service.tick()):
                out_of_sight = service.needed < exporter.read_at
                if spawned and out_of_sight and (service.may_leave() or not settings.directory.is_dir()):
                    return
            service.say_farewell()
