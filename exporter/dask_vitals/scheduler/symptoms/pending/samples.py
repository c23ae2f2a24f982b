"""What the finders of pending work give, and share."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dask_vitals.model import PendingWork
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.ledger import brief
from dask_vitals.scheduler.core.owners import owner_of

_MISSED_HEARTBEATS = 5
_NAMED_WORKERS = 3


@dataclass(frozen=True)
class PendingSample:
    """One look at something pending. It must keep no task alive."""

    key: str  # The same from look to look.
    pending_work: PendingWork
    has_moved: Callable[[], bool]  # Asked once it is no longer pending: did the work go on, or was it given up?
    mark: object = None  # A change in this is progress, and starts the clock again.
    worth_recording: bool = True


PendingSamples = Iterator[PendingSample | None]  # None wherever the search may be interrupted.


def silence_of(scheduler: Any, worker: Any) -> float:
    """0 unless it has missed several heartbeats."""
    age = float(internals.clock() - worker.last_seen)
    return age if age > _MISSED_HEARTBEATS * internals.heartbeat_interval(len(scheduler.workers)) else 0.0


def about(scheduler: Any, task: Any = None, workers: Sequence[Any] = ()) -> dict[str, Any]:
    """The fields of a ``PendingWork`` that say whose work it is, and where."""
    return {
        "prefix": brief(task.prefix.name, 80) if task else None,
        "client": brief(owner_of(scheduler, task)) if task else None,
        "workers": tuple(brief(_name(worker), 80) for worker in workers[:_NAMED_WORKERS]),
        "workers_involved": len(workers),
        "workers_total": len(scheduler.workers),
    }


def _name(worker: Any) -> str:
    return str(worker.address if worker.name == worker.address else f"{worker.name} at {worker.address}")


def finishes(task: Any) -> Callable[[], bool]:
    """Whether a task of this one's name has finished since now."""
    counts = task.prefix.state_counts
    before = counts["memory"]
    return lambda: bool(counts["memory"] > before)


def starts(task: Any) -> Callable[[], bool]:
    """The same, or whether this one has begun to run."""
    finished, reference = finishes(task), weakref.ref(task)

    def has_started() -> bool:
        known = reference()
        return finished() or bool(known and known.processing_on and known in known.processing_on.executing)

    return has_started
