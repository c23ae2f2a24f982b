"""Finds the workers that run one operation far more slowly than the rest. Uneven inputs are no slow worker."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from dask_vitals.common.text import printable, shorten
from dask_vitals.model import SlowWorker
from dask_vitals.scheduler.core.bus import TasksSampled

_TIMES_SLOWER = 2.5  # Two kinds of CPU differ by less.
_LEAST_TASKS, _LEAST_PEER_TASKS = 3, 8
_MOST_OF_THEM = 0.75
_RARE_ELSEWHERE = 0.1  # If more of the others' tasks are as slow, the inputs differ.
_BY_CHANCE = 0.01
_MOST_WORKERS, _MOST_SUSPECTS = 2000, 50
_SPLIT = ("cpu", "core", "gil", "lock", "io")


def _bucket(seconds: float) -> int:
    return round(4 * math.log2(max(seconds, 0.001)))


@dataclass(slots=True)
class Durations:
    tasks: int = 0
    seconds: float = 0.0
    buckets: Counter[int] = field(default_factory=Counter)
    split: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, sampled: TasksSampled) -> None:
        self.tasks, self.seconds = self.tasks + len(sampled.durations), self.seconds + sum(sampled.durations)
        self.buckets.update(map(_bucket, sampled.durations))
        for name in _SPLIT:
            self.split[name] += sampled.seconds.get(name, 0.0)

    def without(self, others: list[Durations]) -> Durations:
        return Durations(
            self.tasks - sum(other.tasks for other in others),
            self.seconds - sum(other.seconds for other in others),
            self.buckets - sum((other.buckets for other in others), Counter()),
            defaultdict(float, {n: self.split[n] - sum(other.split[n] for other in others) for n in _SPLIT}),
        )

    @property
    def mean(self) -> float:
        return self.seconds / max(1, self.tasks)

    def at_least(self, seconds: float) -> int:
        return sum(tasks for bucket, tasks in self.buckets.items() if bucket >= _bucket(seconds))

    def each(self, name: str) -> float:
        return self.mean * self.split[name] / max(sum(self.split.values()), 1e-9)


class Comparison:
    """Of one operation's tasks."""

    def __init__(self) -> None:
        self._all, self._workers = Durations(), dict[str, Durations]()

    def add(self, sampled: TasksSampled) -> None:
        if sampled.worker not in self._workers and len(self._workers) < _MOST_WORKERS:
            self._workers[sampled.worker] = Durations()
        if own := self._workers.get(sampled.worker):
            own.add(sampled)
            self._all.add(sampled)

    def slow_worker(self, operation: str) -> SlowWorker | None:
        total = self._all
        suspects = [
            (address, own)
            for address, own in self._workers.items()
            if own.tasks >= _LEAST_TASKS
            and own.seconds * (total.tasks - own.tasks) > 1.5 * own.tasks * (total.seconds - own.seconds)
        ]
        slow = {
            a: own for a, own in suspects[:_MOST_SUSPECTS] if own.at_least(own.mean / 1.5) >= _MOST_OF_THEM * own.tasks
        }
        if not slow or (peers := total.without(list(slow.values()))).tasks < _LEAST_PEER_TASKS:
            return None
        address, own = max(slow.items(), key=lambda item: item[1].mean)
        elsewhere = (peers.at_least(own.mean / 1.5) + 0.5) / peers.tasks
        chance = len(self._workers) * elsewhere ** own.at_least(own.mean / 1.5)
        if own.mean < _TIMES_SLOWER * peers.mean or elsewhere > _RARE_ELSEWHERE or chance > _BY_CHANCE:
            return None
        differs = max(_SPLIT, key=lambda name: own.each(name) - peers.each(name))
        hosts = {address.rpartition(":")[0] for address in slow}
        return SlowWorker(
            *(printable(address, 60), shorten(operation, 40), own.tasks, round(own.mean, 3), round(peers.mean, 3)),
            differs_in=differs if own.each(differs) - peers.each(differs) > (own.mean - peers.mean) / 2 else None,
            others=len(slow) - 1,
            shares_a_host=len(hosts) == 1,
        )
