"""Samples a script's main thread, for the time and the errors that belong to no job."""

from __future__ import annotations

import atexit
import linecache
import os
import re
import sys
import threading
from heapq import nlargest
from itertools import pairwise
from pathlib import Path
from time import monotonic

import psutil
from distributed.system import MEMORY_LIMIT

from dask_vitals.client import calls, names
from dask_vitals.common.recording import codec
from dask_vitals.model import Script, ScriptLine, ScriptPlace
from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.worker import frames
from dask_vitals.worker.owners import DASK, USER, owner_of_file
from dask_vitals.worker.uncollected import read_stacks

_LOOK_SECONDS, _FAREWELL_SECONDS = 0.2, 2.0
_MOST_PLACES, _MOST_SAVED = 1000, 20
_BLOCKS = tuple(
    os.path.join("distributed", f"{name}.py")
    for name in ("event", "lock", "multi_lock", "queues", "semaphore", "variable")
)
_WAITS = ("acquire", "__enter__", "wait", "get")
_WAITS_FOR_A_JOB = ("get_async", "gather", "result", "wait", "__next__", "_graph_to_futures")
_CLUSTER_START = os.path.join("distributed", "deploy", "spec.py")
_OF_THE_CLUSTER = os.path.join(os.sep, "distributed", "")


def _eager_at(own: list[frames.Frame]) -> str | None:
    for (file, line, _), (_, _, called) in pairwise(own):
        if re.search(rf"delayed\(\s*(\w+\.)*{re.escape(called)}\(", linecache.getline(file, line)):
            return calls.site_in(file, line)
    return None


def _is_importing(stack: list[frames.Frame]) -> bool:
    return any(file.startswith("<frozen importlib") for file, _, _ in stack)


def is_in_a_job(stack: list[frames.Frame]) -> bool:
    in_dask = ((file, function) for file, _, function in stack if owner_of_file(file) == DASK)
    return any(function in _WAITS_FOR_A_JOB and file.endswith(("local.py", "client.py")) for file, function in in_dask)


def place_of(stack: list[frames.Frame]) -> ScriptPlace | None:
    """``stack`` has the outermost first. None stands for an import, a job, or a cluster that starts or stops."""
    depths = [depth for depth, (file, _, _) in enumerate(stack) if owner_of_file(file) == USER]
    if not depths or is_in_a_job(stack) or _is_importing(stack):
        return None
    (file, line, function), below = stack[depths[-1]], stack[depths[-1] + 1 :]
    site, in_dask = calls.site_in(file, line), [frame for frame in below if owner_of_file(frame[0]) == DASK]
    if in_dask and in_dask[0][0].endswith(_BLOCKS) and in_dask[0][2] in _WAITS:
        return ScriptPlace(site, function, Path(in_dask[0][0]).stem, is_in_dask=True, is_blocked=True)
    if any(_OF_THE_CLUSTER in file and owner_of_file(file) == DASK for file, _, _ in stack):
        return None
    if in_dask:
        return ScriptPlace(site, function, below[0][2].strip("_"), is_in_dask=True)
    call = frames.summarise(reversed(stack))["call"]
    return ScriptPlace(site, function, call, eager_at=_eager_at([stack[depth] for depth in depths]))


def _unguarded_start(error: BaseException, stack: list[frames.Frame]) -> ScriptPlace | None:
    own = [frame for frame in stack if owner_of_file(frame[0]) == USER]
    if not own or type(error) is not RuntimeError or not any(file.endswith(_CLUSTER_START) for file, _, _ in stack):
        return None
    if any("__name__" in text for text in linecache.getlines(own[0][0])):
        return None
    return ScriptPlace(calls.site_in(*own[0][:2]), own[0][2], lacks_a_guard=True)


class MainThread:
    """It saves after each look, since the kernel may kill the script at any time."""

    def __init__(self, path: Path) -> None:
        self._path, self._process, self._ended = path, psutil.Process(), threading.Event()
        self._seconds: dict[ScriptPlace, float] = {}
        self._in_jobs = 0.0
        self._save(None)
        hook = Hook("main_thread", "the time outside jobs")
        self._thread = threading.Thread(target=hook.safe(self._keep), name="dask-vitals-script", daemon=True)
        self._thread.start()
        atexit.register(hook.safe(self._close))

    def _keep(self) -> None:
        main, looked = {threading.main_thread().ident or 0}, monotonic()
        while not self._ended.wait(_LOOK_SECONDS):
            place = place_of(stack := next(iter(read_stacks(frames.read, main).values()), []))
            seconds, looked = monotonic() - looked, monotonic()
            if is_in_a_job(stack):
                self._in_jobs += seconds
            if place and (place in self._seconds or len(self._seconds) < _MOST_PLACES):
                self._seconds[place] = self._seconds.get(place, 0.0) + seconds
            self._save(place)

    def _save(self, last: ScriptPlace | None, exception: str | None = None) -> None:
        lines = [ScriptLine(*item) for item in nlargest(_MOST_SAVED, self._seconds.items(), key=lambda item: item[1])]
        rss = self._process.memory_info().rss
        script = Script(names.launch(), tuple(lines), last, exception, rss, MEMORY_LIMIT, self._in_jobs)
        (fresh := self._path.with_suffix(".new")).write_bytes(codec.encode(script))
        fresh.replace(self._path)

    def _close(self) -> None:
        if os.getpid() != self._process.pid:
            return
        self._ended.set()
        self._thread.join(_FAREWELL_SECONDS)
        if (error := getattr(sys, "last_value", None)) is None:
            self._save(None)
        else:
            stack = frames.in_error(error)[::-1]
            self._save(place_of(stack) or _unguarded_start(error, stack), type(error).__name__)
