"""Reads a stack: which line of the user's code called Dask, and whether Dask is still building a graph."""

from __future__ import annotations

import getpass
import os
import socket
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import FrameType
from typing import Any

from dask_vitals.client import names
from dask_vitals.common.host.owner import user_id
from dask_vitals.model import NAME_FIELD, ORIGIN_FIELD, PERSIST_FIELD, SITE_FIELD
from dask_vitals.scheduler.core.origins import library_of
from dask_vitals.scheduler.core.stacks import Stack, stacks
from dask_vitals.scheduler.core.weighing import module_of
from dask_vitals.worker.owners import DASK, PYTHON, USER, is_a_library, owner_of_file
from dask_vitals.worker.tokens import token_of

_ENTRIES = ("compute", "persist", "optimize")
# In these, the graph has been handed over, to a cluster or a local scheduler, or its results are being joined.
_SUBMITTED = ("sync", "gather", "get_async", "wait", "finalize", "concatenate3", "_concat")


def is_the_users(filename: str) -> bool:
    return owner_of_file(filename) == USER


def shell() -> Any:
    """IPython's, if this program runs in one."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def cells() -> dict[str, int]:
    """In IPython, a cell's code has a made-up file name, which the shell maps to its number."""
    return getattr(getattr(shell(), "compile", None), "_filename_map", {})


def site_in(filename: str, line: int) -> str:
    cell = cells().get(filename)
    return f"{os.path.basename(filename) if cell is None else f'In[{cell}]'}:{line}"


def place(filename: str, line: int) -> str:
    """For a line that may name a job."""
    names.note(site := site_in(filename, line), filename, line)
    return site


def site_of(innermost_first: Iterable[tuple[str, int]]) -> str | None:
    """The user's own file and line, or else those of the installed package that called Dask."""
    own, installed = _callers(innermost_first)
    return place(*found) if (found := own or installed) else None


def _callers(innermost_first: Iterable[tuple[str, int]]) -> tuple[tuple[str, int] | None, tuple[str, int] | None]:
    """The user's innermost frame, and the innermost of an installed package below that."""
    installed = None
    for frame in innermost_first:
        if (owner := owner_of_file(frame[0])) == USER:
            return frame, installed
        if is_a_library(owner) and installed is None:
            installed = frame
    return None, installed


def _waiting_in(package: str) -> tuple[str, int] | None:
    """A library may call from a thread of its own, while the user's thread waits inside it."""
    found = set()
    for stack in stacks().values():
        frames = [(code.co_filename, line) for code, line in reversed(stack)]
        own, _ = _callers(frames)
        if own and any(owner_of_file(file) == package for file, _ in frames[: frames.index(own)]):
            found.add(own)
    return found.pop() if len(found) == 1 else None


@dataclass(frozen=True)
class Origin:
    site: str | None
    library: str | None = None
    collection: str | None = None

    @property
    def plain(self) -> tuple[str | None, str | None]:
        """The scheduler may lack this package, and so cannot unpickle its types."""
        return None if self.library is None else str(self.library), self.collection

    @property
    def fields(self) -> dict[str, object]:
        """What is added to a graph's message."""
        return {SITE_FIELD: self.site, NAME_FIELD: names.of(self.site)} | (
            {ORIGIN_FIELD: self.plain} if any(self.plain) else {}
        )


def own_origin() -> Origin:
    """Of the call that this thread is making."""
    frame = sys._getframe(1)
    if caller := _direct_caller(frame):
        return _plain_origin(caller.f_code.co_filename, caller.f_lineno)
    own, installed = _callers(_frames(frame))
    if own is None and installed is None:
        return Origin(None)
    library = owner_of_file(installed[0]) if installed else None
    if library is not None:
        own = own or _waiting_in(library)
    computed, name = _collection(frame)
    return Origin(place(*(own or installed or ("", 0))), library or computed, name)


def fields_for(method: FrameType) -> dict[str, object]:
    """What to add to the graph that this method of a client is sending. A script's submit() takes one look-up."""
    if method.f_code.co_name == "submit" and not names.given.get() and (caller := method.f_back):
        return _fields_of_a_script(caller.f_code.co_filename, caller.f_lineno) or own_origin().fields
    return own_origin().fields | ({PERSIST_FIELD: True} if method.f_code.co_name == "persist" else {})


@lru_cache(maxsize=1024)
def _fields_of_a_script(filename: str, line: int) -> dict[str, object] | None:
    return Origin(place(filename, line)).fields if is_the_users(filename) and filename not in cells() else None


def _direct_caller(frame: FrameType | None) -> FrameType | None:
    """The user's frame, if that called Dask itself and computes no collection, as with submit() and result()."""
    while frame is not None and (code := frame.f_code).co_name not in _ENTRIES:
        if (owner := owner_of_file(code.co_filename)) != DASK:
            return frame if owner == USER else None
        frame = frame.f_back
    return None


def _plain_origin(filename: str, line: int) -> Origin:
    return Origin(place(filename, line)) if "IPython" in sys.modules else _script_origin(filename, line)


@lru_cache(maxsize=1024)
def _script_origin(filename: str, line: int) -> Origin:
    """A cell that is run again keeps its file name and gets a new number, so only scripts are remembered."""
    return Origin(place(filename, line))


def _collection(frame: FrameType | None) -> tuple[str | None, str | None]:
    """The library and the name of what is being computed. Dask's own message says neither."""
    library = name = None
    while frame is not None and (owner := owner_of_file(frame.f_code.co_filename)) != USER:
        if frame.f_code.co_name in _ENTRIES and owner != PYTHON:
            scope = frame.f_locals
            given = scope.get("args") if "self" not in scope else (scope["self"],)
            kind = type(first := given[0] if type(given) is tuple and given else None)
            library = library_of(module_of(kind)) or library
            if module_of(kind) == "xarray.core.dataarray" and type(first.name) is str:  # type: ignore[union-attr]
                name = first.name  # type: ignore[union-attr]
        frame = frame.f_back
    return library, None if name and token_of(name) else name  # An array that has no name takes its graph's.


def who() -> dict[str, str]:
    """The script, the user and the host."""
    notebook = os.environ.get("JPY_SESSION_NAME", "a notebook") if "ipykernel" in sys.modules else None
    script = os.path.basename(notebook or (sys.argv[0] if sys.argv else ""))
    try:
        user = getpass.getuser()
    except (OSError, KeyError, ImportError):  # A container's user may have no name.
        user = f"uid {user_id()}"
    return {"script": script if script not in ("", "-c", "-") else "python", "user": user, "host": socket.gethostname()}


def _frames(frame: FrameType | None) -> Iterator[tuple[str, int]]:
    while frame is not None:
        yield frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back


def building_site(stack: Stack) -> str | None:
    """Where the call was made, if this stack is between compute() and submission."""
    in_dask = [
        (depth, code.co_name) for depth, (code, _) in enumerate(stack) if owner_of_file(code.co_filename) == DASK
    ]
    entry = next((depth for depth, name in in_dask if name in _ENTRIES), None)
    if entry is None or any(name in _SUBMITTED for depth, name in in_dask if depth > entry):
        return None
    return site_of((code.co_filename, line) for code, line in reversed(stack[:entry])) or "unknown"
