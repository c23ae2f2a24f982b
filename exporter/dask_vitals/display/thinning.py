"""Picks what fits on one page."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from dask_vitals.model import MemorySpike, Recording, TimelinePoint

MOST_CHARTS = 30
_MOST_POINTS = 7000
_MEASURES = tuple(map(attrgetter, ("rss", "tasks", "lag", "worker_rss", "busy", "full")))
_KEPT_OF_A_STRETCH = len(_MEASURES) + 1


def _extremes(points: Sequence[TimelinePoint]) -> list[TimelinePoint]:
    return [min(points, key=_MEASURES[0]), *(max(points, key=measure) for measure in _MEASURES)]


def thinned(recording: Recording, recordings: int) -> Recording:
    """With its share of a page's points: the extremes of each stretch, and the top of each spike."""
    points, most = recording.timeline, _MOST_POINTS // min(recordings, MOST_CHARTS)
    if len(points) <= 2 * most:
        return recording
    length = -(-len(points) * _KEPT_OF_A_STRETCH // most)
    kept = [points[0], points[-1]]
    for at in range(0, len(points), length):
        kept += _extremes(points[at : at + length])
    times = [point.time for point in points]
    largest = sorted(
        (e for e in recording.episodes if isinstance(e, MemorySpike)), key=lambda spike: -spike.growth_bytes
    )
    for spike in largest[: most // 2]:
        during = points[bisect_left(times, spike.started) : bisect_right(times, spike.started + spike.duration + 1)]
        kept += [max(during, key=_MEASURES[0])] if during else []
    wanted = set(map(id, kept))
    return replace(recording, timeline=tuple([point for point in points if id(point) in wanted]))
