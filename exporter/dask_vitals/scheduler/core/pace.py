"""How often the probe's timers run. Waking up is most of what they cost, so they slow down while nothing happens."""

from __future__ import annotations

from time import monotonic

from dask_vitals.model import LIVE_STATE_SECONDS

BEAT_SECONDS = 0.1
TICK_SECONDS = 0.15  # Short enough for a spike of 200 ms.
_QUIET_SECONDS = 5.0


class Pace:
    """Any thread may rouse it. A timer follows at its next turn, which is never more than a live state away."""

    def __init__(self) -> None:
        self.rouse()

    def rouse(self) -> None:
        self.resting, self._stirred = False, monotonic()
        self.beat_seconds, self.tick_seconds = BEAT_SECONDS, TICK_SECONDS

    def rest(self) -> None:
        if monotonic() - self._stirred > _QUIET_SECONDS:
            self.resting = True
            self.beat_seconds = self.tick_seconds = LIVE_STATE_SECONDS
