"""Samples what a worker does while a thread of its has no task."""

from __future__ import annotations

import threading
from heapq import nlargest
from itertools import takewhile
from time import monotonic, thread_time
from typing import Any

from . import frames, internals
from .growth import RunningTask
from .owners import USER, owner_of_file
from .uncollected import read_stacks

_LEAST_SECONDS = 0.02
_REST_FACTOR = 500  # It rests this many times as long as a sample took.
_MOST_KEPT, _MOST_PLACES = 100, 3
_AWAITS_EVENTS = ("select", "_poll", "run", "run_until_complete", "run_forever")
_RUNS_THE_LOOP = ("_run_once", "run_forever", "run_until_complete")


class IdleSampler:
    """It is made on the worker's loop. ``sample`` is for the probe's thread, and ``take`` for the loop."""

    def __init__(self, worker: Any, running: dict[int, RunningTask]) -> None:
        self._worker, self._running, self._loop = worker, running, threading.get_ident()
        self._sampled, self._due, self._lock = monotonic(), 0.0, threading.Lock()
        self._seconds: dict[str, float] = {}
        self._places: dict[Any, float] = {}

    def sample(self) -> None:
        if (now := monotonic()) < self._due:
            return
        began, free = thread_time(), internals.threads_of(self._worker) - len(self._running)
        if free > 0 and (state := internals.next_work(self._worker)):
            part, place = self._look_at_the_loop()
            part, seconds = part or state, free * (now - self._sampled)
            with self._lock:
                self._seconds[part] = self._seconds.get(part, 0.0) + seconds
                if place and len(self._places) < _MOST_KEPT:
                    self._places[place] = self._places.get(place, 0.0) + seconds
        self._sampled, self._due = now, now + max(_LEAST_SECONDS, _REST_FACTOR * (thread_time() - began))

    def _look_at_the_loop(self) -> tuple[str | None, Any]:
        stack = read_stacks(frames.read, {self._loop}).get(self._loop, [])[::-1]
        if not stack or (stack[0][2] in _AWAITS_EVENTS and owner_of_file(stack[0][0]) != USER):
            return None, None
        stack = list(takewhile(lambda frame: frame[2] not in _RUNS_THE_LOOP, stack))
        if any(file.startswith("<frozen importlib") for file, _, _ in stack):
            return "starting", None
        place = frames.summarise(stack)
        return "worker_loop", (tuple(place["own"]), place["call"]) if place["own"] or place["call"] else None

    def take(self) -> dict[str, Any]:
        if not self._seconds or not self._lock.acquire(blocking=False):
            return {}
        seconds, self._seconds, places, self._places = self._seconds, {}, self._places, {}
        self._lock.release()
        longest = nlargest(_MOST_PLACES, places, key=places.__getitem__)
        return {"idle": {"seconds": seconds, "places": [(*place, places[place]) for place in longest]}}
