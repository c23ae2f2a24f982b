"""Says why a thread was not computing. It only calculates, from readings that it is given."""

from __future__ import annotations

from .cores import ThreadTimes


def split(seconds: float, own: ThreadTimes, others_wanted: float, switch_interval: float) -> dict[str, float]:
    """``others_wanted`` is the time for which the process's other threads ran or were ready to.

    A thread that waits for the GIL wakes at each switch interval to ask for it, while another thread is at work.
    One that waits for a lock or for I/O sleeps through. The kernel's figures lag, so a part may be below zero,
    which the next reading makes up for.
    """
    asleep = seconds - own.ran - own.queued
    for_gil = max(0.0, min(asleep, 1.25 * own.turns * switch_interval, 1.25 * others_wanted))
    # On a busy machine, each of those wakings first waits for a core.
    to_ask = own.queued * min(1.0, for_gil / switch_interval / max(1, own.turns))
    return {
        "timed": seconds,
        "cpu": own.ran,
        "core": own.queued - to_ask,
        "gil": for_gil + to_ask,
        "io": asleep - for_gil,
    }
