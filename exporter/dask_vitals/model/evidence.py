"""What a diagnosis is given: the recording, and what was seen from outside."""

from __future__ import annotations

from dataclasses import dataclass

from dask_vitals.model.episodes import Episode
from dask_vitals.model.jobs import Job
from dask_vitals.model.records import Activity, Collection, LiveState, Run, Status, TimelinePoint


@dataclass(frozen=True)
class DeathRecord:
    """What an exporter saw of a death. Kept beside the recording."""

    noticed: float
    oom_killed: bool = False
    rss: int = 0
    silence: float = 0.0  # How long the scheduler lived on after its last live state.
    last_heard: float = 0.0  # If the recording has moved on from this, there was no death.


@dataclass(frozen=True)
class Liveness:
    """The scheduler as seen from outside, now."""

    alive: bool
    silence: float = 0.0  # Seconds since its last live state.
    stopped: bool = False
    cpu_seconds: float | None = None
    death_record: DeathRecord | None = None
    unheard: float = 0.0  # A long silence in which nothing shows whether it lives.
    loop_waits_for_gil: bool = False
    cut_off_at: float | None = None  # When the connection over which it was copied broke.


@dataclass(frozen=True)
class Recording:
    run: Run
    status: Status | None = None
    live_state: LiveState | None = None
    collection: Collection | None = None
    episodes: tuple[Episode, ...] = ()
    timeline: tuple[TimelinePoint, ...] = ()
    jobs: tuple[Job, ...] = ()

    @property
    def closed(self) -> bool:
        return self.status is not None and self.status.closed

    @property
    def activities(self) -> tuple[Activity, ...]:
        return self.live_state.activities if self.live_state else ()

    @property
    def last_heard(self) -> float:
        return max([self.run.started, *(record.time for record in (self.live_state, self.status) if record)])
