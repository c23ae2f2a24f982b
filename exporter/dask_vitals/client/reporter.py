"""A watched client: it tells the scheduler where it calls from and when it builds a graph, and hears back.

``dask.compute`` is imported under too many names to patch, so a thread looks at the stacks instead.
"""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import sys
import threading
import weakref
from collections import deque
from dataclasses import dataclass
from time import monotonic, process_time
from typing import Any

import psutil
from distributed import default_client

from dask_vitals.client import calls, errors, names, sources
from dask_vitals.client.news import News
from dask_vitals.client.origins import ORIGINS
from dask_vitals.client.wrappers import Wrappers
from dask_vitals.common import settings
from dask_vitals.model import CLIENT_TOPIC, NEWS_TOPIC
from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.scheduler.core.stacks import ThreadProgress, describe, stacks

_LOOK_SECONDS = 0.2
_IDLE_SHARE, _IDLE_TURNS_A_LOOK = 0.05, 3
_GREETING_SECONDS = 60.0
_ANSWER_LASTS_SECONDS = 240.0
_FLUSH_SECONDS = 3.0  # Only a scheduler that is very busy takes that long.
_QUIET_SECONDS = 0.5  # Shorter calls are not reported.
_reporters: weakref.WeakKeyDictionary[Any, Reporter] = weakref.WeakKeyDictionary()


@dataclass
class Call:
    thread: int
    site: str
    started: float
    rss_before: int
    submissions: int
    reported: float | None = None
    serialising: float = 0.0
    progress: ThreadProgress | None = None


class Reporter:
    def __init__(self, client: Any) -> None:
        self._news = News(client.id) if settings.load()[0].warn else None
        self._greeted = 0.0
        self._client = weakref.ref(client)
        self._hook = Hook("client", "the lines that this client calls from, and its graph building")
        self._process = psutil.Process()
        self._stop = threading.Event()
        self._call: Call | None = None
        self._idle_turns = 0
        self._cpu_seconds = 0.0
        self._last_sent: threading.Event | None = None  # Not its future, whose context would hold the client.
        self._to_locate: deque[tuple[str, int, str | None]] = deque(maxlen=20)
        self._locating = threading.RLock()
        client._event_handlers[NEWS_TOPIC] = self._hook.safe(self._hear)
        self.wrappers = Wrappers(client, self._hook, self._send, self._flush)
        self._shell = calls.shell()
        if self._shell is not None:
            self._shell.events.register("post_run_cell", self._after_a_cell)
        self.greet()
        threading.Thread(target=self._watch, name="dask-vitals-client", daemon=True).start()

    def greet(self) -> None:
        """Again and again, since a probe may be attached later, or replaced by one that does not know this client."""
        self._greeted = monotonic()
        program = {"launch": names.launch(), "packages": names.packages()}
        self._send(action="hello", attended=errors.is_attended(), **calls.who(), **program)

    def _hear(self, event: tuple[float, dict[str, Any]]) -> None:
        news, self._greeted = event[1], monotonic() + _ANSWER_LASTS_SECONDS
        self.wrappers.allowance = news.get("allowance", self.wrappers.allowance)
        self.wrappers.errors.keeps_text = news.get("error_text", self.wrappers.errors.keeps_text)
        if "locate" in news:
            self._to_locate.append(news["locate"])
        if self._news and "run" in news:
            self._news.hear_run(news["run"])
        if self._news and "episode" in news:
            self._news.hear_episode(news["episode"])

    def _send(self, **event: Any) -> None:
        """As a logged event, which a scheduler without the probe simply stores."""
        client = self._client()
        if client is not None and client.status in ("running", "newly-created", "connecting") and client.scheduler:
            self._last_sent = sent = threading.Event()

            async def send(scheduler: Any, message: dict[str, Any]) -> None:
                with self._hook.guarded(), contextlib.suppress(OSError, RuntimeError):  # Those are a closing client's.
                    await scheduler.log_event(topic=CLIENT_TOPIC, msg=message)
                sent.set()

            sending = send(client.scheduler, {"client": client.id, **event})
            asyncio.run_coroutine_threadsafe(sending, client.loop.asyncio_loop)

    def _flush(self) -> None:
        """A closing client drops what it has not sent. On its own loop it cannot wait."""
        self._locate()
        client = self._client()
        if self._last_sent is not None and client is not None and not client.asynchronous:
            self._last_sent.wait(_FLUSH_SECONDS)

    def _after_a_cell(self, result: Any) -> None:
        if (error := getattr(result, "error_in_exec", None)) is not None:
            self._hook.safe(self.wrappers.errors.uncaught)(error)

    def _at_exit(self) -> None:
        if not hasattr(sys, "ps1") and self._shell is None:  # There it is only the last error that was shown.
            self.wrappers.errors.exiting(getattr(sys, "last_value", None))
        self._flush()

    def _watch(self) -> None:
        last_words = self._hook.safe(self._news.close if self._news else lambda: None)
        at_exit = self._hook.safe(self._at_exit)
        atexit.register(last_words)
        atexit.register(at_exit)
        self._watch_until_closed()
        last_words()
        atexit.unregister(last_words)
        atexit.unregister(at_exit)
        self.wrappers.errors.remove()
        ORIGINS.remove_reader(self.wrappers)
        if self._shell is not None:
            self._shell.events.unregister("post_run_cell", self._after_a_cell)

    def _watch_until_closed(self) -> None:
        while not self._stop.wait(_LOOK_SECONDS):
            if getattr(self._client(), "status", "closed") == "closed":
                return
            self._hook.retry(monotonic())
            if self._may_be_building():
                self._hook.safe(self._look)()
            self._hook.safe(self._locate)()
            if self._news is not None:
                self._hook.safe(self._news.show)()
            if monotonic() - self._greeted > _GREETING_SECONDS:
                self._hook.safe(self.greet)()

    def _locate(self) -> None:
        with self._locating:  # A closing thread answers too, and must wait for an answer that is being made.
            while self._to_locate:
                function, line, near = self._to_locate.popleft()
                self._send(action="located", function=function, line=line, site=sources.locate(function, line, near))

    def _may_be_building(self) -> bool:
        """Reading the stacks is what watching costs, so a process that hardly runs is looked at less often."""
        used, self._cpu_seconds = process_time() - self._cpu_seconds, process_time()
        self._idle_turns = 0 if self._call or used > _IDLE_SHARE * _LOOK_SECONDS else self._idle_turns + 1
        return self._idle_turns % _IDLE_TURNS_A_LOOK == 0

    def _building(self) -> dict[int, str]:
        """The threads that are building a graph for this client, with where they were called."""
        try:
            is_default = default_client() is self._client()
        except ValueError:
            is_default = False
        if not (is_default or self.wrappers.computing):
            return {}
        found = {}
        for thread, stack in stacks().items():
            through_a_client = any(
                code.co_name in ("compute", "persist") and code.co_filename.endswith("client.py") for code, _ in stack
            )
            ours = thread in self.wrappers.computing if through_a_client else is_default
            if ours and (site := calls.building_site(stack)):
                found[thread] = site
        return found

    def _look(self) -> None:
        building, call, now, submissions = self._building(), self._call, monotonic(), self.wrappers.submissions
        # A submission in between means a new call, even from the same line.
        if call and (building.get(call.thread) != call.site or call.submissions != submissions):
            call.serialising = self.wrappers.serialised if call.submissions != submissions else 0.0
            # One that held the GIL throughout could not be reported meanwhile.
            if call.reported is not None or call.serialising >= _QUIET_SECONDS:
                self._report(call, "built", now - _LOOK_SECONDS / 2)
            self._call = call = None
            self.wrappers.building = {}
        if call is None and building:
            thread, site = next(iter(building.items()))
            self._call = Call(thread, site, now - _LOOK_SECONDS / 2, self._process.memory_info().rss, submissions)
            self.wrappers.building = {thread: (submissions, self._call.started)}
        elif call and now - (call.reported or call.started) >= _QUIET_SECONDS:
            self._report(call, "building", now)

    def _report(self, call: Call, action: str, now: float) -> None:
        if submitting := self.wrappers.submitting.get(call.thread):
            call.serialising = now - submitting[1]
        call.reported, rss = now, self._process.memory_info().rss
        progress = {}
        if action == "building":
            call.progress = thread = call.progress or ThreadProgress(call.thread)
            thread.look(rss)
            progress = {"mark": thread.mark, "cpu": thread.cpu, "stack": describe(thread.stack)}
        self._send(
            action=action,
            site=call.site,
            seconds=now - call.started,
            serialising=call.serialising,
            rss=rss,
            growth=max(0, rss - call.rss_before),
            **progress,
        )

    def remove(self) -> None:
        self._stop.set()
        self.wrappers.remove()


def install(client: Any, allowance: dict[str, Any] | None = None) -> None:
    if client in _reporters:
        _reporters[client].greet()
    else:
        _reporters[client] = Reporter(client)
    if allowance:
        _reporters[client].wrappers.allowance = allowance


def remove(client: Any) -> None:
    if reporter := _reporters.pop(client, None):
        reporter.remove()
