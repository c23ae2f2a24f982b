"""Measures how long the event loop waits for something to do, and notices requests for web pages."""

from __future__ import annotations

import asyncio
from time import monotonic
from typing import Any

from dask_vitals.model import Status
from dask_vitals.scheduler.core.bus import Bus, PageRequested
from dask_vitals.scheduler.core.signal import Signal


class Waiting(Signal):
    """CPU time would mislead: on a busy machine, a loop that never rests may get a third of a core."""

    name, provides = "waiting", "how busy the event loop is"

    def __init__(self, scheduler: Any, bus: Bus) -> None:
        super().__init__()
        self.is_measured = False
        self._scheduler, self._bus = scheduler, bus
        self._started, self._waited, self._waiting_since = monotonic(), 0.0, 0.0

    def install(self) -> None:
        application = self._scheduler.http_application
        find_handler, requested = application.find_handler, self.hook.safe(self._requested)

        def counting(request: Any, **kwargs: Any) -> Any:
            requested(request)
            return find_handler(request, **kwargs)

        self.hook.set(application, "find_handler", counting)
        if selector := getattr(asyncio.get_running_loop(), "_selector", None):  # uvloop has none.
            self._time(selector)

    def _time(self, selector: Any) -> None:
        original = selector.select

        def select(timeout: float | None = None) -> Any:
            if timeout == 0:  # Other work is ready.
                return original(0)
            self._waiting_since = started = monotonic()
            try:
                return original(timeout)
            finally:
                self._waited += monotonic() - started
                self._waiting_since = 0.0

        self.hook.set(selector, "select", select)
        self.is_measured = True

    def _requested(self, request: Any) -> None:
        self._bus.emit(PageRequested(request.path))

    def busy_seconds(self) -> float:
        return (self._waiting_since or monotonic()) - self._started - self._waited

    def report(self, status: Status) -> None:
        if self.is_measured:
            status.values["event_loop_busy_seconds_total"] = max(0.0, self.busy_seconds())
