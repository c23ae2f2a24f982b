"""Reversible patches, and the rule that a failing signal switches itself off."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, ParamSpec, TypeVar

# Under "distributed", so that it appears in the scheduler's own log.
logger = logging.getLogger("distributed.vitals")

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_ABSENT = object()


class Hook:
    """One signal's hold on the scheduler. Once inactive, its wrappers only pass calls on."""

    def __init__(self, name: str, provides: str) -> None:
        self.name = name
        self.provides = provides
        self.active = True
        self._undo: list[Callable[[], object]] = []

    def fail(self, error: BaseException) -> None:
        if self.active:
            self.active = False
            logger.warning(
                "dask-vitals: the %s hook is off (%s: %.200s), so it no longer reports %s. The scheduler "
                "and the other signals carry on. Upgrade dask-vitals if Dask was upgraded.",
                *(self.name, type(error).__name__, str(error), self.provides),
            )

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

    def remove(self) -> None:
        self.active = False
        while self._undo:
            with contextlib.suppress(Exception):
                self._undo.pop()()


class Hooks:
    def __init__(self) -> None:
        self.all: list[Hook] = []

    def add(self, name: str, provides: str) -> Hook:
        self.all.append(hook := Hook(name, provides))
        return hook

    def states(self) -> dict[str, float]:
        return {hook.name: float(hook.active) for hook in self.all}

    def remove(self) -> None:
        for hook in reversed(self.all):
            hook.remove()
