"""Keeps apart schedulers that run at once under one name."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from dask_vitals.common.text import printable


@dataclass(frozen=True, order=True)
class Life:
    started: float
    ended: float  # Infinite while it surely lives.
    run_id: str
    cluster: str


def names(lives: Iterable[Life]) -> dict[Life, str]:
    """The later one gets a suffix. That follows from the recordings, so a restart renames nothing."""
    taken_until: dict[str, float] = {}
    found = {}
    for life in sorted(lives):
        name = printable(life.cluster)
        if taken_until.get(name, 0.0) > life.started:
            found[life] = f"{name}-{printable(life.run_id[-6:])}"
        else:
            found[life], taken_until[name] = name, life.ended
    return found
