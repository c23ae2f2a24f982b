"""What ``dask-vitals run`` costs a script on threads, beside other profilers. It is the median of shuffled turns."""

from __future__ import annotations

import importlib.util
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.common import Row

_SCRIPT = """
import sys, time
import dask.threaded
from dask.base import get_scheduler
get_scheduler()
ready = time.time()
def timed(task, count):
    graph = {("task", number): task for number in range(count)}
    started = time.perf_counter()
    dask.threaded.get(graph, list(graph), num_workers=2)
    return time.perf_counter() - started
timed((abs, 1), 10)
print("FIGURES", ready - float(sys.argv[1]), timed((time.sleep, 0.01), 400), timed((abs, 1), 10_000))
"""
_WATCHERS = {
    "dask_vitals": ["-m", "dask_vitals", "run"],
    "pyinstrument": ["-m", "pyinstrument", "-o", "profile.txt"],
    "memray": ["-m", "memray", "run", "-q", "-f", "-o", "memray.bin"],
}
_TURNS = 7


def _figures(words: list[str], folder: str) -> list[float]:
    command, env = (
        [sys.executable, *words, "script.py", str(time.time())],
        os.environ | {"DASK_VITALS__DIRECTORY": folder},
    )
    printed = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=True).stdout
    return list(map(float, printed.partition("FIGURES")[2].split()[:3]))


def run() -> Iterator[Row]:
    ways: dict[str, list[str]] = {"bare": [], "bare again": []}
    ways |= {n: words for n, words in _WATCHERS.items() if importlib.util.find_spec(n)}
    found: dict[str, list[list[float]]] = {name: [] for name in ways}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "script.py").write_text(_SCRIPT)
        for name in [name for _ in range(_TURNS) for name in random.sample(list(ways), len(ways))]:
            found[name].append(_figures(ways[name], folder))
    for part, (measure, target) in enumerate(
        (("its start", "0.3 s"), ("tasks of 10 ms", "2%"), ("empty tasks", "10%"))
    ):
        figures = {name: median(turn[part] for turn in turns) for name, turns in found.items()}
        bare = figures.pop("bare")
        said = {name: f"{own / bare - 1:+.1%}" if part else f"{own - bare:+.2f} s" for name, own in figures.items()}
        ours, noise = said.pop("dask_vitals"), said.pop("bare again")
        yield Row(f"run: {measure}", ours, ", ".join(f"{name} {cost}" for name, cost in said.items()), noise, target)
