"""Tells the scheduler which line gathers or scatters. Dask's own request has no room for that."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any

from dask_vitals.client.calls import Origin
from dask_vitals.model import Source

_CHANGES_A_SECOND = 10
_DELAY_SECONDS = 0.02  # A transfer that is large enough to be an incident takes longer.
_UNKNOWN = Origin(None)


class TransferLines:
    """A message goes when the line changes. In a quick loop over several lines, it goes only for a call that lasts."""

    def __init__(self, send: Callable[..., None], loop: Any) -> None:
        self._send, self._loop = send, loop
        self._told: dict[Source, Origin] = {}
        self._latest: dict[Source, list[Origin]] = {}  # A new list for each call, to tell two of one line apart.
        self._changes: deque[float] = deque(maxlen=_CHANGES_A_SECOND)

    def note(self, source: Source, origin: Origin) -> None:
        before, call = self._latest.get(source), [origin]
        self._latest[source] = call
        if origin == self._told.get(source):
            return
        if call != before:
            self._changes.append(monotonic())
        if len(self._changes) < _CHANGES_A_SECOND or monotonic() - self._changes[0] > 1:
            self._tell(source, origin)
            return

        def tell_if_latest() -> None:
            if self._latest[source] is call:
                self._tell(source, origin)

        self._tell(source, _UNKNOWN)
        self._loop.add_callback(self._loop.call_later, _DELAY_SECONDS, tell_if_latest)

    def _tell(self, source: Source, origin: Origin) -> None:
        if origin != self._told.get(source):
            self._told[source] = origin
            self._send(action=source.value, site=origin.site, origin=origin.plain)
