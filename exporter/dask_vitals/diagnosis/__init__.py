"""Records in, incidents out, with no I/O and no clock.

A verdict needs measured bytes or time that account for the symptom. Otherwise it is ``unknown``.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from dask_vitals.diagnosis import deaths, interruptions, phrases, stalls
from dask_vitals.diagnosis.kinds import KINDS
from dask_vitals.model import Episode, Incident, Liveness, Recording, Stall, identity

_DIAGNOSERS = {episode: judge for diagnoser in KINDS.values() for episode, judge in diagnoser.episodes.items()}


def diagnose(recording: Recording, sighting: Liveness, earlier: tuple[Episode, ...] = ()) -> list[Incident]:
    """The recording's incidents, oldest first. ``earlier`` episodes were judged before, and only explain a death."""
    episodes = stalls.with_silence(recording, sighting)
    # The status says whether it closed, so without one that is unknown.
    died = not sighting.alive and recording.status is not None and not recording.closed
    diagnosers = dict(_DIAGNOSERS)
    diagnosers[Stall] = partial(stalls.diagnose, alive=sighting.alive)
    incidents = [
        phrases.with_caller(incident, episode.callers)
        for episode in episodes
        for incident in diagnosers[type(episode)](recording.run, episode)
    ]
    if not sighting.alive:
        incidents = [replace(incident, ongoing=False, settled=True) for incident in incidents]
    if died:
        death = deaths.diagnose(replace(recording, episodes=earlier + episodes), sighting)
        death = interruptions.instead_of(death, recording)
        incidents.append(phrases.with_caller(death, recording.status.callers if recording.status else {}))
    elif sighting.unheard and recording.status is not None:
        incidents.append(interruptions.instead_of(deaths.diagnose_silence(recording, sighting.unheard), recording))
    incidents.sort(key=lambda incident: incident.started)
    run = recording.run
    return [replace(incident, id=identity(run.id, incident.key), labels=run.owner) for incident in incidents]
