"""The one interface of everything that the probe measures."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from dask_vitals.common.settings import Settings
from dask_vitals.model import Status
from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.scheduler.core.ledger import Snapshot
from dask_vitals.scheduler.core.slicing import Walk


@dataclass(frozen=True)
class Step:
    """Memory during one tick: where it was, how high it went, and where it is."""

    before: int
    high: int
    rss: int


@dataclass
class Tick:
    """What the watcher thread found when it woke."""

    now: float
    since: float
    memory: Step
    faults: int
    works: list[Snapshot]
    switches: int = 0  # Voluntary context switches of the process so far.
    eventful: bool = False  # A signal sets this to have the status written at once.


class Signal:
    """Override what you need. An error in any of these goes to the signal's hook, never to Dask."""

    name: ClassVar[str]
    provides: ClassVar[str]  # Completes "it no longer reports".
    period: ClassVar[float] = 1.0  # Between two walks.

    def __init__(self) -> None:
        self.hook = Hook(self.name, self.provides)

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return True

    def install(self) -> None:
        """On the loop, once. Anything that relies on Dask's internals belongs here, not in ``__init__``."""

    def on_beat(self, now: float) -> None:
        """On the loop, ten times a second."""

    def on_event(self, topic: str, event: dict[str, Any]) -> None:
        """On the loop, for each dict in the scheduler's event log."""

    def walk(self) -> Walk:
        """On the loop, for reading large tables."""
        return iter(())

    def on_tick(self, tick: Tick) -> None:
        """On the watcher thread, which also runs while the loop is blocked."""

    def on_close(self) -> None:
        """On the loop, once, before the last report."""

    def report(self, status: Status) -> None:
        """On the watcher thread, so it reads plain numbers and finished tables only."""
