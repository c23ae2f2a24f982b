"""Records in, incidents out, with no I/O and no clock.

A verdict needs measured bytes or time that account for the symptom. Otherwise it is ``unknown``.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from dask_vitals.diagnosis import deaths, leaks, refusals, spikes, stalls, waiting, workers
from dask_vitals.model import (
    ClientWait,
    Climb,
    Departures,
    Episode,
    Failures,
    Incident,
    Recording,
    Refusal,
    Rise,
    Run,
    Sighting,
    Stall,
    Starvation,
)

_DIAGNOSERS: dict[type[Episode], Callable[[Run, Any], list[Incident]]] = {
    Rise: spikes.diagnose,
    Climb: leaks.diagnose,
    Departures: workers.diagnose,
    Failures: workers.diagnose_failures,
    Starvation: waiting.diagnose_starvation,
    ClientWait: waiting.diagnose_client,
    Refusal: refusals.diagnose,
}


def diagnose(recording: Recording, sighting: Sighting) -> list[Incident]:
    """The recording's incidents, oldest first."""
    episodes = stalls.with_silence(recording, sighting)
    # The status says whether it closed, so without one that is unknown.
    died = not sighting.alive and recording.status is not None and not recording.closed
    diagnosers = dict(_DIAGNOSERS)
    diagnosers[Stall] = partial(stalls.diagnose, alive=sighting.alive)
    incidents = [incident for episode in episodes for incident in diagnosers[type(episode)](recording.run, episode)]
    if not sighting.alive:
        incidents = [replace(incident, ongoing=False, settled=True) for incident in incidents]
    if died:
        incidents.append(deaths.diagnose(replace(recording, episodes=episodes), sighting))
    return sorted(incidents, key=lambda incident: incident.started)
