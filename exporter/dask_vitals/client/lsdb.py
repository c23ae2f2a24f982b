"""LSDB makes its graphs from operations of its own, and names each only when it is computed."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from dask_vitals.scheduler.core.hooks import Hook


class LsdbOperations:
    def __init__(self, hook: Hook, line_of: Callable[[FrameType], tuple[str, str] | None]) -> None:
        self._hook, self._line_of, self._is_installed = hook, line_of, False
        self._unnamed: dict[int, tuple[weakref.ref[Any], tuple[str, str]]] = {}

    def install(self) -> None:
        """It does nothing until the program has imported LSDB."""
        base = getattr(sys.modules.get("lsdb.operations.operation"), "Operation", None)
        if base is None or self._is_installed:
            return
        self._is_installed = True
        for kind in base.__subclasses__():
            if "__init__" in vars(kind):
                self._watch(kind, vars(kind)["__init__"])

    def _watch(self, kind: Any, original: Callable[..., None]) -> None:
        note = self._hook.safe(self._note)

        def init(operation: Any, *args: Any, **kwargs: Any) -> None:
            original(operation, *args, **kwargs)
            note(operation, sys._getframe(1))

        kind.__init__ = init
        self._hook.on_removal(lambda: setattr(kind, "__init__", original))

    def _note(self, operation: Any, frame: FrameType) -> None:
        if line := self._line_of(frame):
            number = id(operation)
            self._unnamed[number] = weakref.ref(operation, lambda _: self._unnamed.pop(number, None)), line

    def named(self) -> Iterator[tuple[str, tuple[str, str]]]:
        """Those that have got their names since the last call. Asking for a name would hash the data."""
        self.install()
        for number, (reference, line) in list(self._unnamed.items()):
            if type(name := getattr(reference(), "__dict__", {}).get("key_name")) is str:
                self._unnamed.pop(number, None)
                yield name, line
