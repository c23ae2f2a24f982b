"""What a script under ``dask-vitals run`` did outside its jobs. It is handed to ``run``, and is in no recording."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class ScriptPlace:
    """A line of the user's on the main thread."""

    site: str
    function: str
    call: str | None = None  # What it had called in a library, or in Dask.
    is_in_dask: bool = False
    is_blocked: bool = False  # At one of Dask's locks, queues or events.
    eager_at: str | None = None  # A line above it that calls the function inside ``delayed(...)``.
    lacks_a_guard: bool = False  # It starts workers, and each of them would run it again.


@dataclass(frozen=True)
class ScriptLine:
    place: ScriptPlace
    seconds: float


@dataclass(frozen=True)
class Script:
    launch: str = ""
    lines: tuple[ScriptLine, ...] = ()
    last: ScriptPlace | None = None  # Where it raised, or else where it was last seen.
    exception: str | None = None
    rss: int = 0
    memory_limit: int = 0
    in_jobs: float = 0.0  # The seconds for which it waited for a job, inside Dask.
