"""Runs an exporter for one folder, either until it is stopped or until no scheduler needs it."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import threading
import time
from dataclasses import replace
from pathlib import Path

from dask_vitals.common.host import files
from dask_vitals.common.host.network import listen_problem
from dask_vitals.common.recording import exporters, folder
from dask_vitals.common.recording.exporters import ExporterNote
from dask_vitals.common.settings import Settings
from dask_vitals.common.stopping import run_until
from dask_vitals.common.text import printable
from dask_vitals.exporter.exporter import Exporter
from dask_vitals.exporter.outlets.announce import Announcer
from dask_vitals.exporter.outlets.archive import Archiver
from dask_vitals.exporter.outlets.outlet import Outlet
from dask_vitals.model import Run, VitalsError
from dask_vitals.reader.observe.fleet import Fleet
from dask_vitals.reader.observe.outbox import EXPIRY_SECONDS

logger = logging.getLogger(__name__)

_FAREWELL_SECONDS = 6.0
_LAST_WORD_SECONDS = 10.0
_PORT_SECONDS = 5.0


def _claim(lock: Path, alone: bool) -> bool:
    """Hold the lock that tells probes that this exporter runs. False if ``alone`` and it is taken."""
    try:
        folder.prepare(lock.parent)
        held = files.open_file(lock, os.O_RDWR | os.O_CREAT)
    except (VitalsError, OSError):
        if alone or not lock.parent.is_dir() or lock.parent.is_symlink():
            raise
        return True  # A folder that can only be read, such as another user's volume, can still be served.
    with contextlib.suppress(OSError):  # No locks on this file system: the port decides.
        if alone and not files.try_lock(held):
            return False
        while not files.try_lock(held, shared=True) and os.name == "posix":
            time.sleep(0.05)
        os.ftruncate(held, 0)
        files.write_at(held, f"{os.getpid()}\n".encode(), 0)  # On Windows, locking has moved the position.
    return True


def _listen(settings: Settings, note: ExporterNote) -> Exporter:
    host, port = note.exposure.host, settings.port
    if note.id and listen_problem(host, port):
        # Another exporter has the port. The stack learns the new one from the scheduler, or from the announcement.
        host, port = "127.0.0.1" if settings.outlets and not settings.announce else host, 0

    def is_ours(run: Run) -> bool:
        if not (allowed := note.may_serve(run)) and not note.id:
            logger.warning(
                "Cluster %s is left out, since its own settings ask for another exporter.", printable(run.cluster)
            )
        return allowed

    return Exporter(Fleet(lambda: [settings.directory], is_wanted=is_ours), host, port, settings)


def _outlets(exporter: Exporter, settings: Settings) -> list[Outlet]:
    outlets: list[Outlet] = []
    if settings.push_url:
        from dask_vitals.exporter.outlets.push import Pusher  # Only then is protobuf worth its memory.

        outlets.append(Pusher(exporter.fleet, exporter.collector, settings))
    if settings.archive:
        outlets.append(Archiver(exporter.fleet, settings.archive))
    if settings.announce:
        is_generated = settings.token_file == settings.directory / exporters.TOKEN
        token = exporters.token(settings.directory) if is_generated else ""
        outlets.append(Announcer(settings.announce, *exporter.address, settings.tls_cert is not None, token))
    return outlets


class _Service:
    def __init__(self, exporter: Exporter, settings: Settings, note: ExporterNote) -> None:
        self.needed = time.monotonic()  # When a scheduler was last in sight.
        self.outlets = _outlets(exporter, settings)
        self._exporter, self._settings = exporter, settings
        self._ends: dict[str, float] = {}  # When each closed run was first read as closed.
        self._note, self._written = note, note
        self._port_due = 0.0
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
            self._take_the_port_once_free()
            self._write_note()
            self._release_closed_schedulers()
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

    def _take_the_port_once_free(self) -> None:
        """The exporter that had it may only have been lingering after its last scheduler."""
        host, port = self._note.exposure.host, self._settings.port
        if self._exporter.address[1] != port and time.monotonic() >= self._port_due:
            self._port_due = time.monotonic() + _PORT_SECONDS
            if not listen_problem(host, port):
                self._exporter.listen(host, port)

    def _write_note(self) -> None:
        problem = " ".join(outlet.problem for outlet in self.outlets if outlet.problem)
        if problem:
            problem += f" After a change to its environment, end the exporter, process {os.getpid()}."
        note = replace(self._note, port=self._exporter.address[1], problem=problem)
        if note != self._written:
            self._written = note
            exporters.write_note(_lock_of(self._settings, note), note)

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


def _lock_of(settings: Settings, note: ExporterNote) -> Path:
    return exporters.lock_path(settings.directory, note.id or note.exposure.outlets)


def serve(settings: Settings, stop: threading.Event, spawned: str = "") -> None:
    """``spawned`` is its id, if a probe started it."""
    note = ExporterNote(replace(settings.exposure, host=settings.host or "127.0.0.1"), id=spawned)
    if not _claim(_lock_of(settings, note), alone=bool(spawned)):
        return
    with contextlib.closing(_listen(settings, note)) as exporter:
        logger.info("Serving the recordings in %s on %s, port %d, at /metrics", settings.directory, *exporter.address)
        with contextlib.closing(_Service(exporter, settings, note)) as service:

            def tick() -> float:
                pause = service.tick()
                is_out_of_sight = service.needed < exporter.read_at
                if spawned and is_out_of_sight and (service.may_leave() or not settings.directory.is_dir()):
                    raise SystemExit
                return pause

            run_until(stop, tick)
            service.say_farewell()
