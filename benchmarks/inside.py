"""Functions that benchmarks run inside a scheduler or a worker."""

from __future__ import annotations

import cProfile
import gc
import os
import sys
import time
import tracemalloc
from collections import defaultdict
from typing import Any

longest: dict[str, float] = {}
pauses: list[float] = []
_profile = cProfile.Profile()
_collecting = [0.0, 0.0]  # CPU time in collections so far, and the start of the present one.


def stop_timers(dask_scheduler: Any = None, dask_worker: Any = None) -> None:
    """Under Valgrind, work that follows the clock would count some fifty times over."""
    server = dask_scheduler or dask_worker
    for callback in server.periodic_callbacks.values():
        callback.stop()
    server.periodic_callbacks.clear()
    gc.collect()


def slow_probe_timers() -> None:
    from dask_vitals.probe import lifecycle
    from dask_vitals.probe.core import heartbeat, watcher

    heartbeat.BEAT_SECONDS = 3600.0
    watcher._STATUS_SECONDS = 3600.0
    # Some of a tick's work is for each graph and gather, so ticks go on, slowed about as much as the rest.
    vars(lifecycle)["TICK_SECONDS"] = 10.0


def time_collections() -> None:
    def callback(phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            _collecting[1] = time.thread_time()
        else:
            pauses.append(time.thread_time() - _collecting[1])
            _collecting[0] += pauses[-1]

    gc.callbacks.append(callback)


def collection_times() -> tuple[float, float]:
    return sum(pauses), max(pauses)


def time_probe() -> None:
    """Track the longest CPU time of each of the probe's own entry points, less any collection inside it."""
    from dask_vitals.probe.core import heartbeat, ledger, slicing, watcher

    def timed(owner: Any, name: str) -> None:
        original = getattr(owner, name)

        def wrapper(*args: Any) -> Any:
            started = time.thread_time() - _collecting[0]
            result = original(*args)
            longest[name] = max(longest.get(name, 0.0), time.thread_time() - _collecting[0] - started)
            return result

        setattr(owner, name, wrapper)

    # A thread that waits for the GIL wakes at this interval, which is CPU time without holding anything.
    sys.setswitchinterval(0.1)
    time_collections()
    timed(heartbeat.Heartbeat, "_beat")
    timed(slicing.Surveys, "_advance")
    timed(ledger.Ledger, "mark")
    timed(watcher.Watcher, "tick")


def longest_times() -> dict[str, float]:
    return longest


def add_simulated_workers(dask_scheduler: Any, count: int) -> None:
    from distributed.core import Status
    from distributed.scheduler import WorkerState

    stop_timers(dask_scheduler)
    for number in range(count):
        address = f"tcp://127.0.0.1:{number + 1}"
        worker = WorkerState(
            address=address,
            status=Status.paused,
            pid=number,
            name=number,
            nthreads=2,
            memory_limit=2**32,
            local_directory="",
            nanny=None,
            server_id=str(number),
            scheduler=dask_scheduler,
        )
        worker.metrics = {"memory": 2**30 + number, "spilled_bytes": {"memory": 0, "disk": 0}}
        dask_scheduler.workers[address] = worker


def probe_memory() -> int:
    """Bytes that the probe's own code has allocated and not freed."""
    gc.collect()
    own = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/dask_vitals/*")])
    return sum(trace.size for trace in own.traces)


def start_profile() -> None:
    _profile.enable()


def profile_shares() -> list[tuple[str, float]]:
    """By file of the probe."""
    _profile.disable()
    seconds: defaultdict[str, float] = defaultdict(float)
    for entry in _profile.getstats():
        path = getattr(entry.code, "co_filename", "")
        if "select.epoll" not in str(entry.code):
            seconds[os.path.basename(path) if "dask_vitals" in path else "Dask"] += entry.inlinetime
    total = sum(seconds.values())
    return sorted(((name, spent / total) for name, spent in seconds.items()), key=lambda item: -item[1])[:10]
