"""Refuses, or warns about, results and graphs that are too large. Off unless it is configured."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from dask_vitals.common.recording import codec
from dask_vitals.common.settings import Settings
from dask_vitals.common.text import size
from dask_vitals.model import CLIENT_TOPIC, Cause, MiB, Refusal, Run, Source, costs
from dask_vitals.scheduler.core.bus import Bus, GraphArrived, GraphCounted, ResultArriving, ResultRequested
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.ledger import Ledger, Work, brief
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.taps.callers import Callers

_USABLE_SHARE = 0.9
_ALWAYS_FITS = MiB  # So that a scheduler that is short of memory still returns small results.
_REPEAT_SECONDS = 10.0


@dataclass
class Admission:
    """What the guard knows of one piece of work."""

    reserved: int = 0  # Dask's estimate of a result.
    rss_before: int = 0
    flagged_at: int | None = None  # The graph of its batch that was too large; 0 for a result.


class Guard(Signal):
    """Its checks return the text of a MemoryError to raise, which is built in: the client may lack this package."""

    name, provides = "guard", "or refuses oversized work"

    def __init__(
        self,
        scheduler: Any,
        run: Run,
        settings: Settings,
        ledger: Ledger,
        episodes: Episodes,
        callers: Callers,
        bus: Bus,
    ) -> None:
        super().__init__()
        self._scheduler, self._ledger, self._episodes = scheduler, ledger, episodes
        self._settings, self._memory_limit, self._callers, self._bus = settings, run.memory_limit, callers, bus
        self._admissions: WeakKeyDictionary[Work, Admission] = WeakKeyDictionary()
        self._announced: dict[str, int] = {}  # The largest graph that each watched client was last told of.
        self._last: tuple[str, str | None, float] = ("", None, 0.0)

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return bool(settings.guard_max_result_size or settings.guard_max_tasks or settings.guard_max_graph_size)

    def install(self) -> None:
        listen, safe = self._bus.listen, self.hook.safe
        listen(GraphCounted, safe(lambda graph: self.check_tasks(graph.work, graph.tasks)))
        if self._settings.guard_max_graph_size:
            listen(GraphArrived, safe(lambda graph: self.check_graph(graph.work, graph.nbytes)))
        if self._settings.guard_max_result_size:
            listen(ResultRequested, safe(lambda result: self.check_keys(result.work, result.keys)))
            listen(ResultArriving, safe(lambda result: self.check_result(result.work, result.nbytes)))

    def _admission(self, work: Work) -> Admission:
        return self._admissions.get(work) or self._admissions.setdefault(work, Admission())

    def check_keys(self, work: Work, keys: Any) -> str | None:
        """Before any byte is fetched, going by Dask's estimates."""
        tasks, setting = self._scheduler.tasks, self._settings.guard_max_result_size
        wanted = sum([max(0, task.nbytes) for key in keys if (task := tasks.get(key))])
        if wanted <= (min(setting, _ALWAYS_FITS) if isinstance(setting, int) else _ALWAYS_FITS):
            return None
        work.identify()
        self._admission(work).reserved = wanted
        return self.check_result(work, 0)

    def check_result(self, work: Work, announced: int) -> str | None:
        """Also as each worker announces its reply, which is exact where an estimate was not."""
        admission, setting = self._admission(work), self._settings.guard_max_result_size
        wanted = max(admission.reserved, announced)
        if admission.flagged_at is not None or (setting == "auto" and wanted <= _ALWAYS_FITS):
            return work.refusal
        allowed = setting if isinstance(setting, int) else self._room(work)
        if wanted <= allowed:
            return None
        limit = (
            f"the {size(allowed)} that the scheduler has room for"
            if setting == "auto"
            else f"the limit of {size(allowed)}"
        )
        return self._intervene(
            work,
            Cause.RESULT_GATHER,
            wanted,
            allowed,
            f"This result is {size(wanted)}, more than {limit} (vitals.guard.max-result-size). Reduce it before "
            "compute(), write it to storage with to_parquet() or to_zarr(), or fetch it straight from the workers "
            "with client.gather(futures, direct=True), if this machine can reach them.",
        )

    def _largest_graph(self, work: Work) -> int:
        setting = self._settings.guard_max_graph_size
        return setting if isinstance(setting, int) else max(_ALWAYS_FITS, costs.largest_graph(self._room(work)))

    def allowance(self) -> dict[str, Any] | None:
        """What a watched client needs in order to refuse a graph before it sends it."""
        if not self._settings.guard_max_graph_size:
            return None
        allowed, auto = self._largest_graph(Work(Source.GRAPH, 0.0)), self._settings.guard_max_graph_size == "auto"
        return {"bytes": allowed, "auto": auto, "refuse": self._settings.guard_action == "refuse"}

    def on_beat(self, now: float) -> None:
        if self._callers.watched and (allowance := self.allowance()):
            announced, self._announced = self._announced, {}
            for client in self._callers.watched:
                self._announced[client] = before = announced.get(client, 0)
                if abs(allowance["bytes"] - before) > before / 10:
                    self._announced[client] = allowance["bytes"]
                    self._callers.tell(client, allowance=allowance)

    def on_event(self, topic: str, event: dict[str, Any]) -> None:
        if topic == CLIENT_TOPIC and event.get("action") == "refused" and event.get("client") in self._callers.watched:
            with contextlib.suppress(ValueError, TypeError, AttributeError):  # Any client can log anything.
                told = codec.decode(event["refusal"][:4096], Refusal)
                self._record(
                    replace(told, cause=Cause.GRAPH_DATA, client=brief(event["client"]), ongoing=False, callers={})
                )

    def check_graph(self, work: Work, nbytes: int) -> str | None:
        """For a client that is not watched. Its bytes are here already, but nothing has been made of them."""
        if nbytes <= _ALWAYS_FITS and self._settings.guard_max_graph_size == "auto":
            return None
        if nbytes <= (allowed := self._largest_graph(work)):
            return None
        if work.client in self._callers.watched and self._settings.guard_action != "refuse":
            return None  # It has warned itself.
        text = (
            f"This graph holds {size(nbytes)}, more than the {size(allowed)} allowed (vitals.guard.max-graph-size). "
            "Load the data on the workers, or use client.scatter(data, direct=True) and pass the future."
        )
        return self._intervene(work, Cause.GRAPH_DATA, nbytes, allowed, text)

    def _room(self, work: Work) -> int:
        rss, own = self._ledger.rss(), self._admission(work)
        own.rss_before = own.rss_before or rss
        # RSS holds an unknown part of each transfer under way, so count from before they began as well.
        promised, before = 0, rss
        for other in self._ledger.open:
            known = self._admissions.get(other) or Admission()
            if (began_at := known.rss_before or other.rss_before) and not other.refusal:
                before = min(before, began_at)
                promised += 0 if other is work else max(known.reserved, other.nbytes)
        in_use = max(rss - work.nbytes, before + promised)
        copies = 2 if self._ledger.shared_process else 1  # The client's copy is in this process too.
        return max(0, int(self._memory_limit * _USABLE_SHARE - in_use) // copies)

    def check_tasks(self, work: Work, tasks: int) -> str | None:
        allowed = self._settings.guard_max_tasks
        if allowed is None or tasks <= allowed or self._admission(work).flagged_at == work.graphs:
            return None
        return self._intervene(
            work,
            Cause.GRAPH_TASKS,
            tasks,
            allowed,
            f"This graph has {tasks:,} tasks, more than the limit of {allowed:,} (vitals.guard.max-tasks). "
            "Use larger chunks or partitions, or submit the work in parts.",
        )

    def _record(self, refusal: Refusal) -> None:
        if self._last[:2] != (refusal.cause, refusal.client) or monotonic() - self._last[2] > _REPEAT_SECONDS:
            self._last = refusal.cause, refusal.client, monotonic()
            self._episodes.put(replace(refusal, id=self._episodes.new_id(), started=time.time()))

    def _intervene(self, work: Work, cause: str, wanted: int, allowed: int, text: str) -> str | None:
        refuse, admission = self._settings.guard_action == "refuse", self._admission(work)
        admission.flagged_at = work.graphs
        client, subject, site = brief(work.client), brief(work.subject, 80), self._ledger.site_of(work)
        facts = cause, wanted, allowed, refuse, client, subject, site, self._ledger.contents_of(work)
        self._record(Refusal(0, 0.0, 0.0, False, *facts))
        if refuse:
            return f"Refused by dask-vitals, to keep the scheduler alive. {text}"
        if work.client:
            event = {"op": "event", "topic": "warn", "event": (time.time(), f"dask-vitals: {text}")}
            self._scheduler.client_send(work.client, event)
        return None
