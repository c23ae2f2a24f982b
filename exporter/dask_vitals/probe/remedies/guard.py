"""Refuses, or warns about, results and graphs that are too large. Off unless it is configured."""

from __future__ import annotations

import time
from time import monotonic
from typing import Any

from dask_vitals.model import MiB, Refusal
from dask_vitals.probe.core.episodes import Episodes
from dask_vitals.probe.core.ledger import Ledger, Work, brief
from dask_vitals.settings import Settings
from dask_vitals.text import size

_USABLE_SHARE = 0.9
_ALWAYS_FITS = MiB  # So that a scheduler that is short of memory still returns small results.
_REPEAT_SECONDS = 10.0


class Guard:
    """Its checks return the error to raise, or None. Errors are built-in: the client may lack this package."""

    def __init__(self, scheduler: Any, ledger: Ledger, episodes: Episodes, settings: Settings, limit: int) -> None:
        self._scheduler, self._ledger, self._episodes = scheduler, ledger, episodes
        self._settings, self._memory_limit = settings, limit
        self._last: tuple[str, str | None, float] = ("", None, 0.0)

    def check_keys(self, work: Work, keys: Any) -> Exception | None:
        """Before any byte is fetched, going by Dask's estimates."""
        tasks = self._scheduler.tasks
        work.reserved = sum([max(0, task.nbytes) for key in keys if (task := tasks.get(key))])
        return self.check_result(work)

    def check_result(self, work: Work) -> Exception | None:
        """Also as each worker announces its reply, which is exact where an estimate was not."""
        wanted = max(work.reserved, work.nbytes)
        setting = self._settings.guard_max_result_size
        if work.flagged or (setting == "auto" and wanted <= _ALWAYS_FITS):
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
            "result_gather",
            wanted,
            allowed,
            f"This result is {size(wanted)}, more than {limit} (vitals.guard.max-result-size). Reduce it before "
            "compute(), write it to storage with to_parquet() or to_zarr(), or fetch it straight from the workers "
            "with client.gather(futures, direct=True).",
        )

    def _room(self, work: Work) -> int:
        rss = self._ledger.rss()
        work.rss_before = work.rss_before or rss
        transfers = [other for other in self._ledger.open if other.rss_before and not other.refusal]
        # RSS holds an unknown part of each transfer under way, so count from before they began as well.
        promised = sum(max(other.reserved, other.nbytes) for other in transfers if other is not work)
        before = min((other.rss_before for other in transfers), default=rss)
        in_use = max(rss - work.nbytes, before + promised)
        copies = 2 if self._ledger.shared_process else 1  # The client's copy is in this process too.
        return max(0, int(self._memory_limit * _USABLE_SHARE - in_use) // copies)

    def check_tasks(self, work: Work, tasks: int) -> Exception | None:
        allowed = self._settings.guard_max_tasks
        if allowed is None or tasks <= allowed or work.flagged:
            return None
        return self._intervene(
            work,
            "graph_tasks",
            tasks,
            allowed,
            f"This graph has {tasks:,} tasks, more than the limit of {allowed:,} (vitals.guard.max-tasks). "
            "Use larger chunks or partitions, or submit the work in parts.",
        )

    def _intervene(self, work: Work, cause: str, wanted: int, allowed: int, text: str) -> Exception | None:
        refuse, now = self._settings.guard_action == "refuse", monotonic()
        work.flagged = True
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
            work.refusal = MemoryError(f"Refused by dask-vitals, to keep the scheduler alive. {text}")
            return work.refusal
        if work.client:
            event = {"op": "event", "topic": "warn", "event": (time.time(), f"dask-vitals: {text}")}
            self._scheduler.client_send(work.client, event)
        return None
