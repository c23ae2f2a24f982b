"""Listens to the scheduler's event log. A plugin would also be called for every task transition."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dask_vitals.probe.core.hooks import Hook

Listener = Callable[[str, dict[str, Any]], object]


def listen(scheduler: Any, hook: Hook, listener: Listener) -> None:
    """Call the listener for each dict that is logged under a single topic."""
    broker = scheduler._broker
    original, heard = broker.publish, hook.safe(listener)

    def publish(topics: Any, msg: Any) -> Any:
        if type(topics) is str and type(msg) is dict:
            heard(topics, msg)
        return original(topics, msg)

    hook.set(broker, "publish", publish)
