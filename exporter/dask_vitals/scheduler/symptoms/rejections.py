"""Notices graphs that the scheduler cannot take in."""

from __future__ import annotations

import sys
import time
from dataclasses import replace
from typing import Any

from dask_vitals.model import Rejection
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.ledger import brief, current_work
from dask_vitals.scheduler.core.signal import Signal

_QUIET_SECONDS = 10.0
_MOST_OPEN = 8


class Rejections(Signal):
    name, provides = "rejections", "graphs that the scheduler cannot load"

    def __init__(self, episodes: Episodes) -> None:
        super().__init__()
        self._episodes = episodes
        self._open: dict[tuple[str | None, ...], tuple[Rejection, float]] = {}

    def on_event(self, topic: str, event: dict[str, Any]) -> None:
        if event.get("status") != "error" or event.get("action") != "update-graph":
            return
        # The event has no detail, but Dask logs it while it handles the exception.
        error, work = sys.exc_info()[1], current_work.get()
        if error is None or work is None or error.args == (work.refusal,):
            return
        error = error.__cause__ or error
        module = brief(error.name, 80) if isinstance(error, ImportError) else None
        sort, now = (work.client, type(error).__name__, module), time.time()
        if sort in self._open:
            record = self._open[sort][0]
            record = replace(record, graphs=record.graphs + 1, duration=round(max(0.0, now - record.started), 3))
        elif len(self._open) < _MOST_OPEN:
            name, client = type(error).__name__[:80], brief(work.client)
            record = Rejection(self._episodes.new_id(), now, 0.0, True, 1, work.step, name, module, client, work.site)
        else:
            return
        self._open[sort] = record, time.monotonic()
        self._episodes.put(record)

    def on_beat(self, now: float) -> None:
        for sort, (record, last) in list(self._open.items()):
            if now - last > _QUIET_SECONDS:
                del self._open[sort]
                self._episodes.put(replace(record, ongoing=False))
