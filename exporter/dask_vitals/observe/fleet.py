"""Every run in a set of folders, kept up to date."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from dask_vitals.model import Incident, VitalsError
from dask_vitals.observe.board import EXPIRY_SECONDS, Board
from dask_vitals.observe.run import ObservedRun
from dask_vitals.recording import folder
from dask_vitals.text import printable

logger = logging.getLogger(__name__)

_RESCAN_SECONDS = 0.5
_PATIENCE_SECONDS = 120.0
_GRACE_SECONDS = 3.0  # A probe writes a new file's header, or mends a deleted one, within this time.


@dataclass
class Member:
    observed: ObservedRun
    cluster: str
    board: Board = field(default_factory=Board)
    missing_since: float | None = None

    @property
    def ended(self) -> float | None:
        witness = self.observed.sighting.witness
        return None if not self.observed.over else witness.noticed if witness else self.observed.recording.last_heard


class Fleet:
    """With ``state_folder``, notes on deaths go there rather than beside the recordings."""

    def __init__(
        self, folders: Callable[[], Iterable[Path]], state_folder: Path | None = None, read_only: bool = False
    ) -> None:
        self.members: dict[Path, Member] = {}
        self.unreadable: dict[Path, float] = {}
        self._folders = folders
        self._state_folder = state_folder
        self._read_only = read_only
        self._complained: set[Path] = set()
        self._done: set[Path] = set()
        self._rescan_due = 0.0

    def poll(self) -> list[Incident]:
        """Return the incidents that have just been told."""
        if time.monotonic() >= self._rescan_due:
            self._rescan_due = time.monotonic() + _RESCAN_SECONDS
            self._rescan()
        told = []
        for path, member in list(self.members.items()):
            try:
                told += self._poll(member)
            except Exception as error:  # One bad file must not disturb the other clusters.
                self._drop(path)
                self.unreadable[path] = _modified(path)
                known = isinstance(error, VitalsError)
                self._complain(path, str(error) if known else f"Cannot follow {path}: {error!r}. Move it elsewhere.")
            if member.ended is not None and time.time() - member.ended > EXPIRY_SECONDS:
                self._drop(path)
                self._done.add(path)
        return told

    def _poll(self, member: Member) -> list[Incident]:
        observed = member.observed
        changed = observed.poll()
        noticed = observed.sighting.witness.noticed if observed.sighting.witness else None
        return member.board.update(changed, time.time(), noticed, observed.suspensions)

    def _rescan(self) -> None:
        present: list[Path] = []
        for directory in self._folders():
            try:
                present += [directory] if directory.is_file() else folder.recordings(directory)
            except OSError as error:
                self._complain(directory, f"Cannot list {directory}: {error.strerror}. Run as its owner.")
        self._done.intersection_update(present)
        self.unreadable = {path: when for path, when in self.unreadable.items() if path in present}
        for path, member in list(self.members.items()):
            if not member.observed.reader.was_replaced():
                member.missing_since = None
            elif path in present and not member.observed.over:
                self._reopen(path, member)
            elif time.monotonic() - (member.missing_since or time.monotonic()) > _GRACE_SECONDS:
                self._drop(path)
            else:
                member.missing_since = member.missing_since or time.monotonic()
        for path in present:
            if path not in self.members and path not in self._done and self.unreadable.get(path) != _modified(path):
                self._admit(path)

    def _open(self, path: Path) -> ObservedRun | None:
        try:
            notes = None if self._read_only else self._state_folder or path.parent
            observed = ObservedRun(path, _PATIENCE_SECONDS, notes)
        except (VitalsError, OSError) as error:
            if time.time() - (modified := _modified(path)) > _GRACE_SECONDS:
                self.unreadable[path] = modified
                self._complain(path, str(error))
            return None
        self.unreadable.pop(path, None)
        return observed

    def _admit(self, path: Path) -> None:
        if observed := self._open(path):
            name = cluster = printable(observed.run.cluster)
            # Two schedulers that run at once under one name must not share their series.
            rivals = [member for member in self.members.values() if member.cluster == name]
            if observed.reader.is_locked() and any(rival.observed.reader.is_locked() for rival in rivals):
                cluster = f"{name}-{printable(observed.run.id[-6:])}"
            self.members[path] = Member(observed, cluster)

    def _reopen(self, path: Path, member: Member) -> None:
        if observed := self._open(path):
            member.observed.reader.close()
            member.observed = observed

    def _drop(self, path: Path) -> None:
        if member := self.members.pop(path, None):
            member.observed.reader.close()

    def _complain(self, path: Path, message: str) -> None:
        if path not in self._complained:
            self._complained.add(path)
            logger.warning("%s", printable(message, 500))

    def close(self) -> None:
        for path in list(self.members):
            self._drop(path)


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0
