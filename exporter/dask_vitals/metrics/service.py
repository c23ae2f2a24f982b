"""Runs an exporter for one folder, either until it is stopped or until no scheduler needs it."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
import time

from dask_vitals.metrics.exporter import Exporter
from dask_vitals.model import VitalsError
from dask_vitals.observe.fleet import Fleet
from dask_vitals.observe.outbox import EXPIRY_SECONDS
from dask_vitals.recording import files, folder
from dask_vitals.settings import Settings

logger = logging.getLogger(__name__)

_FAREWELL_SECONDS = 6.0


def _claim_folder(settings: Settings, alone: bool) -> bool:
    """Hold the lock that tells probes that the folder is served. False if ``alone`` and it is taken."""
    directory = settings.directory
    try:
        folder.prepare(directory)
        lock = files.open_file(directory / folder.EXPORTER_LOCK, os.O_RDWR | os.O_CREAT)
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


def _may_leave(exporter: Exporter, settings: Settings, needed: float) -> bool:
    """If Prometheus is down, it must still get the last word. A linger set below the default is taken literally."""
    members = exporter.fleet.members.values()
    has_news = exporter.was_scraped or any(not member.board.outbox.is_empty for member in members)
    waits = has_news and exporter.scraped_at <= needed and settings.linger >= Settings.linger
    return time.monotonic() - needed > max(settings.linger, EXPIRY_SECONDS if waits else 0.0)


def serve(settings: Settings, stop: threading.Event, spawned: bool = False) -> None:
    if not _claim_folder(settings, alone=spawned):
        return
    host = settings.host or "127.0.0.1"
    exporter = Exporter(Fleet(lambda: [settings.directory]), host, settings.port, settings)
    logger.info("Serving the recordings in %s on %s, port %d, at /metrics", settings.directory, host, settings.port)
    needed = time.monotonic()
    try:
        while not stop.wait(exporter.refresh()):
            if any(member.in_sight for member in exporter.fleet.members.values()):
                needed = time.monotonic()
            elif spawned and (_may_leave(exporter, settings, needed) or not settings.directory.is_dir()):
                return
        # In a job or a container the scheduler is told to stop at the same time. Unless Prometheus sees
        # that it closed, it counts as lost.
        deadline = time.monotonic() + _FAREWELL_SECONDS
        while time.monotonic() < min(deadline, needed + _FAREWELL_SECONDS) and exporter.was_scraped:
            time.sleep(exporter.refresh())
    finally:
        exporter.close()
