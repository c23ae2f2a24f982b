"""Copies a recording to the archive after each message, and at its end."""

from __future__ import annotations

from collections import deque
from pathlib import Path

from dask_vitals.common.recording import archive
from dask_vitals.exporter.outlets.outlet import Outlet
from dask_vitals.reader.observe.fleet import Fleet


class Archiver(Outlet):
    def __init__(self, fleet: Fleet, url: str) -> None:
        super().__init__()
        self.delivered = 0.0
        self._fleet, self._url = fleet, url
        self._seen: dict[Path, set[str]] = {}  # What each run has given cause for a copy.
        self._asked: deque[tuple[Path, bool]] = deque()  # With whether the run is over.
        self._owed: dict[Path, bool] = {}
        self._taken = 0.0

    def take(self, read_at: float) -> None:
        before, self._seen = self._seen, {}
        for path, member in self._fleet.members.items():
            over = member.observed.over
            self._seen[path] = set(member.board.outbox.offers)
            if over:
                self._seen[path].add("its end")
            if self._seen[path] - before.get(path, set()):
                self._asked.append((path, over))
        self._taken = read_at
        self.wake()

    def take_last(self, read_at: float) -> None:
        """The node may be about to go, with the schedulers that still run on it."""
        self.take(read_at)
        self._asked.extend((path, False) for path, member in self._fleet.members.items() if not member.observed.over)

    def deliver(self) -> None:
        taken = self._taken
        while self._asked:
            self._owed.update([self._asked.popleft()])
        for path, over in list(self._owed.items()):
            if path.exists():
                archive.store(path, self._url, over)
                self.problem = None
            del self._owed[path]
        self.delivered = taken
