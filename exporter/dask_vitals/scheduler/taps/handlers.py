"""Times the handlers that keep a busy event loop busy."""

from __future__ import annotations

import functools
import inspect
from time import monotonic
from typing import Any

from dask_vitals.model import RUN_ON_SCHEDULER, Source, Stage, Status
from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.scheduler.core.ledger import Ledger
from dask_vitals.scheduler.core.signal import Signal

STREAM_OPS = ("task-finished", "task-erred", "add-keys", "client-releases-keys", "cancel-keys", "log-event")
REQUEST_OPS = ("heartbeat_worker", "identity", "who_has")
# What clients ask in order to look, and may ask in a loop.
POLLED_OPS = (
    *("identity", "who_has", "has_what", "nbytes", "processing", "ncores", "ncores_running", "get_task_status"),
    *("get_task_stream", "get_metadata", "get_logs", "events", "profile", "call_stack", "story", "get_story"),
    *("publish_list", "publish_get", "variable_get", "queue_qsize", "event_is_set", "semaphore_value", "broadcast"),
)


class Timer:
    calls = 0
    seconds = 0.0
    client: str | None = None  # Of the call that began last.


class Handlers(Signal):
    name, provides = "handlers", "loop time by handler, and finished tasks"

    def __init__(self, scheduler: Any, ledger: Ledger) -> None:
        super().__init__()
        self.timers = {op: Timer() for op in (*STREAM_OPS, *REQUEST_OPS, RUN_ON_SCHEDULER)}
        self.polls = {op: self.timers.get(op) or Timer() for op in (*POLLED_OPS, RUN_ON_SCHEDULER)}
        self._scheduler = scheduler
        self._ledger = ledger

    def install(self) -> None:
        hook, scheduler = self.hook, self._scheduler
        for table, ops in ((scheduler.stream_handlers, STREAM_OPS), (scheduler.handlers, REQUEST_OPS)):
            for op in ops:
                # A coroutine's time includes its waits, so it says nothing about the loop.
                if not inspect.iscoroutinefunction(table[op]):
                    hook.put(table, op, _timed(table[op], self.timers[op]))
        for op in scheduler.handlers.keys() & self.polls.keys() - self.timers.keys():
            hook.put(scheduler.handlers, op, _timed(scheduler.handlers[op], self.polls[op]))
        self._wrap_run_function(hook)

    def _wrap_run_function(self, hook: Hook) -> None:
        original = self._scheduler.handlers["run_function"]
        ledger, timer = self._ledger, self.timers[RUN_ON_SCHEDULER]

        @hook.safe
        def entered() -> Any:
            work = ledger.begin(Source.HANDLER)
            work.subject = RUN_ON_SCHEDULER
            ledger.mark(work)  # The call may hold the GIL, and then nothing more gets written.
            return work

        @functools.wraps(original)
        async def run_function(*args: Any, **kwargs: Any) -> Any:
            # Only the stretch before the first await is known to hold the loop.
            work, started = entered(), monotonic()

            def yielded() -> None:
                if work is not None and work.ended is None:
                    timer.calls += 1
                    timer.seconds += monotonic() - started
                    hook.always(ledger.end)(work)

            self._scheduler.loop.add_callback(yielded)
            try:
                result = original(*args, **kwargs)
                del args, kwargs
                return await result if inspect.isawaitable(result) else result
            finally:
                yielded()

        hook.put(self._scheduler.handlers, "run_function", run_function)

    def report(self, status: Status) -> None:
        status.values["tasks_finished_total"] = self.timers["task-finished"].calls
        status.values["tasks_erred_total"] = self.timers["task-erred"].calls
        seconds = {op: timer.seconds for op, timer in self.timers.items()}
        steps = self._ledger.step_seconds
        seconds["update-graph"] = steps[Stage.DESERIALIZE] + steps[Stage.TASK_STATES]
        status.tables.setdefault("handler_seconds_total", {}).update(seconds)


def _timed(original: Any, timer: Timer) -> Any:
    @functools.wraps(original)
    def timed(*args: Any, **kwargs: Any) -> Any:
        timer.client = kwargs.get("client")
        started = monotonic()
        try:
            return original(*args, **kwargs)
        finally:
            timer.calls += 1
            timer.seconds += monotonic() - started

    return timed
