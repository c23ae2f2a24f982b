"""Spares most of the submits that one line makes in quick succession. Each says what the last followed one did."""

from __future__ import annotations

from types import CodeType, FrameType

from dask_vitals.client import calls, names
from dask_vitals.model import BUILD_FIELD

_QUICK_SECONDS = 0.1  # Between two calls.
_SMALL_SECONDS = 0.005  # To pickle one.
_FOLLOWS_ONE_IN = 50


class Streak:
    """A frame would keep the user's variables alive, so a line is known by its code and its instruction."""

    __slots__ = ("_at", "_code", "_name", "_when", "fields", "unfollowed")

    def __init__(self, code: CodeType | None = None, at: int = 0, when: float = 0.0) -> None:
        self._code, self._at, self._when, self._name = code, at, when, names.given.get()
        self.fields: dict[str, object] = {}
        self.unfollowed = 0  # How many more calls may go so.

    def is_at(self, caller: FrameType | None) -> bool:
        if caller is None:
            return False
        return caller.f_code is self._code and caller.f_lasti == self._at and names.given.get() is self._name

    def after(self, method: FrameType, fields: dict[str, object], now: float, last_seconds: float) -> Streak:
        """What holds once this method of a client has made a call that was followed."""
        caller = method.f_back
        if method.f_code.co_name != "submit" or caller is None or not calls.is_the_users(caller.f_code.co_filename):
            return Streak()
        streak = Streak(caller.f_code, caller.f_lasti, now)
        calls_since = _FOLLOWS_ONE_IN if self.fields else 1
        if self.is_at(caller) and now - self._when < calls_since * _QUICK_SECONDS and last_seconds < _SMALL_SECONDS:
            streak.fields, streak.unfollowed = fields | {BUILD_FIELD: last_seconds}, _FOLLOWS_ONE_IN - 1
        return streak
