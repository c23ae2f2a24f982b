"""The time of day, except that it never goes back."""

from __future__ import annotations

import time


class SteadyClock:
    """It also counts a sleep of the machine, which the monotonic clock alone does not."""

    def __init__(self) -> None:
        self._lead = time.time() - time.monotonic()

    def now(self) -> float:
        elapsed = time.monotonic()
        self._lead = max(self._lead, time.time() - elapsed)
        return elapsed + self._lead
