"""Picks what fits on one page."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from dask_vitals.model import Pulse, Recording, Rise

MOST_CHARTS = 30
_MOST_PULSES = 7000
_MEASURES = tuple(map(attrgetter, ("rss", "tasks", "lag", "worker_rss", "busy")))
_KEPT_OF_A_STRETCH = len(_MEASURES) + 1


def _extremes(pulses: Sequence[Pulse]) -> set[Pulse]:
    return {min(pulses, key=_MEASURES[0]), *(max(pulses, key=measure) for measure in _MEASURES)}


def thinned(recording: Recording, recordings: int) -> Recording:
    """With its share of a page's points: the extremes of each stretch, and the top of each spike."""
    pulses, most = recording.pulses, _MOST_PULSES // min(recordings, MOST_CHARTS)
    if len(pulses) <= 2 * most:
        return recording
    length = -(-len(pulses) * _KEPT_OF_A_STRETCH // most)
    kept = {pulses[0], pulses[-1]}.union(*(_extremes(pulses[at : at + length]) for at in range(0, len(pulses), length)))
    times = [pulse.time for pulse in pulses]
    rises = sorted((e for e in recording.episodes if isinstance(e, Rise)), key=lambda rise: -rise.growth_bytes)
    for rise in rises[: most // 2]:
        during = pulses[bisect_left(times, rise.started) : bisect_right(times, rise.started + rise.duration + 1)]
        kept.update([max(during, key=_MEASURES[0])] if during else [])
    return replace(recording, pulses=tuple(pulse for pulse in pulses if pulse in kept))
