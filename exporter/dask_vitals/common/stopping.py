"""What a program that runs until it is stopped needs."""

from __future__ import annotations

import logging
import signal
import threading
from collections.abc import Callable


def log_to_terminal() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.WARNING)
    logging.getLogger("dask_vitals").setLevel(logging.INFO)


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # Under nohup, SIGHUP is ignored on purpose.
        if hasattr(signal, name) and (name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN):
            # From a thread, since the main one may hold the event's lock when the signal lands.
            signal.signal(getattr(signal, name), lambda *_: threading.Thread(target=stop.set).start())
    return stop


def run_until(stop: threading.Event, tick: Callable[[], float]) -> None:
    """``tick`` gives the seconds until its next call."""
    while not stop.wait(tick()):
        pass
