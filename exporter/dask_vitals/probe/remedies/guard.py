"""Refuses, or warns about, results and graphs that are too large. Off unless it is configured."""

from __future__ import annotations

import time
from dataclasses import dataclass
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from dask_vitals.model import Cause, MiB, Refusal
from dask_vitals.probe.core.episodes import Episodes
from dask_vitals.probe.core.ledger import Ledger, Work, brief
from dask_vitals.probe.core.signal import Signal
from dask_vitals.probe.taps.gathers import Gathers
from dask_vitals.probe.taps.graphs import Graphs
from dask_vitals.probe.taps.wire import Wire
from dask_vitals.settings import Settings
from dask_vitals.text import size

_USABLE_SHARE = 0.9
_ALWAYS_FITS = MiB  # So that a scheduler that is short of memory still returns small results.
_REPEAT_SECONDS = 10.0


@dataclass
class Admission:
    """What the guard knows of one piece of work."""

    reserved: int = 0  # Dask's estimate of a result.
    rss_before: int = 0
    flagged_at: int | None = None  # The graph of its batch that was too large; 0 for a result.
    refusal: str | None = None


class Guard(Signal):
    """Its checks return the text of a MemoryError to raise, which is built in: the client may lack this package."""

    name, provides = "guard", "or refuses oversized work"

    def __init__(
        self,
        scheduler: Any,
        ledger: Ledger,
        episodes: Episodes,
        settings: Settings,
        limit: int,
        taps: tuple[Wire, Graphs, Gathers],
    ) -> None:
        super().__init__()
        self._scheduler, self._ledger, self._episodes = scheduler, ledger, episodes
        self._settings, self._memory_limit, self._taps = settings, limit, taps
        self._admissions: WeakKeyDictionary[Work, Admission] = WeakKeyDictionary()
        self._last: tuple[str, str | None, float] = ("", None, 0.0)

    def install(self) -> None:
        wire, graphs, gathers = self._taps
        graphs.check = self.hook.safe(self.check_tasks)
        if self._settings.guard_max_result_size:
            gathers.check, gathers.refusal = self.hook.safe(self.check_keys), self.refusal
            wire.check = self.hook.safe(self.check_result)

    def _admission(self, work: Work) -> Admission:
        return self._admissions.get(work) or self._admissions.setdefault(work, Admission())

    def refusal(self, work: Work) -> str | None:
        return self._admission(work).refusal

    def check_keys(self, work: Work, keys: Any) -> str | None:
        """Before any byte is fetched, going by Dask's estimates."""
        tasks = self._scheduler.tasks
        work.identify()
        self._admission(work).reserved = sum([max(0, task.nbytes) for key in keys if (task := tasks.get(key))])
        return self.check_result(work, 0)

    def check_result(self, work: Work, announced: int) -> str | None:
        """Also as each worker announces its reply, which is exact where an estimate was not."""
        admission, setting = self._admission(work), self._settings.guard_max_result_size
        wanted = max(admission.reserved, announced)
        if admission.flagged_at is not None or (setting == "auto" and wanted <= _ALWAYS_FITS):
            return admission.refusal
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

    def _room(self, work: Work) -> int:
        rss, own = self._ledger.rss(), self._admission(work)
        own.rss_before = own.rss_before or rss
        # RSS holds an unknown part of each transfer under way, so count from before they began as well.
        promised, before = 0, rss
        for other in self._ledger.open:
            known = self._admissions.get(other) or Admission()
            if (began_at := known.rss_before or other.rss_before) and not known.refusal:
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

    def _intervene(self, work: Work, cause: str, wanted: int, allowed: int, text: str) -> str | None:
        refuse, now = self._settings.guard_action == "refuse", monotonic()
        admission = self._admission(work)
        admission.flagged_at = work.graphs
        if self._last[:2] != (cause, work.client) or now - self._last[2] > _REPEAT_SECONDS:
            self._last = cause, work.client, now
            record = Refusal(
                *(self._episodes.new_id(), time.time(), 0.0, False),
                cause=cause,
                wanted=wanted,
                allowed=allowed,
                refused=refuse,
                client=brief(work.client),
                subject=brief(work.subject, 80),
                site=self._ledger.site_of(work),
            )
            self._episodes.put(record)
        if refuse:
            admission.refusal = f"Refused by dask-vitals, to keep the scheduler alive. {text}"
            return admission.refusal
        if work.client:
            event = {"op": "event", "topic": "warn", "event": (time.time(), f"dask-vitals: {text}")}
            self._scheduler.client_send(work.client, event)
        return None
