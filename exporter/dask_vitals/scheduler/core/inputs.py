"""Finds a task's piece of input: its files, its number and its size. It runs none of the user's code."""

from __future__ import annotations

import gc
import re
from itertools import islice
from numbers import Integral
from pathlib import PurePath
from types import FunctionType
from typing import Any

from dask_vitals.common.text import shorten
from dask_vitals.model import Inputs
from dask_vitals.scheduler.core.weighing import NOT_DATA, container_of, module_of

# Only these count as files, since any other string in a task may be data.
_DATA_FILE = re.compile(
    r"(?:^|[/\\])([^/\\\s*?]{1,200}\.(?:csv|tsv|txt|jsonl?|parquet|parq|pq|orc|avro|feather|arrow|nc4?|zarr|h5|hdf5?"
    r"|tiff?|fits|grib2?|npy|npz|pkl|xlsx?|xml|log|png|jpe?g)(?:\.(?:gz|bz2|xz|zst|zip))?)/?(?:\?\S*)?$",
    re.IGNORECASE,
)
_MOST_VISITS, _MOST_PARTS = 400, 40
_LONGEST_CHAIN, _MOST_FILES, _MOST_INPUTS = 4, 3, 100
_SHUFFLES = re.compile(r"shuffle|hash_?join")


def _files_in(root: Any) -> set[str]:
    found, pending, seen = set(), [root], set[int]()
    while pending and len(seen) < _MOST_VISITS:
        value = pending.pop()
        kind = type(value)
        if id(value) in seen or issubclass(kind, (*NOT_DATA, FunctionType)):
            continue
        seen.add(id(value))
        if kind is str or (issubclass(kind, PurePath) and module_of(kind).startswith("pathlib")):
            if len(text := str(value)) < 2000 and (name := _DATA_FILE.search(text)):
                found.add(shorten(name[1], 60))
        elif not (base := container_of(kind)) or base.__len__(value) <= _MOST_PARTS:
            pending += gc.get_referents(value)[:_MOST_PARTS]
    return found


def files_of(task: Any) -> tuple[str, ...]:
    """Its own, or those of the line of tasks that it alone comes from. A task that names many has no one input."""
    for _ in range(_LONGEST_CHAIN):
        if found := _files_in(task.run_spec):
            return tuple(sorted(found)) if len(found) <= _MOST_FILES else ()
        if len(task.dependencies) != 1:
            break
        (task,) = task.dependencies
    return ()


def index_of(key: Any) -> tuple[int, ...]:
    """Of the task's partition or chunk. Anything else in a key may be data."""
    index = key[1:9] if type(key) is tuple else ()
    return tuple(map(int, index)) if all(isinstance(part, Integral) for part in index) else ()


def inputs_of(task: Any) -> Inputs:
    """Its peers' are the means of the groups that it depends on."""
    inputs = list(islice(task.dependencies, _MOST_INPUTS))
    scale, own, usual = len(task.dependencies) / max(1, len(inputs)), 0, 0.0
    for dependency in inputs:
        group, nbytes = dependency.group, max(0, dependency.nbytes)
        made = group.states["memory"] + group.states["released"] + group.states["forgotten"]
        own, usual = own + nbytes, usual + (max(0, group.nbytes_total - nbytes) / (made - 1) if made > 2 else nbytes)
    are_shuffled = any(_SHUFFLES.search(one.prefix.name) for one in (task, *inputs[:4]))
    return Inputs(int(own * scale), int(usual * scale), are_shuffled, len(task.group))
