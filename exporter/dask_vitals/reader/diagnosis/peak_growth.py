"""How a task's peak grows with its input, going by the tasks that have finished."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import linear_regression

from dask_vitals.model import MiB

_LEAST_PEAK = 8 * MiB  # A smaller one is lost in what the allocator had kept.
_LEAST_POINTS = 3  # Any two lie on some curve.
_LEAST_RANGE = 1.4  # Of their inputs. Over less, a square looks like a line.
_MOST_SCATTER = 1.35  # Between the highest and the lowest, once the input is allowed for.
POWERS = {1: "in step with", 2: "with the square of", 3: "with the cube of"}


@dataclass(frozen=True)
class PeakGrowth:
    power: int
    factor: float

    def peak_for(self, inputs: int) -> int:
        return int(self.factor * inputs**self.power)


def fitted(points: Sequence[Sequence[int]]) -> PeakGrowth | None:
    """Each point is an input and its peak, in bytes. None unless a whole power fits them all."""
    usable = [(point[0], point[1]) for point in points if len(point) == 2 and point[0] > 0 and point[1] >= _LEAST_PEAK]
    if len(usable) < _LEAST_POINTS or max(usable)[0] < _LEAST_RANGE * min(usable)[0]:
        return None
    slope, _ = linear_regression([math.log(inputs) for inputs, _ in usable], [math.log(peak) for _, peak in usable])
    if (power := round(slope)) not in POWERS:
        return None
    # A sample can miss part of a peak and never adds to one, so the lowest third is left out.
    factors = sorted(peak / inputs**power for inputs, peak in usable)[(len(usable) - 1) // 3 :]
    return PeakGrowth(power, factors[-1]) if factors[-1] <= _MOST_SCATTER * factors[0] else None
