"""Reversible patches, and the rule that a signal that keeps failing switches itself off."""

from __future__ import annotations

import contextlib
import logging
import math
import traceback
from collections import deque
from collections.abc import Callable, Iterator, MutableMapping
from time import monotonic
from typing import Any, ParamSpec, TypeVar

from dask_vitals.scheduler.core import internals

# Under "distributed", so that it appears in the scheduler's own log.
logger = logging.getLogger("distributed.vitals")

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_ABSENT = object()
_STRIKES = 3  # This many errors within a minute switch a hook off.
_STRIKE_SECONDS = 60.0
_FIRST_REST_SECONDS = 60.0
_LONGEST_REST_SECONDS = 3600.0
_MOST_LOGGED = 20


def _sort_of(error: BaseException) -> object:
    return type(error).__name__, *(
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)
    )


class Hook:
    """One signal's hold on the scheduler. Once inactive, its wrappers only pass calls on."""

    def __init__(self, name: str, provides: str) -> None:
        self.name = name
        self.provides = provides
        self.active = True
        self.errors = 0
        self._undo: list[Callable[[], object]] = []
        self._when_off: list[Callable[[], object]] = []
        self._strikes: deque[float] = deque(maxlen=_STRIKES)
        self._logged: set[object] = set()
        self._rest = _FIRST_REST_SECONDS
        self._retry_at = math.inf

    def fail(self, error: BaseException, for_good: bool = False) -> None:
        """Each new error is logged and passed over. Several switch the hook off, for longer each time."""
        if not self.active:
            return
        self.errors += 1
        self._strikes.append(now := monotonic())
        if for_good or (len(self._strikes) == _STRIKES and now - self._strikes[0] < _STRIKE_SECONDS):
            self._switch_off(error, None if for_good else now)
        elif len(self._logged) < _MOST_LOGGED and (sort := _sort_of(error)) not in self._logged:
            self._logged.add(sort)
            self._log(f"the {self.name} hook met an error, and stays on. Dask is not affected.", error)

    def _switch_off(self, error: BaseException, since: float | None) -> None:
        self.active = False
        for tidy_up in self._when_off:
            with contextlib.suppress(Exception):
                tidy_up()
        if self._rest == _FIRST_REST_SECONDS or _sort_of(error) not in self._logged:
            self._logged.add(_sort_of(error))
            self._log(
                f"the {self.name} hook is off ({type(error).__name__}), so it no longer reports {self.provides}. "
                f"{'' if since is None else 'It will be tried again. '}Dask and the other signals carry on. "
                "Upgrade dask-vitals if Dask was upgraded.",
                error,
            )
        if since is not None:
            self._retry_at, self._rest = since + self._rest, min(self._rest * 4, _LONGEST_REST_SECONDS)

    def _log(self, text: str, error: BaseException) -> None:
        # As text: Dask keeps log records, and a traceback in one would keep its frames' payloads alive.
        logger.warning("dask-vitals: %s\n%.4000s", text, "".join(traceback.format_exception(error, chain=False)))

    def retry(self, now: float) -> None:
        if now >= self._retry_at:
            self.active, self._retry_at = True, math.inf

    @contextlib.contextmanager
    def guarded(self) -> Iterator[Hook]:
        try:
            yield self
        except Exception as error:
            self.fail(error)

    def safe(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result | None]:
        """Wrap our own code so that it cannot raise into the scheduler."""

        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result | None:
            if self.active:
                try:
                    return function(*args, **kwargs)
                except Exception as error:
                    self.fail(error)
            return None

        return call

    def always(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result | None]:
        """Like ``safe``, for what must also run while the hook is off, such as ending work that it began."""

        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result | None:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                self.fail(error)
                return None

        return call

    def put(self, table: MutableMapping[str, Any], key: str, value: Any) -> None:
        """Replace an entry in a handler table, or a module's globals."""
        before = table.get(key, _ABSENT)
        table[key] = value

        def undo() -> None:
            # If someone has wrapped our wrapper since, removing it would remove theirs.
            if table.get(key) is value:
                if before is _ABSENT:
                    del table[key]
                else:
                    table[key] = before

        self._undo.append(undo)

    def set(self, owner: object, name: str, value: Any) -> None:
        """Shadow a method on one object. Going through ``vars()`` would slow all its attributes down."""
        before = getattr(owner, name)
        setattr(owner, name, value)

        def undo() -> None:
            if getattr(owner, name) is value:
                delattr(owner, name)
                if getattr(owner, name, None) != before:
                    setattr(owner, name, before)

        self._undo.append(undo)

    def on_removal(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def when_off(self, tidy_up: Callable[[], object]) -> None:
        """For what must be undone when errors switch the hook off, and at its removal."""
        self._when_off.append(tidy_up)
        self._undo.append(tidy_up)

    def remove(self) -> None:
        self.active, self._retry_at = False, math.inf
        self._when_off.clear()
        while self._undo:
            with contextlib.suppress(Exception):
                self._undo.pop()()


class Hooks:
    def __init__(self) -> None:
        self.all: list[Hook] = []

    def add(self, name: str, provides: str) -> Hook:
        self.all.append(hook := Hook(name, provides))
        return hook

    def retry(self, now: float) -> None:
        for hook in self.all:
            if not hook.active:
                hook.retry(now)

    def states(self) -> dict[str, float]:
        return {hook.name: float(hook.active) for hook in self.all}

    def remove(self) -> None:
        for hook in reversed(self.all):
            hook.remove()
        internals.forget_handlers()
