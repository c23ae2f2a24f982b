"""Lets a coroutine wait for a disk that may hang."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


async def off_the_loop(function: Callable[[], Result]) -> Result:
    """Unlike ``asyncio.to_thread``, on a thread that the process's exit does not wait for."""
    answer: Future[Result] = Future()
    answer.set_running_or_notify_cancel()

    def run() -> None:
        try:
            answer.set_result(function())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=run, name="dask-vitals-disk", daemon=True).start()
    return await asyncio.wrap_future(answer)
