"""What is known of work that is pending, and of the workers that it waits for."""

from __future__ import annotations

from dataclasses import dataclass

from dask_vitals.model.worker_memory import MemorySplit


@dataclass(frozen=True)
class Footprint:
    """One worker's memory, and how it got there."""

    limit: int
    managed: int
    unmanaged: int
    spilled: int = 0
    carried: int = 0  # Unmanaged growth that outlived the tasks under which it came.
    steps: int = 0  # In how many steps, each under another task.
    sent_bytes: int = 0  # What the scheduler sent it meanwhile.
    sent_messages: int = 0
    shuffling: bool = False
    split: MemorySplit | None = None  # From the worker's own probe.


@dataclass(frozen=True)
class Requirement:
    sort: str  # "resource", "worker", "host", or "combination" if each part alone can be met.
    name: str
    needed: float = 0.0
    offered: float = 0.0  # The most that one worker has.


@dataclass(frozen=True)
class Peers:
    """The other tasks of a task's group."""

    done: int
    total: int
    mean_seconds: float
    longest_seconds: float


@dataclass(frozen=True)
class TaskStacks:
    """What the stacks of some long-running tasks show."""

    asked: int
    in_futures: int = 0
    in_locks: int = 0
    function: str | None = None  # The user's own, or else the innermost, in the oldest task.
    place: str | None = None


@dataclass(frozen=True)
class PendingWork:
    """Work that has not moved. Which fields are set depends on its shape."""

    shape: str
    seconds: float = 0.0
    tasks: int = 0  # That wait, or that run for long.
    prefix: str | None = None
    client: str | None = None
    workers: tuple[str, ...] = ()  # The first few of those involved.
    workers_involved: int = 0
    workers_total: int = 0
    scaling_up: bool = False
    requirement: Requirement | None = None
    requests: tuple[str, ...] = ()  # Of the scheduler, that wait for a worker.
    worker_ttl: float = 0.0
    footprint: Footprint | None = None
    running: int = 0  # Tasks that run on those workers, or that might hold the lock.
    transfers: int = 0
    peers: Peers | None = None
    cpu: float | None = None  # Of the task's worker, in cores.
    stacks: TaskStacks | None = None
    lock: str | None = None
    restarts: int = 0
    workers_left: int = 0  # Restarts that came of a worker's planned end.
    life_share: float = 0.0  # Of those workers' lives, the least part that the task ran for.
    cancelled: int = 0  # Tasks that keep their threads although nobody wants them.
    unreachable: tuple[str, ...] = ()  # Live workers from which the first of ``workers`` fails to fetch.
    step: str | None = None  # Of a graph that is being sent or built.
    site: str | None = None
    stack: tuple[str, ...] = ()
