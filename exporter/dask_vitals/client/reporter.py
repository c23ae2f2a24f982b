"""A watched client: it tells the scheduler where it calls from and when it builds a graph, and hears back.

``dask.compute`` is imported under too many names to patch, so a thread looks at the stacks instead.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import threading
import weakref
from collections import deque
from dataclasses import dataclass
from time import monotonic, process_time
from typing import Any

import psutil
from distributed import default_client

from dask_vitals import settings
from dask_vitals.client import calls, limits, sources
from dask_vitals.client.news import News, warn
from dask_vitals.model import BUILD_FIELD, CLIENT_TOPIC, NEWS_TOPIC, ORIGIN_FIELD, SITE_FIELD, Source
from dask_vitals.probe.core.hooks import Hook
from dask_vitals.probe.core.stacks import stacks
from dask_vitals.recording import codec

_LOOK_SECONDS = 0.2
_IDLE_SHARE, _IDLE_TURNS_A_LOOK = 0.05, 3
_GREETING_SECONDS = 60.0
_ANSWER_LASTS_SECONDS = 240.0
_QUIET_SECONDS = 0.5  # Shorter calls are not reported.
_WRAPPED = ("_graph_to_futures", "_send_to_scheduler", "sync", "compute", "persist", "map")
# What Client.sync is given by gather(), Future.result() and scatter().
_TRANSFERS = {"_gather": Source.RESULT_GATHER, "_result": Source.RESULT_GATHER, "_scatter": Source.SCATTER}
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


class Reporter:
    def __init__(self, client: Any) -> None:
        self.allowance: dict[str, Any] | None = None
        self._news = News(client.id) if settings.load()[0].warn else None
        self._greeted = 0.0
        self._expressions: dict[int, tuple[Any, float]] = {}  # What each thread is submitting, and since when.
        self._entries: dict[int, float] = {}  # When each thread entered the client's compute, persist or map.
        self._serialised = 0.0  # How long the last submission took.
        self._client = weakref.ref(client)
        self._hook = Hook("client", "the lines that this client calls from, and its graph building")
        self._process = psutil.Process()
        self._stop = threading.Event()
        self._call: Call | None = None
        self._submissions = self._idle_turns = 0
        self._cpu_seconds = 0.0
        self._threads_in_own_calls: set[int] = set()
        self._to_locate: deque[tuple[str, int, str | None]] = deque(maxlen=20)
        self._sites: dict[str, calls.Origin] = {}
        client._event_handlers[NEWS_TOPIC] = self._hook.safe(self._hear)
        for name in _WRAPPED:
            setattr(client, name, self._wrap(name, getattr(type(client), name)))
        self.greet()
        threading.Thread(target=self._watch, name="dask-vitals-client", daemon=True).start()

    def _wrap(self, name: str, method: Any) -> Any:
        """The wrapper refers to the client weakly, so that dropping a client still closes it."""
        before = self._hook.safe(self._before)
        submits, enters = name == "_graph_to_futures", name in ("compute", "persist", "map")

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if (client := self._client()) is None:
                return None  # It is being collected, and closing says goodbye through one of these.
            if refusal := before(name, args, kwargs):
                raise MemoryError(refusal)
            try:
                if submits and self.allowance:
                    return limits.submit_or_forget(method, client, *args, **kwargs)
                return method(client, *args, **kwargs)
            except BaseException as error:
                # A bare raise adds no frame, so the user's traceback is that of a plain client.
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
            finally:
                if submits:
                    _, since = self._expressions.pop(threading.get_ident(), (None, monotonic()))
                    self._serialised = monotonic() - since
                    self._submissions += 1
                elif enters:
                    self._threads_in_own_calls.discard(threading.get_ident())
                    self._entries.pop(threading.get_ident(), None)

        # Bound to nothing real, so that help() shows the method's signature without self.
        return functools.update_wrapper(wrapper, method.__get__(object()))

    def _before(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        """Return the text of a refusal, if there is one."""
        if name == "_send_to_scheduler":
            if args[0].get("op") != "update-graph":
                return None
            self._stamp(args[0])
            return self._check(args[0]) if self.allowance else None
        if name == "_graph_to_futures":
            self._expressions[threading.get_ident()] = args[0] if args else kwargs.get("expr"), monotonic()
            origin = calls.own_origin()
            said = {SITE_FIELD: origin.site, ORIGIN_FIELD: _plain(origin)}
            kwargs["span_metadata"] = {**kwargs["span_metadata"], **said}
        elif name in ("compute", "persist", "map"):
            self._entries[threading.get_ident()] = monotonic()
            if name != "map":
                self._threads_in_own_calls.add(threading.get_ident())
        elif source := _TRANSFERS.get(getattr(args[0] if args else None, "__name__", "")):
            origin = calls.own_origin()
            if origin != self._sites.get(source):
                self._sites[source] = origin
                self._send(action=source.value, site=origin.site, origin=_plain(origin))
        return None

    def _stamp(self, message: dict[str, Any]) -> None:
        """With the time since the earliest known start of this call."""
        thread, call, now = threading.get_ident(), self._call, monotonic()
        started = min(self._expressions.get(thread, (None, now))[1], self._entries.pop(thread, now))
        if call is not None and call.thread == thread and call.submissions == self._submissions:
            started = min(started, call.started)
        metadata = message["span_metadata"]
        getattr(metadata, "data", metadata)[BUILD_FIELD] = now - started  # Newer versions wrap it, to be pickled.

    def _check(self, message: dict[str, Any]) -> str | None:
        expression, _ = self._expressions.get(threading.get_ident(), (None, 0.0))
        if self.allowance is None or (refusal := limits.check(message, expression, self.allowance)) is None:
            return None
        self._send(action="refused", refusal=codec.encode(refusal))
        if refusal.refused:
            return f"Refused by dask-vitals, to keep the scheduler alive. {limits.explain(refusal)}"
        warn(f"dask-vitals: {limits.explain(refusal)}", refusal.site)
        return None

    def greet(self) -> None:
        """Again and again, since a probe may be attached later, or replaced by one that does not know this client."""
        self._greeted = monotonic()
        self._send(action="hello", **calls.who())

    def _hear(self, event: tuple[float, dict[str, Any]]) -> None:
        news, self._greeted = event[1], monotonic() + _ANSWER_LASTS_SECONDS
        self.allowance = news.get("allowance", self.allowance)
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

            async def send(scheduler: Any, message: dict[str, Any]) -> None:
                with self._hook.guarded(), contextlib.suppress(OSError, RuntimeError):  # Those are a closing client's.
                    await scheduler.log_event(topic=CLIENT_TOPIC, msg=message)

            client.loop.add_callback(send, client.scheduler, {"client": client.id, **event})

    def _watch(self) -> None:
        last_words = self._hook.safe(self._news.close if self._news else lambda: None)
        atexit.register(last_words)
        self._watch_until_closed()
        last_words()
        atexit.unregister(last_words)

    def _watch_until_closed(self) -> None:
        while not self._stop.wait(_LOOK_SECONDS):
            if getattr(self._client(), "status", "closed") == "closed":
                return
            self._hook.retry(monotonic())
            if self._may_be_building():
                self._hook.safe(self._look)()
            while self._to_locate:
                self._hook.safe(self._locate)(*self._to_locate.popleft())
            if self._news is not None:
                self._hook.safe(self._news.show)()
            if monotonic() - self._greeted > _GREETING_SECONDS:
                self._hook.safe(self.greet)()

    def _locate(self, function: str, line: int, near: str | None) -> None:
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
        found = {}
        for thread, stack in stacks().items() if is_default or self._threads_in_own_calls else ():
            through_a_client = any(
                code.co_name in ("compute", "persist") and code.co_filename.endswith("client.py") for code, _ in stack
            )
            ours = thread in self._threads_in_own_calls if through_a_client else is_default
            if ours and (site := calls.building_site(stack)):
                found[thread] = site
        return found

    def _look(self) -> None:
        building, call, now = self._building(), self._call, monotonic()
        # A submission in between means a new call, even from the same line.
        if call and (building.get(call.thread) != call.site or call.submissions != self._submissions):
            call.serialising = self._serialised if call.submissions != self._submissions else 0.0
            # One that held the GIL throughout could not be reported meanwhile.
            if call.reported is not None or call.serialising >= _QUIET_SECONDS:
                self._report(call, "built", now - _LOOK_SECONDS / 2)
            self._call = call = None
        if call is None and building:
            thread, site = next(iter(building.items()))
            self._call = Call(thread, site, now - _LOOK_SECONDS / 2, self._process.memory_info().rss, self._submissions)
        elif call and now - (call.reported or call.started) >= _QUIET_SECONDS:
            self._report(call, "building", now)

    def _report(self, call: Call, action: str, now: float) -> None:
        if submitting := self._expressions.get(call.thread):
            call.serialising = now - submitting[1]
        call.reported, rss = now, self._process.memory_info().rss
        self._send(
            action=action,
            site=call.site,
            seconds=now - call.started,
            serialising=call.serialising,
            rss=rss,
            growth=max(0, rss - call.rss_before),
        )

    def remove(self) -> None:
        self._stop.set()
        for name in _WRAPPED:
            vars(self._client()).pop(name, None)


def _plain(origin: calls.Origin) -> tuple[str | None, str | None]:
    """The scheduler may lack this package, and so cannot unpickle its types."""
    return None if origin.library is None else str(origin.library), origin.collection


def install(client: Any, allowance: dict[str, Any] | None = None) -> None:
    if client in _reporters:
        _reporters[client].greet()
    else:
        _reporters[client] = Reporter(client)
    _reporters[client].allowance = allowance or _reporters[client].allowance


def remove(client: Any) -> None:
    if reporter := _reporters.pop(client, None):
        reporter.remove()
