"""Shares the reading of a large folder among processes."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

from dask_vitals.model import MiB

Result = TypeVar("Result")
_WORTH_BYTES = 32 * MiB
_MOST_PROCESSES = 4  # A login node has many cores, and many users.


def _processes(files: Sequence[Path]) -> int:
    """Only a fork starts quickly enough to pay, and that is safe only on Linux, in a program of one thread."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return 1
    stored = 0
    for file in files:
        with contextlib.suppress(OSError):  # Reading it will say why.
            stored += file.stat().st_blocks * 512
    return min(_MOST_PROCESSES, len(files), len(os.sched_getaffinity(0))) if stored >= _WORTH_BYTES else 1


@contextlib.contextmanager
def mapped(read: Callable[[Path], Result], files: Sequence[Path]) -> Iterator[Iterator[Result]]:
    """The results, in the order of the files."""
    if (processes := _processes(files)) < 2:
        yield map(read, files)
        return
    leave_ctrl_c_to_us = signal.signal, (signal.SIGINT, signal.SIG_IGN)
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), *leave_ctrl_c_to_us)
    try:
        yield pool.map(read, files, chunksize=1 + len(files) // 50)
    finally:
        pool.shutdown(cancel_futures=True)
