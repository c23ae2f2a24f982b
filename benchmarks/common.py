from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import psutil

from tests.harness.cluster import Cluster

MB = 10**6
PROBED, BARE = ("dask_vitals",), ()


@dataclass(frozen=True)
class Row:
    measure: str
    ours: str
    other: str = ""
    noise: str = ""
    target: str = ""


@contextmanager
def cluster(**settings: Any) -> Iterator[Any]:
    settings.setdefault("stall_threshold", "3s")  # The product's own. The tests' is far longer.
    with tempfile.TemporaryDirectory() as home, closing(Cluster(Path(home), **settings)) as made:
        made.may_fork = False  # A forked scheduler would have the probe's modules even when it is bare.
        yield made


def change(value: float, base: float) -> str:
    return f"{value / base - 1:+.2%}"


def against_bare(measure: str, figures: Sequence[float], unit: str, target: str) -> Row:
    """``figures`` are from two bare schedulers and a probed one."""
    bare, again, ours = figures
    base = (bare + again) / 2
    return Row(measure, change(ours, base), f"bare: {base:,.0f} {unit}".rstrip(), change(again, bare), target)


def cpu_seconds(pid: int) -> float:
    """From the kernel's count of nanoseconds, since the usual one goes in steps of 10 ms."""
    if not psutil.LINUX:
        return float(sum(psutil.Process(pid).cpu_times()[:2]))
    return time.clock_gettime((~pid << 3) | 2)  # Linux's id for another process's CPU clock.


def graph_of(tasks: int) -> Any:
    """A sum over single-element chunks has 7/3 tasks for each chunk."""
    return da.arange(tasks * 3 // 7, chunks=1).sum()
