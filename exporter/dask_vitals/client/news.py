"""Warns the person at the keyboard of the incidents that their client causes. It needs no stack."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections import deque
from time import monotonic

from dask_vitals import VitalsWarning
from dask_vitals.client import calls
from dask_vitals.common.recording import codec
from dask_vitals.common.text import printable, shorten
from dask_vitals.model import Episode, Incident, Kind, Liveness, Recording, Run
from dask_vitals.reader.diagnosis import diagnose
from dask_vitals.reader.observe.board import Board


def warn(text: str, site: str | None = None) -> None:
    """As from the user's own line, or else from the top of their program."""
    file, _, line = (site or "").rpartition(":")
    place = (file, int(line)) if file and line.isdecimal() else (calls.who()["script"], 1)
    try:
        warnings.warn_explicit(text, VitalsWarning, *place, module="dask-vitals")
    except VitalsWarning as warning:  # Under -W error. It is still worth reading, but never worth a failure.
        warnings.showwarning(warning, VitalsWarning, *place)


class News:
    """The probe sends episodes, and the same diagnosis and board as an exporter's make messages of them."""

    def __init__(self, client_id: str) -> None:
        self._client_id = shorten(client_id, 200)  # As records have it.
        self._arrived: deque[bytes] = deque(maxlen=200)
        self._run: Run | None = None
        self._board = Board()
        self._shown: set[str] = set()
        self._unread: deque[Incident] = deque(maxlen=20)
        self._judging = threading.Lock()
        # A notebook would file another thread's output under the cell that started that thread.
        self._shell = calls.shell()
        if self._shell is not None:
            self._shell.events.register("post_run_cell", self._warn)

    def hear_run(self, encoded: bytes) -> None:
        run = codec.decode(encoded, Run)
        if self._run is None or self._run.id != run.id:
            self._run, self._board = run, Board(run.repeat_window)

    def hear_episode(self, encoded: bytes) -> None:
        self._arrived.append(encoded)

    def show(self, closing: bool = False) -> None:
        with self._judging:
            self._judge(closing)
        if self._shell is None or closing:
            self._warn()

    def close(self) -> None:
        """Show what has not settled yet, since no more will come."""
        self.show(closing=True)
        if self._shell is not None:
            self._shell.events.unregister("post_run_cell", self._warn)
            self._shell = None

    def _warn(self, *_: object) -> None:
        with contextlib.suppress(IndexError):
            while True:
                incident = self._unread.popleft()
                warn(_text(incident), incident.task_site or incident.site)

    def _judge(self, closing: bool) -> None:
        if self._run is None or not (self._arrived or self._board.has_entries):
            return
        latest: dict[int, Episode] = {}
        while self._arrived:
            with contextlib.suppress(codec.UnknownRecord):
                episode = codec.decode(self._arrived.popleft(), Episode)
                latest[episode.id] = episode
        found = diagnose(Recording(self._run, episodes=tuple(latest.values())), Liveness(alive=True))
        judged, now = frozenset(map(str, latest)), monotonic()
        self._board.update(found, now, None, [], ended=now if closing else None, judged=judged)
        offers = self._board.outbox.offers
        for offer in list(offers.values()):
            if (
                offer.message.is_first
                and offer.message.incident.id not in self._shown
                and self._is_ours(offer.message.incident)
            ):
                self._shown.add(offer.message.incident.id)
                self._unread.append(offer.message.incident)
        self._shown &= {offer.message.incident.id for offer in offers.values()}

    def _is_ours(self, incident: Incident) -> bool:
        """A refusal and a failed job have raised their own errors."""
        return incident.client == self._client_id and incident.kind not in (Kind.GUARD, Kind.JOB_FAILURE)


def _text(incident: Incident) -> str:
    return f"{printable(incident.cluster)}: {incident.headline}\n{incident.evidence}\n{incident.advice}"
