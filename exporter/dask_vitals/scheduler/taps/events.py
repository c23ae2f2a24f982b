"""Listens to the scheduler's event log. A plugin would also be called for every task transition."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.bus import Bus
from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.scheduler.core.signal import Signal

Listener = Callable[[str, dict[str, Any]], object]
_OF_EACH_CALL = ("update-graph", "update_graph", "gather")


@dataclass(slots=True)
class Logged:
    topic: str
    event: dict[str, Any]


def _is_routine(event: dict[str, Any]) -> bool:
    """Users can log any object, and comparing one would run its code."""
    action, status = event.get("action"), event.get("status")
    return type(action) is str and action in _OF_EACH_CALL and not (type(status) is str and status == "error")


def listen(scheduler: Any, hook: Hook, listener: Listener) -> None:
    """Call the listener for each dict that is logged, with its first topic. Those of each sound call are left out."""
    broker = internals.broker(scheduler)
    original, heard = broker.publish, hook.safe(listener)

    def publish(topics: Any, msg: Any) -> Any:
        if type(msg) is dict and not _is_routine(msg) and type(topics) in (str, list) and topics:
            heard(topics if type(topics) is str else topics[0], msg)
        return original(topics, msg)

    hook.set(broker, "publish", publish)


class Events(Signal):
    name, provides = "events", "lost workers, rejected graphs and what watched clients say"

    def __init__(self, scheduler: Any, bus: Bus) -> None:
        super().__init__()
        self._scheduler, self._bus = scheduler, bus

    def install(self) -> None:
        listen(self._scheduler, self.hook, lambda topic, event: self._bus.emit(Logged(topic, event)))
