"""What the causes of lost workers share."""

from __future__ import annotations

from dask_vitals.common.text import clock, code, count
from dask_vitals.model import Departures
from dask_vitals.reader.diagnosis.diagnoser import Alert

ONLY_ONCE = "It happened only once, and Dask runs the lost tasks again."


FEW = "Only a few workers were lost, and Dask runs their tasks again."


OUT_OF_MEMORY = Alert("DaskWorkersOutOfMemory", "Tasks are running workers out of memory.", "workers")


def lost_in(loss: Departures) -> int:
    return sum(loss.reasons.values())


def closed_over_a_task(loss: Departures) -> bool:
    return loss.load_error is not None and loss.load_error.deaths * 2 >= lost_in(loss)


def deaths_in(loss: Departures, how: str) -> str:
    """The same worker coming back and dying again is no second worker."""
    if 0 < loss.distinct < lost_in(loss):
        who = "the same worker" if loss.distinct == 1 else "workers"
        return f"Starting at {clock(loss.started)}, {who} {how} {lost_in(loss):,} times."
    return f"Starting at {clock(loss.started)}, {count(lost_in(loss), 'worker')} {how}."


def suspects_in(loss: Departures) -> str:
    return " or ".join(map(code, (loss.prefix or "?", *loss.rivals)))
