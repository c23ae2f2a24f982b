"""Asks workers where their long-running tasks are. Only names and line numbers are kept, never source text."""

from __future__ import annotations

import ntpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

from dask_vitals.common.text import printable
from dask_vitals.model import TaskStacks
from dask_vitals.scheduler.core.asking import Questions
from dask_vitals.worker.owners import DASK, USER, owner_of_file

_FRAME = re.compile(r'\s*File "(.*)", line (\d+), in (.*)')
_LOCK_MODULES = ("semaphore", "lock", "multi_lock")
_FRESH_SECONDS = 5.0
_KEPT_SECONDS = 60.0
MOST_TASKS = 16


@dataclass(frozen=True)
class _Where:
    time: float
    function: str
    place: str
    in_futures: bool
    in_lock: bool


def _read(lines: Sequence[str]) -> _Where | None:
    frames = [match.groups() for line in lines[-100:] if (match := _FRAME.match(line))]
    if not frames:
        return None
    own = [depth for depth, (file, _, _) in enumerate(frames) if owner_of_file(file) == USER]
    file, line, function = frames[own[-1] if own else -1]
    called = frames[own[-1] if own else 0 :]
    below = {ntpath.basename(file).removesuffix(".py") for file, _, _ in called if owner_of_file(file) == DASK}
    place = "" if file.startswith("<") else printable(f"{ntpath.basename(file)}:{line}")
    return _Where(monotonic(), printable(function), place, "client" in below, not below.isdisjoint(_LOCK_MODULES))


class StackSampler:
    def __init__(self, questions: Questions) -> None:
        self._questions = questions
        self._known: dict[Any, _Where] = {}
        self._asked: dict[Any, float] = {}

    def look(self, tasks: Sequence[Any]) -> TaskStacks | None:
        """What was last heard of these running tasks. Newer answers are asked for, and count in a later look."""
        now, stale = monotonic(), dict[str, list[Any]]()
        self._asked = {key: when for key, when in self._asked.items() if now - when < _FRESH_SECONDS}
        self._known = {key: where for key, where in self._known.items() if now - where.time < _KEPT_SECONDS}
        for task in tasks[:MOST_TASKS]:
            if task.key not in self._asked and task.processing_on:
                stale.setdefault(task.processing_on.address, []).append(task.key)
        for address, keys in stale.items():
            if self._questions.ask(address, "call_stack", partial(self._heard, keys), keys=keys):
                self._asked.update(dict.fromkeys(keys, now))
        known = [self._known[task.key] for task in tasks[:MOST_TASKS] if task.key in self._known]
        if not known:
            return None
        futures, locks = sum(w.in_futures and not w.in_lock for w in known), sum(w.in_lock for w in known)
        return TaskStacks(len(known), futures, locks, known[0].function, known[0].place or None)

    def _heard(self, keys: list[Any], answer: Any) -> None:
        if not isinstance(answer, dict):
            return
        for key in keys:
            if where := _read(answer.get(key, ())):
                self._known[key] = where
