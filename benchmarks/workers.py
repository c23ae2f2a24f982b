"""What the workers' probe adds to a tiny task, and how near its figure for one task's peak is to the truth.

It times the probe's thread and its two calls for each task, against all the CPU time of one worker. For peaks, each
task first resets the kernel's own peak, which is then the truth. The probe reads that peak too, so a task that is not
the worker's largest so far is measured less exactly.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from statistics import median
from typing import Any

import dask_vitals
from benchmarks.common import Row, cluster
from benchmarks.cpu import tiny_tasks
from tests import peaks

TASKS, ROUNDS = 3000, 5


def _probes_own_seconds(dask_worker: Any) -> tuple[float, float]:
    """The CPU time of its thread so far, and of the two calls that it adds to a task."""
    import threading

    thread = next(thread for thread in threading.enumerate() if thread.name == "dask-vitals")
    own = time.clock_gettime(time.pthread_getcpuclockid(thread.ident or 0))

    def edges(lock: Any) -> float:
        keys, ident, started = dask_worker.active_threads, threading.get_ident(), time.thread_time()
        for _ in range(50_000):
            with lock:
                keys[ident] = "key"
            with lock:
                del keys[ident]
        return (time.thread_time() - started) / 50_000

    return own, edges(dask_worker.active_threads_lock) - edges(threading.Lock())


def _cost() -> Row:
    """Two workers' CPU times differ by more than the whole effect, so the probe's parts are timed by themselves."""
    with cluster(spawn_exporter="false") as made:
        client, shares, each = made.start(workers=1).client(), [], 0.0

        def ask(function: Any) -> Any:
            return next(iter(client.run(function).values()))

        for _ in range(ROUNDS):
            (thread_before, _), before = ask(_probes_own_seconds), ask(time.process_time)
            tiny_tasks(client, TASKS)
            each = (ask(time.process_time) - before) / TASKS
            thread_after, edges = ask(_probes_own_seconds)
            shares.append((edges / each, (thread_after - thread_before) / TASKS / each))
    calls, thread = (median(part) for part in zip(*shares, strict=True))
    ours = f"{calls + thread:+.2%}: {calls:.2%} at its start and end, {thread:.2%} in the thread"
    return Row("A worker's CPU time for a tiny task", ours, f"{each * 1e6:.0f} µs in all", "", "1%")


def run() -> Iterator[Row]:
    yield _cost()
    with cluster(spawn_exporter="false") as made:
        dask_vitals.watch(client := made.start(workers=1).client())
        for name, (found, truth, seconds) in peaks.measure(client).items():
            yield Row(
                f"Peak of a {name} task of {seconds:.2f} s", f"{found / truth - 1:+.1%}", f"{truth:,} B", "", "15%"
            )
