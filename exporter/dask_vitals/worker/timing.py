"""Samples the running tasks for where their time goes. Dask's own profile cannot tell two lines of a function apart."""

from __future__ import annotations

import sys
import threading
import zlib
from collections import Counter, deque
from heapq import nlargest, nsmallest
from itertools import islice
from random import Random
from time import monotonic, process_time, thread_time
from typing import Any

from . import cores, internals, positions, waits
from .cores import ThreadTimes
from .growth import RunningTask

_LEAST_SECONDS = 0.02
_REST_FACTOR = 200  # It rests this many times as long as a sample took.
_LIBRARY_SECONDS = 0.5
_MOST_STACKS, _MOST_PREFIXES, _MOST_PLACES, _MOST_STEPS = 16, 8, 8, 16
_MOST_KEPT = 500
_STEP_CHARACTERS = 80  # Its token is at the end.


class PrefixTimes:
    """Of the tasks of one prefix, since the last heartbeat."""

    def __init__(self, first: float) -> None:
        self.first = self.last = first
        self.key: Any = None
        self.seconds: dict[str, float] = Counter()  # type: ignore[assignment]
        self.places: dict[Any, list[float]] = {}  # With the time there, and how much of that was asleep.
        self.steps: list[tuple[int, str, float, float, float]] = []  # id, name, seconds, start, end
        self.rows: dict[str, list[int]] = {}  # By the end of a group's name: its tables, and their rows.
        self.durations: list[float] = []  # Of the sampled tasks that have ended.

    def report(self, prefix: str, now: float) -> dict[str, Any]:
        places = nlargest(_MOST_PLACES, self.places.items(), key=lambda item: item[1])
        return {
            "prefix": prefix,
            "key": self.key,
            "first": self.first - now,
            "last": self.last - now,
            "seconds": dict(self.seconds),
            "rows": dict(islice(self.rows.items(), _MOST_PLACES)),
            "durations": self.durations[:_MOST_STEPS],
            "places": [(*place, *seconds) for place, seconds in places],
            # By their ids, so that every worker and every run picks the same ones.
            "steps": [(*step[:3], step[3] - now, step[4] - now) for step in nsmallest(_MOST_STEPS, self.steps)],
        }


def _note_step(task: RunningTask, where: positions.Position) -> None:
    if where.step:
        task.step = where.step[0][-_STEP_CHARACTERS:]
    task.inputs = task.inputs or where.inputs


class TimeSampler:
    """``sample`` is for the probe's thread, and ``take`` for the loop."""

    def __init__(self, running: dict[int, RunningTask]) -> None:
        self._running, self._cores, self._chance = running, cores.Cores(internals.CPU_COUNT), Random()
        self._lock, self._prefixes = threading.Lock(), dict[str, PrefixTimes]()
        self._sampled, self._due, self._process_cpu = monotonic(), 0.0, process_time()
        self._seen: dict[int, tuple[RunningTask, ThreadTimes | None]] = {}  # By thread.
        self._at_a_lock: set[int] = set()  # At the last sample.
        self._steps: dict[RunningTask, dict[Any, float]] = {}
        self._ids: dict[int | None, int | None] = {}
        self._not_a_librarys: set[int | None] = {threading.get_native_id()}
        self._library: dict[int, ThreadTimes] = {}
        self._library_at = self._unexplained_cpu = self._throttled = 0.0
        self._pool: dict[str, Any] = {}
        self._tables: deque[tuple[RunningTask, int]] = deque(maxlen=_MOST_KEPT)

    def sample(self) -> None:
        if (now := monotonic()) < self._due:
            return
        tasks, began = dict(self._running), thread_time()
        if tasks or self._seen:
            if not tasks.keys() <= self._ids.keys():
                self._ids = cores.native_ids()
            chosen = self._chance.sample(list(tasks), min(len(tasks), _MOST_STACKS))
            times = {thread: cores.times_of(self._ids.get(thread)) for thread in tasks}
            found = positions.of_threads(set(chosen)) if tasks else {}
            found = {thread: where for thread, where in found.items() if self._running.get(thread) is tasks[thread]}
            parts = self._split(tasks, times, now - self._sampled)
            shared = self._of_the_process(now, times) if any(times.values()) else {}
            with self._lock:
                self._add(tasks, found, parts, shared, now)
            self._seen = {thread: (task, times[thread]) for thread, task in tasks.items()}
        self._sampled, self._due = now, now + max(_LEAST_SECONDS, _REST_FACTOR * (thread_time() - began))

    def note_steps(self) -> None:
        """Of the tasks that hold the most, and without counting any time."""
        tasks = {
            task.thread: task for task in nlargest(_MOST_STACKS, list(self._running.values()), key=lambda t: t.held)
        }
        for thread, where in positions.of_threads(tasks).items():
            if self._running.get(thread) is tasks[thread]:
                _note_step(tasks[thread], where)

    def _split(
        self, tasks: dict[int, RunningTask], times: dict[int, ThreadTimes | None], seconds: float
    ) -> dict[int, dict[str, float]]:
        """For the threads that have been in tasks nearly all the time since the last sample."""
        cpu, self._process_cpu = process_time() - self._process_cpu, process_time()
        spent = {}
        for thread, (earlier, before) in self._seen.items():
            task, now = tasks.get(thread), times.get(thread)
            if task and now and before and (task is earlier or task.started - earlier.ended < seconds / 5):
                spent[thread] = now.since(before)
        if spent:
            self._unexplained_cpu += cpu - sum(own.ran for own in spent.values())
        wanted, interval = cpu + sum(own.queued for own in spent.values()), sys.getswitchinterval()
        share = {"process": cpu / max(1, len(tasks))}
        return {
            t: waits.split(seconds, own, wanted - own.ran - own.queued, interval) | share for t, own in spent.items()
        }

    def _of_the_process(self, now: float, task_threads: dict[int, ThreadTimes | None]) -> dict[str, float]:
        """What its quota and its libraries' threads have done since the last look."""
        self._not_a_librarys.update(map(self._ids.get, (*task_threads, threading.get_ident())))
        if (seconds := now - self._library_at) < _LIBRARY_SECONDS:
            return {}
        before, throttled, self._throttled = self._library, self._throttled, self._cores.throttled_seconds()
        has_helpers, is_fresh = self._unexplained_cpu > min(seconds, 1) / 10, self._seen and self._library_at
        self._library = cores.other_threads(self._not_a_librarys) if has_helpers else {}
        self._library_at, self._unexplained_cpu = now, 0.0
        # A thread that is new since the last look has done all its work since then.
        known = self._library.items() if before else ()
        spent = {thread: times.since(before.get(thread, ThreadTimes(0, 0, 0))) for thread, times in known}
        if len(active := [t for t, own in spent.items() if own.ran + own.queued > seconds / 10]) > 0:
            is_native = not set(active) <= set(cores.native_ids().values())
            self._pool = {"threads": len(active), "variables": cores.pool_variables() if is_native else []}
        found = {
            "watched": seconds * len(task_threads),
            "throttled": (self._throttled - throttled) * len(task_threads),
            "library_cpu": sum(own.ran for own in spent.values()),
            "library_core": sum(own.queued for own in spent.values()),
        }
        return found if is_fresh and (before or not has_helpers) else {}

    def _add(
        self,
        tasks: dict[int, RunningTask],
        found: dict[int, positions.Position],
        parts: dict[int, dict[str, float]],
        shared: dict[str, float],
        now: float,
    ) -> None:
        for thread, task in tasks.items():
            totals, where, split = self._totals(task, now), found.get(thread), parts.get(thread, {})
            asleep = split.get("io", 0.0) + split.get("gil", 0.0)
            if split and (thread in self._at_a_lock or (where and where.at_a_lock)):
                split["lock"], split["io"], split["gil"] = asleep, 0.0, 0.0
            # A thread that polls wakes as often as one that waits for the GIL.
            elif split.get("gil") and ((where and where.is_waiting) or cores.sleeps_elsewhere(self._ids.get(thread))):
                split["io"], split["gil"] = asleep, 0.0
            for name, amount in (*split.items(), *((name, total / len(tasks)) for name, total in shared.items())):
                totals.seconds[name] += amount
            if where and len(totals.places) < _MOST_KEPT:
                _note_step(task, where)
                # A call that holds the GIL is found only as it ends, so a sample stands for all since the last.
                seconds = now - (self._sampled if thread in self._seen else max(self._sampled, task.started))
                there = totals.places.setdefault((where.own, where.call, task.step), [0.0, 0.0])
                there[:] = there[0] + seconds, there[1] + split.get("io", 0.0) + split.get("lock", 0.0)
                totals.seconds["located"] += seconds
                steps = self._steps.setdefault(task, {})
                steps[where.step] = steps.get(where.step, 0.0) + seconds
        self._at_a_lock = {thread for thread, where in found.items() if where.at_a_lock}
        for task in [task for task in self._steps if tasks.get(task.thread) is not task]:
            self._note_steps(task, self._steps.pop(task), task.ended or self._sampled)

    def _totals(self, task: RunningTask, now: float) -> PrefixTimes:
        totals = self._prefixes.get(prefix := internals.key_split(task.key)) or PrefixTimes(now)
        if len(self._prefixes) < _MOST_KEPT:
            self._prefixes[prefix] = totals
        totals.key, totals.last = task.key, max(totals.last, now)
        return totals

    def _note_steps(self, task: RunningTask, steps: dict[Any, float], ended: float) -> None:
        totals = self._totals(task, ended)
        if len(totals.steps) >= _MOST_KEPT:
            return
        totals.durations.append(ended - task.started)
        for step, seconds in steps.items():
            number, name = zlib.crc32(ascii(step or task.started).encode()), internals.key_split(step or task.key)
            totals.steps.append((number, name[:80], seconds, task.started, ended))

    def note_table(self, rows: int) -> None:
        """For a task's own thread, with its result."""
        if (task := self._running.get(threading.get_ident())) is not None:
            self._tables.append((task, rows))

    def take(self) -> dict[str, Any]:
        if not (self._prefixes or self._tables) or not self._lock.acquire(blocking=False):
            return {}
        for task, rows in [self._tables.popleft() for _ in range(len(self._tables))]:
            group = str(task.key[0])[-_STEP_CHARACTERS:] if type(task.key) is tuple else ""
            counts = self._totals(task, task.started).rows.setdefault(group, [0, 0])
            counts[:] = counts[0] + 1, counts[1] + rows
        prefixes, self._prefixes, pool, self._pool = self._prefixes, {}, self._pool, {}
        self._lock.release()
        longest, now = (
            nlargest(_MOST_PREFIXES, prefixes, key=lambda name: prefixes[name].seconds["located"]),
            monotonic(),
        )
        facts = {"cores": (self._cores.id, self._cores.count), "pool": pool}
        return {"times": [prefixes[prefix].report(prefix, now) | facts for prefix in longest]}
