"""Names and sizes of a user's objects, and of where they came from. Never their values."""

from __future__ import annotations

from dataclasses import dataclass, field

from dask_vitals.model.worker_memory import Built


@dataclass(frozen=True)
class ObjectSummary:
    """Objects that are alike, such as the chunks of one array."""

    type: str | None
    count: int | None = None
    bytes: int | None = None  # Of them all.
    shape: tuple[int, ...] | None = None  # Of one piece.
    dtype: str | None = None
    task: str | None = None
    role: str | None = None
    name: str | None = None


@dataclass(frozen=True)
class Contents:
    """What is known of a graph or a transfer beyond its size."""

    things: tuple[ObjectSummary, ...] = ()  # The largest first.
    operations: dict[str, int] = field(default_factory=dict)  # The task names that make most of a graph.
    library: str | None = None
    collection: str | None = None  # Its own name, such as a DataArray's.
    cut: Built | None = None  # The line that made most of its tasks.
    made: Built | None = None  # The line that put a graph's data in, or made a result so large.
    client_seconds: float = 0.0  # That the client took to build and serialise it.
