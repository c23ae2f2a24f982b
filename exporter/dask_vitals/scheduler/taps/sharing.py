"""Whether the scheduler shares its process with the user's own code, as of now."""

from __future__ import annotations

import contextlib
import threading

from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.ledger import Ledger
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.core.slicing import Walk


class Sharing(Signal):
    name, provides = "sharing", "whether your own code runs in the scheduler's process"
    period = 0.5

    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self._ledger = ledger

    def install(self) -> None:
        self._look()

    def walk(self) -> Walk:
        self._look()
        return iter(())

    def _look(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            self._ledger.shared_process = True
            return
        with contextlib.suppress(RuntimeError):  # Another thread is making one just now.
            # Closed ones stay in these sets until they are collected.
            guests = [
                *internals.clients_in_process(),
                *internals.workers_in_process(),
                *internals.clusters_in_process(),
            ]
            states = (getattr(guest, "status", "closed") for guest in guests)
            self._ledger.shared_process = any(getattr(state, "name", state) != "closed" for state in states)
