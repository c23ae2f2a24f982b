"""Tells the scheduler where a client calls from, and when it is busy building a graph.

``dask.compute`` is imported under too many names to patch, so a thread looks at the stacks instead.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from dataclasses import dataclass
from time import monotonic
from typing import Any

import psutil
from distributed import default_client

from dask_vitals.client import calls
from dask_vitals.model import CLIENT_TOPIC, SITE_FIELD, Source
from dask_vitals.probe.core.hooks import Hook
from dask_vitals.probe.core.stacks import stacks

_LOOK_SECONDS = 0.2
_QUIET_SECONDS = 0.5  # Shorter calls are not reported.
_WRAPPED = ("_graph_to_futures", "sync", "compute", "persist")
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


class Reporter:
    def __init__(self, client: Any) -> None:
        self._client = weakref.ref(client)
        self._hook = Hook("client", "the lines that this client calls from, and its graph building")
        self._process = psutil.Process()
        self._stop = threading.Event()
        self._call: Call | None = None
        self._submissions = 0
        self._threads_in_own_calls: set[int] = set()
        self._sites: dict[str, str | None] = {}
        for name in _WRAPPED:
            setattr(client, name, self._wrap(name, getattr(type(client), name)))
        threading.Thread(target=self._watch, name="dask-vitals-client", daemon=True).start()

    def _wrap(self, name: str, method: Any) -> Any:
        """The wrapper refers to the client weakly, so that dropping a client still closes it."""
        before = self._hook.safe(self._before)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            before(name, args, kwargs)
            try:
                return method(self._client(), *args, **kwargs)
            finally:
                if name == "_graph_to_futures":
                    self._submissions += 1
                elif name in ("compute", "persist"):
                    self._threads_in_own_calls.discard(threading.get_ident())

        # Bound to nothing real, so that help() shows the method's signature without self.
        return functools.update_wrapper(wrapper, method.__get__(object()))

    def _before(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if name == "_graph_to_futures":
            kwargs["span_metadata"] = {**kwargs["span_metadata"], SITE_FIELD: calls.own_site()}
        elif name in ("compute", "persist"):
            self._threads_in_own_calls.add(threading.get_ident())
        elif source := _TRANSFERS.get(getattr(args[0] if args else None, "__name__", "")):
            site = calls.own_site()
            if site != self._sites.get(source):
                self._sites[source] = site
                self._send(action=source.value, site=site)

    def _send(self, **event: Any) -> None:
        """As a logged event, which a scheduler without the probe simply stores."""
        client = self._client()
        if client is not None and client.status == "running":

            async def send(scheduler: Any, message: dict[str, Any]) -> None:
                with self._hook.guarded(), contextlib.suppress(OSError, RuntimeError):  # Those are a closing client's.
                    await scheduler.log_event(topic=CLIENT_TOPIC, msg=message)

            client.loop.add_callback(send, client.scheduler, {"client": client.id, **event})

    def _watch(self) -> None:
        while not self._stop.wait(_LOOK_SECONDS):
            if getattr(self._client(), "status", "closed") == "closed":
                return
            self._hook.retry(monotonic())
            self._hook.safe(self._look)()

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
            if call.reported is not None:
                self._report(call, "built", now - _LOOK_SECONDS / 2)
            self._call = call = None
        if call is None and building:
            thread, site = next(iter(building.items()))
            self._call = Call(thread, site, now - _LOOK_SECONDS / 2, self._process.memory_info().rss, self._submissions)
        elif call and now - (call.reported or call.started) >= _QUIET_SECONDS:
            self._report(call, "building", now)

    def _report(self, call: Call, action: str, now: float) -> None:
        call.reported, rss = now, self._process.memory_info().rss
        self._send(
            action=action,
            site=call.site,
            seconds=now - call.started,
            rss=rss,
            growth=max(0, rss - call.rss_before),
        )

    def remove(self) -> None:
        self._stop.set()
        for name in _WRAPPED:
            vars(self._client()).pop(name, None)


def install(client: Any) -> None:
    if client not in _reporters:
        _reporters[client] = Reporter(client)


def remove(client: Any) -> None:
    if reporter := _reporters.pop(client, None):
        reporter.remove()
