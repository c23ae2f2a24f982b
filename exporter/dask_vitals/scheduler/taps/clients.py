"""Takes in what watched clients say of themselves: where they call from, and that they are building a graph."""

from __future__ import annotations

from dataclasses import dataclass, replace
from time import monotonic
from typing import Any

from dask_vitals.common.text import printable
from dask_vitals.model import CLIENT_TOPIC, RELAYED, ClientWait, Phase, Run, Source, Stage, Status
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.ledger import Ledger, Snapshot, Work, brief, wall_time
from dask_vitals.scheduler.core.origins import origin_of
from dask_vitals.scheduler.core.signal import Signal

_SILENCE_SECONDS = 120.0  # A client's own garbage collection can keep it quiet for long.
_ARRIVAL_SECONDS = 1.0
_MOST_WAITS = 8


@dataclass
class Building:
    work: Work
    record: ClientWait
    heard: float
    rss: int = 0
    built: bool = False
    stack: tuple[str, ...] = ()
    mark: float = 0  # It changes while the client gets on.
    cpu: float = 0.0


def _amount(value: Any) -> float:
    """Any client can log anything to this topic."""
    return value if type(value) in (int, float) and 0 <= value < 2**50 else 0


class Clients(Signal):
    name, provides = "clients", "slow clients and the lines that they call from"

    def __init__(self, scheduler: Any, ledger: Ledger, episodes: Episodes, run: Run) -> None:
        super().__init__()
        self._scheduler, self._ledger, self._episodes, self._threshold = (
            scheduler,
            ledger,
            episodes,
            run.stall_threshold,
        )
        self.building: dict[str, Building] = {}

    def on_event(self, topic: str, event: dict[str, Any]) -> None:
        client = event.get("client") if topic == CLIENT_TOPIC else None
        if not isinstance(client, str) or client not in self._scheduler.client_comms:
            return
        site = brief(event["site"], 100) if isinstance(event.get("site"), str) else None
        if event.get("action") in RELAYED:
            self._ledger.sites[event["action"], client] = site
            self._ledger.origins[event["action"], client] = origin_of(event.get("origin"))
        elif event.get("action") in ("building", "built"):
            self._progress(client, site, event)

    def _progress(self, client: str, site: str | None, event: dict[str, Any]) -> None:
        now, seconds = monotonic(), _amount(event.get("seconds"))
        if client in self.building and self.building[client].built:
            self._end(client)
        self._ledger.waits[client] = now, round(seconds, 1)
        if client not in self.building:
            if len(self.building) >= _MOST_WAITS:
                return
            work = self._ledger.begin(Source.CLIENT, Stage.CLIENT_BUILD, client)
            work.site = site
            self._ledger.clocks[Phase.CLIENT_BUILD].total += min(seconds, _SILENCE_SECONDS)  # Before it spoke.
            record = ClientWait(self._episodes.new_id(), wall_time(now - seconds), 0.0, True, brief(client), site)
            self.building[client] = Building(work, record, now)
        building = self.building[client]
        if isinstance(stack := event.get("stack"), tuple | list):
            building.stack = tuple(printable(str(line), 100) for line in stack[-12:])
            building.mark, building.cpu = _amount(event.get("mark")), _amount(event.get("cpu"))
        building.heard, building.rss = now, int(_amount(event.get("rss")))
        growth = max(building.record.growth_bytes, int(_amount(event.get("growth"))))
        self._ledger.client_growth += growth - building.record.growth_bytes
        peak = max(building.record.peak_bytes, building.rss)
        building.record = replace(building.record, duration=round(seconds, 3), growth_bytes=growth, peak_bytes=peak)
        building.record = replace(building.record, serialising_seconds=round(_amount(event.get("serialising")), 3))
        if event["action"] == "built":
            building.built = True
            self._ledger.end(building.work)
        elif seconds >= self._threshold:
            self._episodes.put(building.record)

    def _end(self, client: str) -> None:
        building = self.building.pop(client)
        self._ledger.end(building.work)
        if building.record.duration >= self._threshold:
            graph = self._graph_of(client, building)
            nbytes, tasks = (graph.nbytes, graph.tasks or 0) if graph else (0, 0)
            self._episodes.put(replace(building.record, ongoing=False, graph_bytes=nbytes, graph_tasks=tasks))

    def _graph_of(self, client: str, building: Building) -> Snapshot | None:
        graph = self._ledger.last_graphs.get(client)
        return graph if graph and graph.started > building.work.started else None

    def _is_over(self, client: str, building: Building, now: float) -> bool:
        """Once it is built, its graph shows whether the time went to tasks or to data."""
        if not building.built:
            return now - building.heard > _SILENCE_SECONDS
        arriving = any(work.source == Source.GRAPH and work.client == client for work in self._ledger.open)
        return bool(self._graph_of(client, building)) or (now - building.heard > _ARRIVAL_SECONDS and not arriving)

    def on_beat(self, now: float) -> None:
        connected = self._scheduler.client_comms
        for client, building in list(self.building.items()):
            if client not in connected or self._is_over(client, building, now):
                self._end(client)
        ledger = self._ledger
        if len(ledger.sites) + len(ledger.waits) > 3 * len(connected) + 10:
            ledger.sites = {key: site for key, site in ledger.sites.items() if key[1] in connected}
            ledger.origins = {key: origin for key, origin in ledger.origins.items() if key[1] in connected}
            ledger.waits = {client: wait for client, wait in ledger.waits.items() if client in connected}
            ledger.last_graphs = {client: graph for client, graph in ledger.last_graphs.items() if client in connected}

    def report(self, status: Status) -> None:
        status.values["client_build_memory_bytes"] = max((b.rss for b in list(self.building.values())), default=0)
