"""Notices tasks that run again, and data that is sent again.

Dask names a task after its inputs, so the same name means the same work, even after it is fused into another task.
The workers sample which of those names are running, and the scheduler remembers up to 4,096 of them. Repeats of tasks
under about 25 ms are therefore undercounted, and so are those of longer ones where a slow machine is sampled less
often. The turns of a loop count together towards the 1.5 s.

Data counts as the same if most of 16 small windows of it have a checksum that the same client has sent before. Data
that changes in only a few places between two sends passes for the same. A scatter with `direct=True` is not seen.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from dask_vitals.common.capped import CappedDict
from dask_vitals.model import Resent
from dask_vitals.scheduler.core.bus import DataSent
from dask_vitals.scheduler.jobs.totals import JobTotals
from dask_vitals.scheduler.taps.submissions import Submission

_MOST_STEPS, _ALL_IDS = 4096, 2**32
_REMEMBERED_SECONDS = 3600.0
_MOST_BUFFERS, _MOST_CLIENTS = 1024, 32
_SLACK_SECONDS = 0.05  # A worker's times arrive a little late.


class _Run(NamedTuple):
    client: str | None
    site: str | None
    started: float
    ended: float


class RepeatedSteps:
    """Dask names a task after its inputs, so the same name is the same work, also when it is fused into another.

    Once there are too many, it keeps only those whose ids are low, and those stand for the rest.
    """

    def __init__(self) -> None:
        self._runs: dict[int, _Run] = {}
        self._ceiling, self._swept = _ALL_IDS, 0.0
        self._losses: list[float] = []

    def note_loss(self, when: float) -> None:
        self._losses = [*self._losses[-20:], when]

    def note(self, job: JobTotals, prefix: str, step: tuple[int, str, float, float, float]) -> None:
        number, name, seconds, started, ended = step
        self._sweep(ended)
        if number >= self._ceiling:
            return
        totals, before = job.operations[prefix], self._runs.get(number)
        totals.sampled["compared"] += seconds
        totals.sampled["steps"] += 1
        if before and any(before.started < loss < ended for loss in self._losses):
            totals.sampled["redone"] += seconds
        # One graph may hold a step twice, or try it again, and its client can do nothing about that.
        elif before and before.client == job.client and job.client and _was_asked_again(job, before, started):
            totals.repeated_steps[name] += seconds
            job.first_site = job.first_site or before.site
        site = before.site if before and before.client == job.client else job.site
        self._runs[number] = _Run(job.client, site, started, ended)

    def _sweep(self, now: float) -> None:
        if len(self._runs) >= _MOST_STEPS:
            self._ceiling //= 2
        elif now - self._swept < _REMEMBERED_SECONDS / 10:
            return
        elif len(self._runs) < _MOST_STEPS / 8:
            self._ceiling = min(_ALL_IDS, 4 * self._ceiling)
        oldest, ceiling, self._swept = now - _REMEMBERED_SECONDS, self._ceiling, now
        self._runs = {number: run for number, run in self._runs.items() if number < ceiling and run.ended > oldest}


def _was_asked_again(job: JobTotals, before: _Run, started: float) -> bool:
    first = max(before.started, before.ended - _SLACK_SECONDS)
    return job.first_built > first or any(first < built < started + _SLACK_SECONDS for built in job.builds)


class RepeatedData:
    """Scattered data is charged to its client's next graph."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int], None] = CappedDict(_MOST_BUFFERS)  # By client and fingerprint.
        self._uncharged: dict[str, Resent] = CappedDict(_MOST_CLIENTS)  # By client.

    def note(self, sent: DataSent) -> None:
        again = sum(nbytes for fingerprint, nbytes in sent.buffers.items() if (sent.client, fingerprint) in self._known)
        for fingerprint in sent.buffers:
            self._known.pop((sent.client, fingerprint), None)
            self._known[sent.client, fingerprint] = None
        if again and (share := again / sum(sent.buffers.values())) >= 0.5:
            share = 1.0 if share > 0.8 else share  # A window in a pickle misses now and then.
            resent = Resent(1, int(sent.nbytes * share), sent.seconds * share, sent.scattered, sent.site)
            self._uncharged[sent.client] = _together(self._uncharged.pop(sent.client, None), resent)

    def charge(self, job: JobTotals, graph: Submission) -> None:
        if graph.buffers:
            self.note(
                DataSent(graph.client, graph.nbytes, graph.buffers, graph.built - graph.started, False, graph.site)
            )
        if self._uncharged and (resent := self._uncharged.pop(graph.client, None)) and job.client:
            job.resent = _together(job.resent, resent)


def _together(earlier: Resent | None, later: Resent) -> Resent:
    if earlier is None:
        return later
    times, nbytes = earlier.times + later.times, earlier.nbytes + later.nbytes
    return replace(later, times=times, nbytes=nbytes, seconds=round(earlier.seconds + later.seconds, 4))
