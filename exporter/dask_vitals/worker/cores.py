"""What Linux says of how this process's threads get at the cores."""

from __future__ import annotations

import os
import sys
import threading
import zlib
from collections.abc import Container
from typing import NamedTuple

from . import cgroups
from .process import read_kernel_file

_QUOTA_PERIOD_SECONDS = 0.1
_MOST_THREADS = 128
_BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")
_POOL_VARIABLES = {"polars": "POLARS_MAX_THREADS", "numba": "NUMBA_NUM_THREADS", "numexpr": "NUMEXPR_NUM_THREADS"}


class ThreadTimes(NamedTuple):
    ran: float
    queued: float  # It was ready, and waited for a core.
    turns: int  # How often it was put on a core.

    def since(self, before: ThreadTimes) -> ThreadTimes:
        return ThreadTimes(self.ran - before.ran, self.queued - before.queued, self.turns - before.turns)


def times_of(native_id: int | None) -> ThreadTimes | None:
    fields = read_kernel_file(f"/proc/self/task/{native_id}/schedstat").split()
    if len(fields) != 3 or fields[2] == "0":  # A kernel that does not keep them gives zeros.
        return None
    return ThreadTimes(int(fields[0]) / 1e9, int(fields[1]) / 1e9, int(fields[2]))


def sleeps_elsewhere(native_id: int | None) -> bool:
    """Whether it is blocked in the kernel right now, and not in the kind of wait that the GIL uses."""
    place = read_kernel_file(f"/proc/self/task/{native_id}/wchan")
    return place not in ("", "0") and "futex" not in place


def other_threads(known: Container[int | None]) -> dict[int, ThreadTimes]:
    ids = [thread for thread in map(int, os.listdir("/proc/self/task")) if thread not in known]
    return {thread: times for thread in ids[:_MOST_THREADS] if (times := times_of(thread))}


def native_ids() -> dict[int | None, int | None]:
    return {thread.ident: getattr(thread, "native_id", None) for thread in threading.enumerate()}


def pool_variables() -> list[str]:
    """Those that limit the threads of the native libraries that may be loaded."""
    return [*_BLAS_VARIABLES, *(variable for module, variable in _POOL_VARIABLES.items() if module in sys.modules)]


class Cores:
    """Those that this process may use. Workers with the same ``id`` share them."""

    def __init__(self, count: int) -> None:
        found = cgroups.locate("cpu")
        self._stat = found[0] / "cpu.stat" if found and (found[0] / "cpu.stat").exists() else None
        allowed = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
        quota = os.stat(self._stat).st_ino if self._stat and count < len(allowed) else 0
        self.count = count
        self.id = zlib.crc32(ascii((read_kernel_file("/proc/sys/kernel/random/boot_id"), allowed, quota)).encode())

    def throttled_seconds(self) -> float:
        """The time, so far, in which a CPU quota ran out."""
        if self._stat is None:
            return 0.0
        return cgroups.counters(self._stat).get("nr_throttled", 0) * _QUOTA_PERIOD_SECONDS
