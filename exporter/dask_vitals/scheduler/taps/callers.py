"""Knows who each client is, and sends a watched one the episodes that it has a part in."""

from __future__ import annotations

import time
from collections import deque
from typing import Any

from dask_vitals.common.recording import codec
from dask_vitals.common.settings import Settings
from dask_vitals.common.text import code, given_name, printable
from dask_vitals.model import CLIENT_TOPIC, NEWS_TOPIC, Episode, Run, Status
from dask_vitals.scheduler.core.bus import Bus, CallerIdentified, EpisodeChanged
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.ledger import Ledger
from dask_vitals.scheduler.core.owners import WORKER_CLIENT
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.core.slicing import Walk


class Callers(Signal):
    name, provides = "callers", "who an unnamed client is, or warns watched clients"

    def __init__(
        self, scheduler: Any, run: Run, ledger: Ledger, episodes: Episodes, settings: Settings, bus: Bus
    ) -> None:
        super().__init__()
        self.watched: dict[str, bool] = {}  # With whether a person sits at it.
        self._keeps_text = settings.error_text
        self._scheduler, self._run, self._ledger, self._episodes = scheduler, run, ledger, episodes
        self._bus = bus
        self._changed: deque[Episode] = deque(maxlen=100)

    def install(self) -> None:
        self._bus.listen(EpisodeChanged, lambda changed: self._changed.append(changed.episode))  # On any thread.

    def on_event(self, topic: str, event: dict[str, Any]) -> None:
        client = str(event.get("client"))
        if topic != CLIENT_TOPIC or event.get("action") != "hello" or client not in self._scheduler.client_comms:
            return
        self.watched[client] = event.get("attended") is True
        self.tell(client, run=codec.encode(self._run), error_text=self._keeps_text)
        if not given_name(client) and not client.startswith(WORKER_CLIENT):
            script, user, host = (str(event.get(part)) for part in ("script", "user", "host"))
            description = f"{code(script, 40)} ({printable(user, 30)} on {printable(host, 40)})"
            self._bus.emit(CallerIdentified(client, description))

    def tell(self, client: str, **news: Any) -> None:
        self._scheduler.client_send(client, {"op": "event", "topic": NEWS_TOPIC, "event": (time.time(), news)})

    def on_beat(self, now: float) -> None:
        if not self._changed:
            return
        latest = {episode.id: episode for episode in (self._changed.popleft() for _ in range(len(self._changed)))}
        for episode in latest.values():
            for client in episode.clients() & self.watched.keys():
                self.tell(client, episode=codec.encode(episode))

    def walk(self) -> Walk:
        if self.watched:
            self.watched = {
                client: known for client, known in self.watched.items() if client in self._scheduler.client_comms
            }
        return iter(())

    def report(self, status: Status) -> None:
        """For a death, which is no episode."""
        known = self._episodes.callers
        clients = {work.client for work in self._ledger.open.copy()} | set(list(self.watched)[-8:])
        status.callers.update({client: text for client in clients if client and (text := known.get(client))})
