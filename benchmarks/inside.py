"""Functions that benchmarks run inside a scheduler or a worker."""

from __future__ import annotations

import asyncio
import copy
import gc
import os
import sys
import time
from collections import Counter, defaultdict, deque
from typing import Any

_PLAIN = (dict, defaultdict, Counter, list, tuple, set, frozenset, deque, str, bytes, int, float)
longest: dict[str, float] = {}
pauses: list[float] = []
_steps: Counter[str] = Counter()
_heartbeat: dict[str, Any] = {}
_collecting = [0.0, 0.0]  # CPU time in collections so far, and the start of the present one.


def stop_timers(dask_scheduler: Any = None, dask_worker: Any = None) -> None:
    """Under Valgrind, work that follows the clock would count some fifty times over."""
    server = dask_scheduler or dask_worker
    for callback in server.periodic_callbacks.values():
        callback.stop()
    server.periodic_callbacks.clear()
    # Otherwise one full collection, falling into one round or the next, would outweigh all that is measured.
    gc.collect()
    gc.freeze()


def _probe(scheduler: Any) -> Any:
    lifecycle = sys.modules.get("dask_vitals.scheduler.lifecycle")
    return lifecycle and lifecycle.probe_of(scheduler)


def stop_probe_timers(dask_scheduler: Any) -> None:
    if probe := _probe(dask_scheduler):
        probe.pace.beat_seconds = probe.pace.tick_seconds = 3600.0
        probe.pace.rouse = probe.pace.rest = lambda: None


def allow_for_valgrind(dask_scheduler: Any) -> None:
    """Everything takes some fifty times as long there, so a quick call would pass for a slow one."""
    if _probe(dask_scheduler):
        vars(sys.modules["dask_vitals.scheduler.taps.bursts"])["_QUICK_SECONDS"] *= 50
        vars(sys.modules["dask_vitals.scheduler.core.ledger"])["_SLOW_SECONDS"] *= 50


def run_probe_timers(dask_scheduler: Any) -> None:
    """Once, since some of their work is for each graph and each gather."""
    if probe := _probe(dask_scheduler):
        for _ in probe.signals.jobs.walk():
            pass
        probe.signals.loop_timer.due = time.monotonic() + 3600
        probe._watcher.tick()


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


def time_probe(dask_scheduler: Any) -> None:
    """Track the longest CPU time of each of the probe's own entry points, less any collection inside it."""
    from dask_vitals.scheduler.core import ledger, loop_timer, slicing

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
    timed(loop_timer.LoopTimer, "_beat")
    timed(slicing.Walks, "_advance")
    timed(ledger.Ledger, "mark")
    timed(_probe(dask_scheduler)._watcher, "tick")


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


def keep_a_heartbeat(dask_scheduler: Any) -> None:
    original = dask_scheduler.handlers["heartbeat_worker"]

    def heartbeat_worker(**message: Any) -> Any:
        if not _heartbeat or len(repr(message)) > len(repr(_heartbeat)):
            _heartbeat.update(copy.deepcopy(message))
        return original(**message)

    dask_scheduler.handlers["heartbeat_worker"] = heartbeat_worker


async def simulate_heartbeats(dask_scheduler: Any, rounds: int) -> None:
    """Each simulated worker repeats the longest heartbeat of the real one, in a second for each round."""
    simulated = [address for address, worker in dask_scheduler.workers.items() if worker.status.name == "paused"]
    for _ in range(rounds):
        for address in simulated:
            message = copy.deepcopy(_heartbeat)
            message.update(address=address, now=time.time(), executing={})
            assert dask_scheduler.handlers["heartbeat_worker"](**message)["status"] == "OK"
            await asyncio.sleep(1 / len(simulated))


def probe_memory(dask_scheduler: Any) -> int:
    """The bytes of the probe's own objects, and of the containers, text and numbers that they hold."""
    gc.collect()
    seen, total = set(map(id, vars(dask_scheduler).values())), 0
    waiting = [found for found in gc.get_objects() if str(type(found).__module__).startswith("dask_vitals")]
    while waiting:
        found = waiting.pop()
        if id(found) not in seen and (type(found) in _PLAIN or str(type(found).__module__).startswith("dask_vitals")):
            seen.add(id(found))
            total += sys.getsizeof(found)
            waiting += gc.get_referents(found)
    return total


def count_steps() -> None:
    """Count the bytecode steps that this thread takes in each of the probe's functions."""

    def trace(frame: Any, event: str, _: Any) -> Any:
        if "dask_vitals" not in (path := frame.f_code.co_filename):
            return None
        frame.f_trace_opcodes = True
        _steps[f"{path.rpartition(f'probe{os.sep}')[2]} {frame.f_code.co_name}"] += event == "opcode"
        return trace

    sys.settrace(trace)


def steps() -> Counter[str]:
    sys.settrace(None)
    return _steps
