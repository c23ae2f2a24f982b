"""Counts in bulk the small calls that one line makes in quick succession. One in many is followed as usual."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

from dask_vitals.model import Source, Stage
from dask_vitals.scheduler.core.ledger import Work
from dask_vitals.scheduler.taps.submissions import Submission

_QUICK_SECONDS = 0.1  # Between two calls of a burst.
_FOLLOWS_ONE_IN = 50
_MOST_CLIENTS = 100


class Burst:
    """The calls that have come since ``followed``, from its client and line."""

    def __init__(self, followed: Submission) -> None:
        self.followed, self.last = followed, followed.built
        self.room = 0  # For more calls.
        self.nbytes = 0
        self.keys: list[Any] = []
        self.new_groups: list[Any] = []
        self.sample: dict[Any, Any] = {}  # A key of each group that was there before.
        # Dask logs a graph's error without its client, so whoever hears of one asks this.
        self.work = Work(Source.GRAPH, followed.built)
        self.work.client, self.work.site = followed.client, followed.site
        self.work.step, self.work.light = Stage.DESERIALIZE, True

    def as_one(self) -> Submission:
        """Each call is taken to have cost what the followed one did."""
        followed, calls, all_of_them = self.followed, len(self.keys), copy.copy(self.followed)
        all_of_them.calls = all_of_them.new_tasks = calls
        all_of_them.keys, all_of_them.nbytes, all_of_them.built_lines = self.keys, self.nbytes, None
        all_of_them.new_groups, all_of_them.sample = self.new_groups, list(self.sample.values())
        all_of_them.started, all_of_them.built = followed.built, self.last
        all_of_them.entered = all_of_them.arriving = self.last - calls * (followed.built - followed.entered)
        if followed.client_seconds is not None:
            all_of_them.client_seconds = calls * followed.client_seconds
        return all_of_them


class Bursts:
    def __init__(self, on_counted: Callable[[Submission], object]) -> None:
        self.by_client: dict[str, Burst] = {}
        self._on_counted, self._is_paused = on_counted, False

    def note_followed(self, call: Submission) -> None:
        """The calls after it go unfollowed, if it is small and came soon after another from its line."""
        before = self.by_client.pop(call.client, None)
        if call.single and not call.rejected and call.new_tasks == 1 and len(self.by_client) < _MOST_CLIENTS:
            self.by_client[call.client] = burst = Burst(call)
            is_quick = before and before.followed.site == call.site and call.built - before.last < _QUICK_SECONDS
            burst.room = _FOLLOWS_ONE_IN - 1 if is_quick and not self._is_paused else 0

    def end(self, burst: Burst) -> None:
        burst.room = 0
        if burst.keys:
            counted = burst.as_one()
            burst.keys, burst.new_groups, burst.sample, burst.nbytes = [], [], {}, 0
            self._on_counted(counted)

    def end_all(self) -> None:
        for burst in self.by_client.values():
            self.end(burst)

    def forget_before(self, when: float) -> None:
        self.by_client = {client: one for client, one in self.by_client.items() if one.room or one.last > when}

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For whoever must know of every call so far, and of each that comes meanwhile."""
        self._is_paused = True
        try:
            self.end_all()
            yield
        finally:
            self._is_paused = False
