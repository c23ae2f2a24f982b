"""The thread behind an outlet, which tries again until a delivery succeeds."""

from __future__ import annotations

import logging
import math
import re
import threading
import time

from dask_vitals.common.text import printable
from dask_vitals.model import VitalsError

logger = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.5, 10.0


class Outlet(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.delivered = math.inf  # On the monotonic clock: nothing that was read before then is still owed.
        self.problem: str | None = None
        self._woken, self._hurried = threading.Event(), threading.Event()
        self._closing = False

    def take(self, read_at: float) -> None:
        """On the main thread, after each reading of the recordings. It must not block."""
        raise NotImplementedError

    def take_last(self, read_at: float) -> None:
        raise NotImplementedError

    def deliver(self) -> None:
        """On the outlet's thread. After a VitalsError it is called again."""
        raise NotImplementedError

    def wake(self) -> None:
        self._woken.set()

    def complain(self, problem: str) -> None:
        # A receiver's reason often quotes a time, which is new in each answer.
        if re.sub(r"\d{4,}", "", problem) != re.sub(r"\d{4,}", "", self.problem or ""):
            logger.warning("%s", printable(problem, 1000))
        self.problem = problem

    def finish(self, read_at: float) -> None:
        """The thread ends once the last word is delivered."""
        self.take_last(read_at)
        self._closing = True
        self._hurried.set()
        self.wake()

    def run(self) -> None:
        pause, closing = _FIRST_RETRY_SECONDS, False
        while not closing:
            self._woken.wait()
            self._woken.clear()
            closing = self._closing
            try:
                self.deliver()
                pause = _FIRST_RETRY_SECONDS
            except VitalsError as error:
                self.complain(str(error))
                if self._hurried.wait(pause):
                    time.sleep(_FIRST_RETRY_SECONDS)
                pause, closing = min(2 * pause, _LONGEST_RETRY_SECONDS), False
                self.wake()
