"""Says whose code a file holds. The client, the scheduler and the workers all ask here."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
from functools import lru_cache

USER, PYTHON, DASK = "<user>", "<python>", "<dask>"

# Dask, what it runs on, and we.
_PART_OF_DASK = (
    *("dask", "distributed", "dask_expr", "toolz", "cytoolz", "tlz", "tornado", "zict", "sortedcontainers", "msgpack"),
    "dask_vitals",
)
_INSTALLED = re.compile(r".*(?:site|dist)-packages[/\\](\w+)")
_OF_THIS_PYTHON = (os.path.join(sysconfig.get_path("stdlib"), ""), "<frozen", "<__array_function__")
_CYTHON = (".pyx", ".pxi", ".pxd")
_OF_ANY_PYTHON = re.compile(r"[/\\]lib[/\\]python\d|\\Lib\\")  # A stack may come from another machine.


@lru_cache(4096)
def owner_of_file(file: str) -> str:
    """``USER``, ``PYTHON``, ``DASK``, or the name of an installed library."""
    if installed := _INSTALLED.match(file):
        return DASK if installed[1] in _PART_OF_DASK else installed[1]
    if file.endswith(_CYTHON) and not os.path.isabs(file):  # A traceback gives it as it was compiled.
        return file.partition("/")[0] if "/" in file else PYTHON
    checkouts = (path for name in _PART_OF_DASK for path in getattr(sys.modules.get(name), "__path__", ()))
    if file.startswith(("<dask-vitals>", *(os.path.join(path, "") for path in checkouts))):
        return DASK
    return PYTHON if file.startswith(_OF_THIS_PYTHON) or _OF_ANY_PYTHON.search(file) else USER


def is_a_library(owner: str) -> bool:
    return owner not in (USER, PYTHON, DASK)
