"""Shadows the methods of one client through which its graphs and transfers pass."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from threading import get_ident
from time import monotonic
from typing import Any

from dask_vitals.client import calls, limits
from dask_vitals.client.errors import Errors
from dask_vitals.client.news import warn
from dask_vitals.client.origins import ORIGINS
from dask_vitals.client.streaks import Streak
from dask_vitals.client.transfers import TransferLines
from dask_vitals.common.recording import codec
from dask_vitals.model import BUILD_FIELD, BUILT_FIELD, Raiser, Source
from dask_vitals.scheduler.core.hooks import Hook

Method = Callable[..., Any]
# What Client.sync is given by gather(), Future.result() and scatter().
_TRANSFERS = {"_gather": Source.RESULT_GATHER, "_result": Source.RESULT_GATHER, "_scatter": Source.SCATTER}
_WAITS = ("_gather", "_result", "_wait")


def _hide_wrapper(error: BaseException) -> None:
    """A bare raise then adds no frame, so the user's traceback is that of a plain client."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


class Wrappers:
    """They refer to the client weakly, so that dropping a client still closes it.

    Two of them run in every ``submit()``, so each does its work in place and not through ``Hook.safe``.
    """

    def __init__(self, client: Any, hook: Hook, send: Callable[..., None], flush: Callable[[], object]) -> None:
        self.allowance: dict[str, Any] | None = None
        self.submitting: dict[int, tuple[Any, float]] = {}  # Each thread's expression, and since when.
        self.submissions = 0
        self.serialised = 0.0  # How long the last submission took.
        self.computing: set[int] = set()  # The threads that are in the client's own compute or persist.
        self.building: dict[int, tuple[int, float]] = {}  # From the reporter: the submissions before, and the start.
        self._entries: dict[int, float] = {}  # When each thread entered compute, persist or map.
        self._client, self._hook, self._send = weakref.ref(client), hook, send
        self._lines, self.errors = TransferLines(send, client.loop), Errors(client, hook, send)
        self._flush, self._streak = flush, Streak()
        ORIGINS.add_reader(self)
        self._makers: dict[str, Callable[[Method], Method]] = {
            "_graph_to_futures": self._submit,
            "_send_to_scheduler": self._send_message,
            "sync": self._sync,
            "close": self._close,
            **dict.fromkeys(("compute", "persist", "map"), self._enter),
        }
        for name, make in self._makers.items():
            method = getattr(type(client), name)
            # Bound to nothing real, so that help() shows the method's signature without self.
            setattr(client, name, functools.update_wrapper(make(method), method.__get__(object())))

    def remove(self) -> None:
        self.errors.remove()
        ORIGINS.remove_reader(self)
        for name in self._makers:
            vars(self._client()).pop(name, None)

    def _submit(self, method: Method) -> Method:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            streak = self._streak
            if streak.unfollowed and streak.is_at(sys._getframe(1).f_back):
                streak.unfollowed = max(0, streak.unfollowed - 1)
                kwargs["span_metadata"] = kwargs["span_metadata"] | streak.fields  # A streak begins once this worked.
                try:
                    return method(self._client(), *args, **kwargs)
                except BaseException as error:
                    _hide_wrapper(error)
                    self._hook.safe(self.errors.report)(error, Raiser.CLIENT_SEND)
                    raise
            thread, started = get_ident(), monotonic()
            self.submitting[thread] = args[0] if args else kwargs.get("expr"), started
            if self._hook.active:
                try:
                    fields = calls.fields_for(sys._getframe(1))
                    kwargs["span_metadata"] = kwargs["span_metadata"] | fields
                    if not self.allowance:  # The guard must see each call.
                        self._streak = streak.after(sys._getframe(1), fields, started, self.serialised)
                    if ORIGINS.has_news_for(self):
                        kwargs["span_metadata"][BUILT_FIELD] = ORIGINS.take(self)
                except Exception as error:
                    self._hook.fail(error)
            try:
                if self.allowance:
                    return limits.submit_or_forget(method, self._client(), *args, **kwargs)
                return method(self._client(), *args, **kwargs)
            except BaseException as error:
                _hide_wrapper(error)
                self._hook.safe(self.errors.report)(error, Raiser.CLIENT_SEND, seconds=monotonic() - started)
                raise
            finally:
                self.submitting.pop(thread, None)
                self.serialised = monotonic() - started
                self.submissions += 1

        return wrapper

    def _send_message(self, method: Method) -> Method:
        def wrapper(msg: dict[str, Any]) -> Any:
            if (client := self._client()) is None:
                return None  # It is being collected, and closing says goodbye through this.
            refusal = None
            if self.submitting and self._hook.active:
                try:
                    refusal = self._stamp(msg) if msg.get("op") == "update-graph" else None
                except Exception as error:
                    self._hook.fail(error)
            if refusal:
                raise MemoryError(refusal)
            try:
                return method(client, msg)
            except BaseException as error:
                _hide_wrapper(error)
                raise

        return wrapper

    def _stamp(self, message: dict[str, Any]) -> str | None:
        """With the time since the earliest known start of this call. Return the text of a refusal, if any."""
        thread, now = get_ident(), monotonic()
        expression, started = self.submitting.get(thread) or (None, now)
        if self._entries:
            started = min(started, self._entries.pop(thread, now))
        if (seen := self.building.get(thread)) and seen[0] == self.submissions:
            started = min(started, seen[1])
        metadata = message["span_metadata"]
        getattr(metadata, "data", metadata)[BUILD_FIELD] = now - started  # Newer versions wrap it, to be pickled.
        if self.allowance is None or (refusal := limits.check(message, expression, self.allowance)) is None:
            return None
        self._send(action="refused", refusal=codec.encode(refusal))
        if refusal.refused:
            return f"Refused by dask-vitals, to keep the scheduler alive. {limits.explain(refusal)}"
        warn(f"dask-vitals: {limits.explain(refusal)}", refusal.site)
        return None

    def _sync(self, method: Method) -> Method:
        note = self._hook.safe(lambda source: self._lines.note(source, calls.own_origin()))

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if (client := self._client()) is None:
                return None
            name = getattr(args[0] if args else None, "__name__", "")
            if source := _TRANSFERS.get(name):
                note(source)
            elif name == "_cancel":
                self._hook.safe(self.errors.cancelling)()
            try:
                return method(client, *args, **kwargs)
            except BaseException as error:
                _hide_wrapper(error)
                if name in _WAITS:
                    waited_for = args[0].__self__ if name == "_result" else args[1:2]
                    self._hook.safe(self.errors.while_waiting)(error, waited_for)
                raise

        return wrapper

    def _close(self, method: Method) -> Method:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if (client := self._client()) is None:
                return None
            if (error := sys.exc_info()[1]) is not None:
                self._hook.safe(self.errors.exiting)(error)
            self._hook.safe(self._flush)()
            return method(client, *args, **kwargs)

        return wrapper

    def _enter(self, method: Method) -> Method:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if (client := self._client()) is None:
                return None
            self._entries[thread := get_ident()] = monotonic()
            if method.__name__ != "map":
                self.computing.add(thread)
            submissions = self.submissions
            try:
                return method(client, *args, **kwargs)
            except BaseException as error:
                _hide_wrapper(error)
                if self.submissions == submissions:
                    self._hook.safe(self.errors.report)(error, Raiser.CLIENT_BUILD)
                raise
            finally:
                self.computing.discard(thread)
                self._entries.pop(thread, None)

        return wrapper
