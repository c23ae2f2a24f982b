"""Measures a worker's memory: what each running task has added, and what the rest is.

Memory is read every 25 ms while tasks run, every 5 ms while it changes, and every 100 ms while all tasks are tiny.
Longer tasks are also measured as they begin and end.
- A task's part is the growth since it began, less what Dask fetched, and plus what Dask released meanwhile.
- The baseline is the process's size at the start, and an allowance for each module imported since.
- Unexplained growth during a shuffle counts as its buffers, up to twice the bytes shuffled.
- Results and transfers are Dask's own estimates.
"""

from __future__ import annotations

import sys
from collections import deque
from heapq import nlargest
from time import monotonic, sleep
from typing import Any

from . import frames, growth, internals, process
from .growth import Expected, MiB, RunningTask, Untouched, key_id

BRIEF_SECONDS = 0.01  # A task that is shorter than this is not measured.
_BYTES_PER_MODULE = 128 * 1024
_GLANCE_SECONDS = 0.0005
_BLIND_SECONDS = 0.15  # No two samples of a running task are this far apart, unless one call held the GIL.
_SHUFFLE_RESTART_SECONDS = 30.0  # It starts again when another worker dies, and its leftovers stay meanwhile.
_MOST_TASKS = 8
_MOST_PEAKS, _MOST_POINTS = 50, 6


class Meter:
    """Any thread may change ``running`` and add to ``late``. Its methods are for one thread at a time."""

    def __init__(self, worker: Any) -> None:
        self.running: dict[int, RunningTask] = {}
        self.late: deque[RunningTask] = deque(maxlen=_MOST_PEAKS)  # They ended during a sample, so the next is theirs.
        self.limit = internals.limit(worker)
        self.step = max(4 * MiB, self.limit / 50)  # A change that is worth noting.
        self._worker, self._process = worker, process.Process()
        self.rss, self._highest = self._process.read()[0], process.highest()
        self.moved_at = self._shuffled_at = 0.0
        self._sampled_at, self._touched = monotonic(), process.touched_bytes()
        self._resets_highest = False
        self._stored = self._read_stored()
        self._baseline = max(0, self.rss - sum(self._stored)) - len(sys.modules) * _BYTES_PER_MODULE
        self._coming, self._going, self.untouched = Expected(), Expected(), Untouched()
        self._kept = self._kept_mark = 0.0
        self._steps = self._kept_before_shuffle = self._shuffled = self._left_by_users = 0
        self._shuffle: dict[str, Any] | None = None
        self._peak: tuple[int, dict[str, int]] = 0, {}
        self._peaks: dict[str, dict[str, Any]] = {}  # By prefix, of the tasks that have ended.

    def _read_stored(self) -> tuple[int, int, int]:
        worker = self._worker
        return internals.results_bytes(worker), internals.shuffle_bytes(worker), internals.incoming_bytes(worker)

    def sample(self, ending: RunningTask | None = None) -> None:
        # A task can take the GIL for long at any reading, so the time and the faults come first, and the tasks last.
        now, touched, before = monotonic(), process.touched_bytes(), self.rss
        late = [self.late.popleft() for _ in range(len(self.late))]
        self.rss, allocated = self._process.read()
        highest, stored = process.highest(), self._read_stored()
        tasks = list(dict.fromkeys([*self.running.values(), *self.late, *late]))
        high = highest if highest > self._highest + MiB else self.rss
        results, shuffle, incoming = (new - old for new, old in zip(stored, self._stored, strict=True))
        self._highest, self._stored = highest, stored
        self._coming.add(max(0, shuffle) + max(0, incoming), now)
        self._going.add(max(0, -results) + max(0, -shuffle), now)
        grown = float(self.rss - before)
        if abs(grown) > MiB:
            self.moved_at = now
        if allocated > 0:
            allocated -= int(self._coming.nbytes)
        if not tasks:
            self.untouched = Untouched()
        elif self.untouched.update(allocated, grown, len(tasks) > 1):
            for task in tasks:
                task.recent = 0.0
        grown += self._going.absorb(-grown) - self._coming.absorb(grown)
        if grown > 0 and tasks:
            self._divide(grown, tasks, now)
        elif grown < 0:
            growth.release(tasks, -grown, ending or next(iter(late), None))
        if tasks and (unseen := max(high - self.rss, self._hidden_by_an_older_peak(tasks, now, before))) > 0:
            self._credit_unseen_peak(unseen, tasks, is_exact=high > self.rss)
        for task in tasks:
            task.peak = max(task.peak, task.held)
            task.worker_peak, task.worker_ceiling = max(task.worker_peak, high), max(task.worker_ceiling, highest)
        self._sampled_at, self._touched = now, touched
        for task in late:
            self.note_peak(task)
        if high > self._peak[0]:
            parts = self._peak[1]
            self._peak = high, parts if parts and high <= sum(parts.values()) + self.step else self.parts()

    def _hidden_by_an_older_peak(self, tasks: list[RunningTask], now: float, before: int) -> int:
        """An estimate of what came and went inside one call. From then on, the kernel's mark is reset for each task."""
        since = max(self._sampled_at, min(task.started for task in tasks))
        if now - since < _BLIND_SECONDS or self._highest < self.rss + self.step:
            return 0
        was_reset, self._resets_highest = self._resets_highest, True
        hidden = min(self._highest, before + process.touched_bytes() - self._touched) - self.rss
        return hidden if hidden > self.step and not was_reset else 0

    def _credit_unseen_peak(self, unseen: int, tasks: list[RunningTask], is_exact: bool) -> None:
        """Calls that hold the GIL take turns, so it is not divided. Page faults say which task's it was."""
        task = tasks[0]
        if len(tasks) > 1:
            if unseen < self.step:
                return
            task = max(tasks, key=lambda task: (process.page_faults(task.thread) or 0) - (task.faults or 0))
        task.peak = max(task.peak, task.held + unseen)
        task.is_estimated |= len(tasks) > 1 or not is_exact

    def _divide(self, grown: float, tasks: list[RunningTask], now: float) -> None:
        faults: list[int | None] = [None] * len(tasks)
        if len(tasks) > 1 and grown > MiB:
            for number, task in enumerate(tasks):
                before, task.faults = task.faults, process.page_faults(task.thread)
                faults[number] = None if before is None or task.faults is None else task.faults - before
        if not any(faults) and any(task.is_growing(now) and task.faults is not None for task in tasks):
            # The faults behind it were counted in the sample before.
            faults = [None if task.is_growing(now) else 0 for task in tasks]
        for task, share in zip(tasks, growth.shares(grown, faults), strict=True):
            task.held, task.recent = task.held + share, task.recent + share
            if share > MiB / 4:
                task.grew_at = now
        if len(large := [task for task in tasks if task.held > self.step]) > 1:
            for task in large:
                task.is_estimated = True

    def locate(self) -> bool:
        """Read the stacks of the tasks that have grown, if there are any. It is for the probe's own thread."""
        if not (tasks := [task for task in list(self.running.values()) if abs(task.held - task.located) > self.step]):
            return False
        threads = {task.thread for task in tasks}
        places, faults = frames.of_threads(threads), [process.page_faults(task.thread) for task in tasks]
        sleep(_GLANCE_SECONDS)
        later_faults, later_places = [process.page_faults(task.thread) for task in tasks], frames.of_threads(threads)
        for task, before, after in zip(tasks, faults, later_faults, strict=True):
            if not (place := places.get(task.thread)) or self.running.get(task.thread) is not task:
                continue
            touched, moved = before is None or before != after, place != later_places.get(task.thread)
            task.found_at(place, touched, moved, self.step, monotonic())
            if place["unpacks"] and task.partition is None and task.held > self.limit / 10:
                task.partition = internals.partition_bytes(self._worker, task.key) or (0, 0)
        return True

    def between_tasks(self) -> None:
        """A leak grows from each task to the next. The lower of two readings leaves out a result on its way."""
        self.sample()
        if self._resets_highest and self._highest > self.rss + self.step:
            process.reset_highest()
            self._highest = process.highest()
        if not self.running:
            self._coming.nbytes = 0.0 if not self._stored[2] else self._coming.nbytes
        before, self._kept = self._kept, self.parts()["kept"]
        if (kept := min(before, self._kept)) > self._kept_mark + self.step:
            self._kept_mark, self._steps = kept, self._steps + 1
        elif kept < self._kept_mark / 2:
            self._kept_mark, self._steps = kept, 0

    def note_peak(self, task: RunningTask) -> None:
        prefix, peaks = internals.key_split(task.key), self._peaks
        if (place := task.place()) and place["own"]:  # What stays of it may be a leak, and is no shuffle's.
            self._left_by_users += int(task.held)
        known = peaks.get(prefix, {"added": -1, "worker_peak": 0, "worker_ceiling": 0, "points": ()})
        if task.peak > known["added"]:
            midway = (task.started + monotonic()) / 2
            known = known | {"prefix": prefix, "key": task.key, "added": int(task.peak)}
            known |= {"is_estimated": task.is_estimated, "midway": midway}
        if task.inputs:  # The largest show best how the peak grows with the input.
            known = known | {"points": nlargest(_MOST_POINTS, (*known["points"], (task.inputs, int(task.peak))))}
        if prefix in peaks or len(peaks) < _MOST_PEAKS:
            peaks[prefix] = known | {
                "worker_peak": max(known["worker_peak"], task.worker_peak),
                "worker_ceiling": max(known["worker_ceiling"], task.worker_ceiling or process.highest()),
            }

    def parts(self) -> dict[str, int]:
        """They add up to the resident memory. Dask's figures are estimates, so the surer ones come first."""
        results, shuffle, incoming = self._stored
        claims = {
            "tasks": sum(task.held for task in list(self.running.values())),
            "baseline": self._baseline + len(sys.modules) * _BYTES_PER_MODULE,
            "shuffle": shuffle,
            "results": results,
            "transfers": incoming + internals.outgoing_bytes(self._worker),
            "kept": self.rss,
        }
        left, parts = self.rss, {}
        for name, claim in claims.items():
            parts[name] = max(0, min(left, int(claim)))
            left -= parts[name]
        return self._with_shuffles_leftovers(parts, shuffle)

    def _with_shuffles_leftovers(self, parts: dict[str, int], counted: int) -> dict[str, int]:
        """A shuffle leaves its chunks and messages to the garbage collector, and Dask does not count those."""
        if passed := internals.shuffled_bytes(self._worker) + counted:
            self._shuffled_at = monotonic()
        elif not self._shuffled or monotonic() - self._shuffled_at > _SHUFFLE_RESTART_SECONDS:
            self._shuffled, self._left_by_users, self._kept_before_shuffle = 0, 0, parts["kept"]
        self._shuffled = max(self._shuffled, passed)
        since = parts["kept"] - self._kept_before_shuffle
        leftovers = max(0, min(since, max(2 * counted, min(2 * self._shuffled, since - self._left_by_users))))
        return parts | {"shuffle": parts["shuffle"] + leftovers, "kept": parts["kept"] - leftovers}

    def state(self) -> dict[str, Any]:
        tasks = sorted((task for task in list(self.running.values()) if task.held > self.step), key=lambda t: -t.held)
        self._shuffle = internals.shuffle_facts(self._worker) or (self._shuffle if self._shuffled else None)
        filling, now = sum(task.recent for task in tasks), monotonic()
        described = [
            {
                "key": key_id(task.key),
                "thread": task.thread,
                "held": int(task.held),
                "asked": int(self.untouched.nbytes * task.recent / filling) if filling else 0,
                "growing": task.is_growing(now),
                "place": task.place(),
                "partition": task.partition,
                "step": task.step,
                "inputs": task.inputs,
            }
            for task in tasks[:_MOST_TASKS]
        ]
        facts = {"large_tasks": len(tasks), "steps": self._steps, "shuffle": self._shuffle}
        return {"rss": self.rss, "parts": self.parts(), "tasks": described, **facts}

    def take_peaks(self) -> dict[str, Any]:
        """The worker's own since the last call, with its parts, and those of the tasks that have ended."""
        (peak, parts), peaks = self._peak, self._peaks
        self._peak, self._peaks = (0, {}), {}
        aged = [known | {"midway": known["midway"] - monotonic()} for known in list(peaks.values())]
        return {"peak": peak, "peak_parts": parts, "task_peaks": aged}

    def close(self) -> None:
        self._process.close()
