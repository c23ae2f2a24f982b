"""Counts the objects that the collector tracks. It pauses the scheduler, so it runs on request only."""

from __future__ import annotations

import collections
import gc
import time
from functools import partial
from typing import Any

from dask_vitals.common.host.process import is_free_threaded
from dask_vitals.worker.uncollected import next_uncollected

_count_into: Any = collections._count_elements  # type: ignore[attr-defined]


def _type_names() -> dict[int, str]:
    names: dict[int, str] = {}
    pending: list[type] = [object]
    while pending:
        kind = pending.pop()
        if id(kind) not in names:
            names[id(kind)] = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
            pending += type.__subclasses__(kind)
    return names


def _count_generation(generation: int | None) -> dict[int, int]:
    """Objects by the id of their type.

    While the list of all objects exists, another thread that is building a tuple would crash. So it is
    made, counted and dropped by one chain of C calls, during which no other thread can run.
    """
    counts: dict[int, int] = {}
    type_ids = map(partial(map, id), map(partial(map, type), map(gc.get_objects, (generation,))))
    # A collection would run Python callbacks, and with them other threads.
    next_uncollected(map(partial(_count_into, counts), type_ids))
    return counts


def take(top: int) -> dict[str, Any]:
    started = time.monotonic()
    if is_free_threaded():  # It has one generation, and gives all of it for any number.
        generations = [_count_generation(None), {}, {}]
    else:
        generations = [_count_generation(generation) for generation in range(3)]
    names, by_type = _type_names(), collections.Counter[str]()
    for counts in generations:
        for type_id, count in counts.items():
            by_type[names.get(type_id, "?")] += count
    return {
        "generations": [sum(counts.values()) for counts in generations],
        "frozen": gc.get_freeze_count(),
        "types": dict(by_type.most_common(top)),
        "pause_seconds": time.monotonic() - started,
    }
