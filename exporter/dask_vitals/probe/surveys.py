"""Walks the scheduler's large tables a slice at a time, so that no walk holds the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import TypeVar

from dask_vitals.probe.hooks import Hook

Item = TypeVar("Item")
Walk = Iterator[None]  # Yields wherever it may be interrupted.

_SLICE_SECONDS = 0.0005
_REST_SECONDS = 0.005
_LARGEST_SHARE = 0.002  # Of the loop's time, for each survey.
_LONGEST_PERIOD = 10.0


def batches(items: Sequence[Item], size: int = 50) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


@dataclass
class Survey:
    hook: Hook
    walk: Callable[[], Walk]
    period: float
    due: float = 0.0
    cost: float = 0.0


class Surveys:
    def __init__(self) -> None:
        self._all: list[Survey] = []
        self._running: tuple[Survey, Walk] | None = None

    def add(self, hook: Hook, walk: Callable[[], Walk], period: float) -> None:
        self._all.append(Survey(hook, walk, period))

    def start_due(self, now: float) -> None:
        if self._running is None:
            due = [survey for survey in self._all if survey.due <= now and survey.hook.active]
            if due:
                survey = min(due, key=lambda survey: survey.due)
                survey.cost = 0.0
                self._running = survey, survey.walk()
                self._advance(*self._running)

    def _advance(self, survey: Survey, walk: Walk) -> None:
        started = monotonic()
        with survey.hook.guarded():
            for _ in walk if survey.hook.active else ():
                if (spent := monotonic() - started) > _SLICE_SECONDS:
                    survey.cost += spent
                    asyncio.get_running_loop().call_later(_REST_SECONDS, self._advance, survey, walk)
                    return
        now = monotonic()
        affordable = (survey.cost + now - started) / _LARGEST_SHARE
        survey.due = now + max(survey.period, min(affordable, _LONGEST_PERIOD))
        self._running = None
