"""Takes in what watched clients say of themselves: where they call from, and that they are building a graph."""

from __future__ import annotations

from dataclasses import dataclass, replace
from time import monotonic
from typing import Any

from dask_vitals.model import CLIENT_TOPIC, RELAYED, ClientWait, Phase, Source, Stage, Status
from dask_vitals.probe.core.episodes import Episodes
from dask_vitals.probe.core.ledger import Ledger, Work, brief, wall_time
from dask_vitals.probe.core.signal import Signal

_SILENCE_SECONDS = 120.0  # A client's own garbage collection can keep it quiet for long.
_MOST_WAITS = 8


@dataclass
class Building:
    work: Work
    record: ClientWait
    heard: float
    rss: int = 0


def _amount(value: Any) -> float:
    """Any client can log anything to this topic."""
    return value if type(value) in (int, float) and 0 <= value < 2**50 else 0


class Clients(Signal):
    name, provides = "clients", "slow clients and the lines that they call from"

    def __init__(self, scheduler: Any, ledger: Ledger, episodes: Episodes, threshold: float) -> None:
        super().__init__()
        self._scheduler, self._ledger, self._episodes, self._threshold = scheduler, ledger, episodes, threshold
        self._building: dict[str, Building] = {}

    def on_event(self, topic: str, event: dict[str, Any]) -> None:
        client = event.get("client") if topic == CLIENT_TOPIC else None
        if not isinstance(client, str) or client not in self._scheduler.client_comms:
            return
        site = brief(event["site"], 100) if isinstance(event.get("site"), str) else None
        if event.get("action") in RELAYED:
            self._ledger.sites[event["action"], client] = site
        elif event.get("action") in ("building", "built"):
            self._progress(client, site, event)

    def _progress(self, client: str, site: str | None, event: dict[str, Any]) -> None:
        now, seconds = monotonic(), _amount(event.get("seconds"))
        if client not in self._building:
            if len(self._building) >= _MOST_WAITS:
                return
            work = self._ledger.begin(Source.CLIENT, Stage.CLIENT_BUILD, client)
            self._ledger.clocks[Phase.CLIENT_BUILD].total += min(seconds, _SILENCE_SECONDS)  # Before it spoke.
            record = ClientWait(self._episodes.new_id(), wall_time(now - seconds), 0.0, True, brief(client), site)
            self._building[client] = Building(work, record, now)
        building = self._building[client]
        building.heard, building.rss = now, int(_amount(event.get("rss")))
        growth = max(building.record.growth_bytes, int(_amount(event.get("growth"))))
        self._ledger.client_growth += growth - building.record.growth_bytes
        peak = max(building.record.peak_bytes, building.rss)
        building.record = replace(building.record, duration=round(seconds, 3), growth_bytes=growth, peak_bytes=peak)
        if event["action"] == "built":
            self._end(client)
        elif seconds >= self._threshold:
            self._episodes.put(building.record)

    def _end(self, client: str) -> None:
        building = self._building.pop(client)
        self._ledger.end(building.work)
        if building.record.duration >= self._threshold:
            self._episodes.put(replace(building.record, ongoing=False))

    def on_beat(self, now: float) -> None:
        connected = self._scheduler.client_comms
        for client, building in list(self._building.items()):
            if client not in connected or now - building.heard > _SILENCE_SECONDS:
                self._end(client)
        if len(self._ledger.sites) > 2 * len(connected) + 10:
            self._ledger.sites = {key: site for key, site in self._ledger.sites.items() if key[1] in connected}

    def report(self, status: Status) -> None:
        status.values["client_build_memory_bytes"] = max((b.rss for b in list(self._building.values())), default=0)
