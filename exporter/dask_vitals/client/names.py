"""What makes a job, and a run of a program, the same as an earlier one."""

from __future__ import annotations

import linecache
import os
import sys
import time
import zlib
from contextvars import ContextVar
from functools import lru_cache

from dask_vitals.common.capped import CappedDict

given: ContextVar[str | None] = ContextVar("dask_vitals_job", default=None)
_by_site: dict[str, str] = CappedDict(5000)
_LAUNCHED = time.time()
_PACKAGES = ("dask", "numpy", "pandas", "pyarrow", "xarray", "zarr", "scipy", "flox", "lsdb")


@lru_cache(4096)
def note(site: str, filename: str, line: int) -> None:
    """By the line's own text, which an edit elsewhere does not change. The text itself may be private."""
    if text := linecache.getline(filename, line).strip():
        place = "cell" if site.startswith("In[") else os.path.basename(filename)
        _by_site[site] = f"{place}#{zlib.crc32(text.encode(errors='replace')):08x}"


def of(site: str | None) -> str | None:
    return given.get() or _by_site.get(site or "")


def launch() -> str:
    """Of this process."""
    return f"{int(_LAUNCHED * 1000):x}-{os.getpid():x}"


def packages() -> dict[str, str]:
    versions = {name: vars(sys.modules[name]).get("__version__") for name in _PACKAGES if name in sys.modules}
    return {"python": sys.version.split()[0]} | {name: v for name, v in versions.items() if type(v) is str}
