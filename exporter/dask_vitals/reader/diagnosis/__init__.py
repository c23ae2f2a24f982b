"""Records in, incidents out, with no I/O and no clock.

A verdict needs measured bytes or time that account for the symptom. Otherwise it is ``unknown``.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from dask_vitals.model import (
    LOCAL,
    Dismissal,
    Episode,
    Incident,
    JobEnd,
    JobFailure,
    Kind,
    Liveness,
    Outcome,
    Recording,
    Severity,
    Stall,
)
from dask_vitals.reader.diagnosis import deaths, errors, interruptions, phrases, silence, stalls
from dask_vitals.reader.diagnosis.kinds import KINDS

_DIAGNOSERS = {episode: diagnoser for diagnoser in KINDS.values() for episode in diagnoser.episodes}


def diagnose(recording: Recording, liveness: Liveness, earlier: tuple[Episode, ...] = ()) -> list[Incident]:
    """The recording's incidents, oldest first. ``earlier`` episodes were judged before, and only explain a death."""
    run, is_local = recording.run, recording.run.address == LOCAL
    episodes = _of_a_local_run(recording, liveness) if is_local else silence.with_silence(recording, liveness)
    incidents = [incident for episode in episodes for incident in _of_episode(recording, episode, liveness.alive)]
    if not liveness.alive:
        incidents = [incident.but(ongoing=False, settled=True) for incident in incidents]
    # The status says whether it closed, so without one that is unknown.
    if (status := None if is_local else recording.status) and not liveness.alive and not recording.closed:
        whole = replace(recording, episodes=earlier + episodes)
        death = _of_end(Kind.DEATH, recording, lambda: deaths.diagnose(whole, liveness))
        incidents.append(phrases.with_caller(death, status.callers))
    elif status and liveness.unheard:
        incidents.append(_of_end(Kind.SILENCE, recording, lambda: deaths.diagnose_silence(recording, liveness)))
    incidents.sort(key=lambda incident: incident.started)
    return [phrases.finished(run, incident) for incident in incidents]


def _of_a_local_run(recording: Recording, liveness: Liveness) -> tuple[Episode, ...]:
    """It has no scheduler to freeze or die. What counts is the job that its process died in."""
    ended = tuple(episode for episode in recording.episodes if not episode.ongoing)
    running = [one for one in recording.episodes if isinstance(one, JobFailure) and one.ongoing and not liveness.alive]
    return ended + tuple(map(_cut_short, running))


def _cut_short(failure: JobFailure) -> JobFailure:
    record = replace(failure.record, state=Outcome.INTERRUPTED, end=JobEnd(ended_program=True))
    return replace(failure, record=record, job=failure.job and replace(failure.job, state=record.state))


def dismissals(recording: Recording, incidents: Sequence[Incident]) -> list[Dismissal]:
    """Each episode that gave none of the ``incidents``, with the reason."""
    judged = {incident.key.partition("/")[0] for incident in incidents}
    return [
        Dismissal(diagnoser.kind, recording.run.cluster, episode.started, episode.duration, diagnoser.dismissal)
        for episode in recording.episodes
        if recording.run.address != LOCAL
        if str(episode.id) not in judged and not _of_episode(recording, episode, alive=True)
        for diagnoser in [_DIAGNOSERS[type(episode)]]
    ]


def _of_episode(recording: Recording, episode: Episode, alive: bool) -> list[Incident]:
    diagnoser = _DIAGNOSERS[type(episode)]
    judge = diagnoser.episodes[type(episode)]
    if isinstance(episode, Stall):
        judge = partial(stalls.diagnose, alive=alive)
    try:
        return [phrases.with_caller(incident, episode.callers) for incident in judge(recording.run, episode)]
    except Exception as error:
        return [diagnoser.incident(recording.run, episode, errors.verdict(diagnoser.kind, episode, error))]


def _of_end(kind: Kind, recording: Recording, judge: Callable[[], Incident]) -> Incident:
    try:
        return interruptions.instead_of(judge(), recording)
    except Exception as error:
        end = Episode(0, recording.last_heard, 0.0, False)
        return KINDS[kind].incident(
            recording.run, end, errors.verdict(kind, end, error), key=kind, severity=Severity.CRITICAL
        )
