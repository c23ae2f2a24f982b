"""Everything that the workers' probe knows of Dask's private state."""

from __future__ import annotations

import contextlib
import logging
import os
import statistics
from collections.abc import Callable
from itertools import islice
from typing import Any

import dask
import dask.system
import distributed
from distributed.system import MEMORY_LIMIT

from .sizes import is_a_table

key_split = dask.utils.key_split
CPU_COUNT = dask.system.CPU_COUNT
UNPICKLING_LOG, UNPICKLING_FAILED = logging.getLogger("distributed.protocol.core"), "Failed to deserialize"
# Its ``self`` is a task, or one of those that were fused into it, and STEP_ARGUMENTS is what that is called with.
STEP_ARGUMENTS = "new_argspec"
RUNS_A_STEP = getattr(getattr(getattr(dask, "_task_spec", None), "Task", object).__call__, "__code__", None)
_LOG_ENTRIES = 1000


def has_its_process_to_itself(worker: Any) -> bool:
    """Otherwise the process's memory says nothing about this worker's tasks."""
    others = [*distributed.Scheduler._instances, *distributed.Worker._instances]
    return all(other is worker or other.status.name in ("closed", "failed") for other in others)


def limit(worker: Any) -> int:
    return int(min(worker.memory_manager.memory_limit or MEMORY_LIMIT, MEMORY_LIMIT))


def fatal_level(worker: Any) -> int:
    """Where its nanny ends it, or else the kernel."""
    share = dask.config.get("distributed.worker.memory.terminate")
    has_a_limit = worker.nanny and share and worker.memory_manager.memory_limit
    return int(share * limit(worker) if has_a_limit else MEMORY_LIMIT)


def results_bytes(worker: Any) -> int:
    return int(worker.state.nbytes - getattr(worker.data, "spilled_total", (0,))[0])


def incoming_bytes(worker: Any) -> int:
    return int(worker.state.transfer_incoming_bytes)


def outgoing_bytes(worker: Any) -> int:
    return int(worker.transfer_outgoing_bytes)


def _shuffles(worker: Any) -> list[Any]:
    plugin = worker.plugins.get("shuffle")
    return list(plugin.shuffle_runs._runs) if hasattr(plugin, "shuffle_runs") else []


def _is_in_memory(run: Any) -> bool:
    return not hasattr(run._disk_buffer, "directory")


def shuffle_bytes(worker: Any) -> int:
    total = 0
    for run in _shuffles(worker):
        stored = run._disk_buffer
        total += run._comm_buffer.bytes_memory + stored.bytes_memory
        total += max(0, stored.bytes_written - stored.bytes_read) if _is_in_memory(run) else 0
    return total


def shuffled_bytes(worker: Any) -> int:
    return sum(run._comm_buffer.bytes_total + run._disk_buffer.bytes_total for run in _shuffles(worker))


def shuffle_facts(worker: Any) -> dict[str, Any] | None:
    runs = _shuffles(worker)
    if not runs:
        return None
    return {"rechunk": "Rechunk" in type(runs[0]).__name__, "in_memory": any(map(_is_in_memory, runs))}


def partition_bytes(worker: Any, key: Any) -> tuple[int, int] | None:
    """What one output of a shuffle has on this worker's disk, and the median of the others."""
    runs = [run for run in _shuffles(worker) if not _is_in_memory(run)]
    if len(runs) != 1 or type(key) is not tuple:
        return None
    try:
        sizes = {entry.name: entry.stat().st_size for entry in os.scandir(runs[0]._disk_buffer.directory)}
    except OSError:
        return None
    own = sizes.pop("_".join(map(str, key[1:])), None)
    return None if own is None else (own, statistics.median_low(sizes.values()) if sizes else 0)


def unreachable_peers(worker: Any) -> list[str]:
    """While it only waits for data, the workers to which it has failed to connect, or is still connecting.

    Dask waits for ever for the handshake of a port that accepts and then says nothing.
    """
    state = worker.state
    if state.executing or not (state.in_flight_workers or state.missing_dep_flight):
        return []
    fetches: dict[str, str] = {}
    for entry in islice(reversed(state.log), _LOG_ENTRIES):
        if entry[0] in ("gather-dep-failed", "receive-dep"):
            fetches.setdefault(entry[1], entry[0])
    failed = [peer for peer, outcome in fetches.items() if outcome == "gather-dep-failed"]
    connecting = [peer for peer in state.in_flight_workers if peer not in failed]
    return [peer for peer in failed + connecting if not worker.rpc.occupied.get(peer)][:8]


def set_metric(worker: Any, name: str, metric: Callable[[Any], Any] | None) -> None:
    """In a new dict: a heartbeat that awaits a metric is going through the old one, and a change closes the worker."""
    others = {known: function for known, function in worker.metrics.items() if known != name}
    worker.metrics = others if metric is None else others | {name: metric}


class TaskLock:
    """Stands in for the lock that a task's thread takes just before its task, and just after it.

    That costs less than a plugin's ``transition``, runs on the task's own thread, and adds no frame to a traceback.
    """

    def __init__(self, worker: Any, on_release: Callable[[], None]) -> None:
        self._worker, self._lock, self._on_release = worker, worker.active_threads_lock, on_release
        worker.active_threads_lock = self

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        self._on_release()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lock, name)

    def remove(self) -> None:
        self._on_release = lambda: None
        if self._worker.active_threads_lock is self:
            self._worker.active_threads_lock = self._lock


def threads_of(worker: Any) -> int:
    return int(worker.state.nthreads)


def next_work(worker: Any) -> str | None:
    """What its free threads wait for. None if the scheduler can tell: it is paused, or tasks wait for a resource."""
    state = worker.state
    if not state.running or state.constrained:
        return None
    return "worker_loop" if state.ready else "fetching" if state.waiting else "scheduler"


def watch_tables(on_table: Callable[[int], None]) -> Callable[[], None]:
    """Dask measures each result on its task's thread. Returns what undoes this."""
    original = distributed.worker.sizeof

    def sizeof(result: Any, *args: Any, **kwargs: Any) -> Any:
        if is_a_table(result):
            with contextlib.suppress(Exception):
                on_table(len(result))
        return original(result, *args, **kwargs)

    def undo() -> None:
        if distributed.worker.sizeof is sizeof:
            distributed.worker.sizeof = original

    distributed.worker.sizeof = sizeof
    return undo
