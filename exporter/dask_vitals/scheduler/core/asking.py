"""Questions to workers and nannies. They may never answer, so nothing waits for them."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable
from typing import Any

from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.hooks import Hook

ANSWER_SECONDS = 4.0
_MOST_AT_ONCE = 8


async def ask_once(scheduler: Any, address: str, op: str, **arguments: Any) -> Any:
    """The answer, or None if none comes in time."""
    # Not through the scheduler's pool, whose connections are limited and are Dask's to use.
    comm = None

    async def exchange() -> Any:
        nonlocal comm
        comm = await internals.connect(address, timeout=ANSWER_SECONDS, **scheduler.connection_args)
        await comm.write({"op": op, "reply": True, **arguments})
        answer = await comm.read()
        return None if isinstance(answer, dict) and answer.get("status") == "uncaught-error" else answer

    try:
        return await asyncio.wait_for(exchange(), ANSWER_SECONDS)
    except Exception:
        return None
    finally:
        if comm is not None:
            comm.abort()  # Closing would wait for the other side.


class Questions:
    def __init__(self, scheduler: Any, hook: Hook) -> None:
        self._scheduler, self._hook = scheduler, hook
        self._open: dict[str, asyncio.Task[None]] = {}
        hook.on_removal(self._give_up)

    def ask(self, address: str, op: str, on_answer: Callable[[Any], object], **arguments: Any) -> bool:
        """Return whether it was asked. ``on_answer`` gets None if no answer comes in time."""
        if address in self._open or len(self._open) >= _MOST_AT_ONCE:
            return False
        asking = self._ask(address, op, self._hook.safe(on_answer), arguments)
        # In a context of its own, so that it is not taken for part of the work that is under way.
        self._open[address] = contextvars.Context().run(asyncio.ensure_future, asking)
        return True

    async def _ask(self, address: str, op: str, on_answer: Callable[[Any], object], arguments: dict[str, Any]) -> None:
        try:
            answer = await ask_once(self._scheduler, address, op, **arguments)
        finally:
            del self._open[address]
        on_answer(answer)

    def _give_up(self) -> None:
        for task in list(self._open.values()):
            task.get_loop().call_soon_threadsafe(task.cancel)
