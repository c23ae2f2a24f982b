"""Builds the signals and drives them."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast, get_type_hints

from dask_vitals.common.settings import Settings
from dask_vitals.model import Status
from dask_vitals.scheduler.all_signals import SIGNALS
from dask_vitals.scheduler.core.bus import Bus
from dask_vitals.scheduler.core.hooks import Hooks
from dask_vitals.scheduler.core.loop_timer import Beat, LoopTimer
from dask_vitals.scheduler.core.pace import Pace
from dask_vitals.scheduler.core.signal import Signal, Tick
from dask_vitals.scheduler.core.slicing import Walks
from dask_vitals.scheduler.jobs import Jobs
from dask_vitals.scheduler.taps.events import Logged

Part = TypeVar("Part")
_RESTING_SECONDS = 1.5  # Between two looks at an idle scheduler's tables.
_CLOSING_SECONDS = 1.0


class Signals:
    """Each of ``SIGNALS`` is built with what its constructor's annotations ask for.

    A signal is installed and called after those that it asks for.
    """

    def __init__(self, scheduler: Any, *services: object) -> None:
        self._scheduler = scheduler
        self._parts: dict[type, object] = {type(service): service for service in services}
        self._pace, self._walks, self._loop = self.get(Pace), Walks(), asyncio.get_running_loop()
        self._state: object = None
        self._rests_until = 0.0
        self._closing, self._closed = threading.Lock(), threading.Event()
        for kind in SIGNALS:
            if kind.is_wanted(self.get(Settings)):
                self.get(kind)
        self.all = [part for part in self._parts.values() if isinstance(part, Signal)]
        self.loop_timer, self.jobs = self.get(LoopTimer), self.get(Jobs)
        self._beats, self._ticks = self._calls(Signal.on_beat), self._calls(Signal.on_tick)
        self._reports, self._listeners = self._calls(Signal.report), self._calls(Signal.on_event)
        self.get(Bus).listen(Beat, self._on_beat)
        self.get(Bus).listen(Logged, self._on_event)

    def get(self, kind: type[Part]) -> Part:
        if kind not in self._parts:
            wanted = get_type_hints(kind.__init__)
            del wanted["return"]
            given = {name: self._scheduler if name == "scheduler" else self.get(part) for name, part in wanted.items()}
            self._parts[kind] = kind(**given)
        return cast(Part, self._parts[kind])

    def _calls(self, method: Callable[..., Any]) -> list[Callable[..., object]]:
        return [s.hook.safe(getattr(s, method.__name__)) for s in self.all if _overrides(s, method)]

    def install(self, hooks: Hooks) -> None:
        self._hooks = hooks
        for signal in self.all:
            hooks.all.append(signal.hook)
            try:
                signal.install()
            except Exception as error:
                signal.hook.fail(error, for_good=True)
            if _overrides(signal, Signal.walk):
                self._walks.add(signal.hook, signal.walk, signal.period)

    def _on_beat(self, beat: Beat) -> None:
        scheduler, now = self._scheduler, beat.now
        state = scheduler.transition_counter, len(scheduler.workers), len(scheduler.client_comms)
        if state != self._state or self.jobs.jobs:
            self._state = state
            self._pace.rouse()
        if self._pace.resting and now < self._rests_until:
            return
        self._rests_until = now + _RESTING_SECONDS
        for call in self._beats:
            call(now)
        self._walks.start_due(now)

    def _on_event(self, logged: Logged) -> None:
        self._pace.rouse()
        for listener in self._listeners:
            listener(logged.topic, logged.event)

    def on_tick(self, tick: Tick) -> None:
        for call in self._ticks:
            call(tick)

    def on_close(self) -> None:
        """Closing reads the scheduler's tables, so it is left to the loop unless that is gone or frozen."""
        if self._loop.is_running() and threading.get_ident() != self.loop_timer.thread:
            with contextlib.suppress(RuntimeError):  # It has just been closed.
                self._loop.call_soon_threadsafe(self._close)
                self._closed.wait(_CLOSING_SECONDS)
        self._close()

    def _close(self) -> None:
        with self._closing:
            if not self._closed.is_set():
                self.loop_timer.stop()
                self._walks.stop()
                for close in self._calls(Signal.on_close):
                    close()
                self._closed.set()

    def report(self, status: Status) -> None:
        for report in self._reports:
            report(status)
        status.tables["probe_hook_active"] = self._hooks.states()
        status.values["probe_errors_total"] = sum(hook.errors for hook in self._hooks.all)


def _overrides(signal: Signal, method: Callable[..., Any]) -> bool:
    """Most signals use few of the methods, and the others need not be called."""
    return getattr(type(signal), method.__name__) is not method
