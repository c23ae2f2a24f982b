"""Reads a stack: which line of the user's code called Dask, and whether Dask is still building a graph."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import FrameType

from dask_vitals.probe.core.stacks import Stack

_DASK = ("dask", "distributed", "dask_expr", "dask_vitals")
_ENTRIES = ("compute", "persist", "optimize")
# In these, the graph has been handed over, to a cluster or a local scheduler, or its results are being joined.
_SUBMITTED = ("sync", "gather", "get_async", "wait", "finalize", "concatenate3", "_concat")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_DASK_FOLDERS = tuple(
    os.path.dirname(module.__file__ or "") + os.sep for name in _DASK if (module := sys.modules.get(name))
)


@lru_cache(maxsize=4096)
def _owner(filename: str) -> str:
    if filename.startswith(_DASK_FOLDERS) or f"{os.sep}dask_expr{os.sep}" in filename:
        return "dask"
    installed = "site-packages" in filename or "dist-packages" in filename
    return "installed" if installed else "python" if filename.startswith((_STANDARD_LIBRARY, "<frozen")) else "user"


def site_of(innermost_first: Iterable[tuple[str, int]]) -> str | None:
    """The user's own file and line, or else those of the installed package that called Dask."""
    fallback = None
    for filename, line in innermost_first:
        owner = _owner(filename)
        if owner == "user" or (owner == "installed" and fallback is None):
            fallback = f"{os.path.basename(filename)}:{line}"
            if owner == "user":
                break
    return fallback


def _frames(frame: FrameType | None) -> Iterator[tuple[str, int]]:
    while frame is not None:
        yield frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back


def own_site() -> str | None:
    return site_of(_frames(sys._getframe(1)))


def building_site(stack: Stack) -> str | None:
    """Where the call was made, if this stack is between compute() and submission."""
    in_dask = [(depth, code.co_name) for depth, (code, _) in enumerate(stack) if _owner(code.co_filename) == "dask"]
    entry = next((depth for depth, name in in_dask if name in _ENTRIES), None)
    if entry is None or any(name in _SUBMITTED for depth, name in in_dask if depth > entry):
        return None
    return site_of((code.co_filename, line) for code, line in reversed(stack[:entry])) or "unknown"
