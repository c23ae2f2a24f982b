"""Gives each second that a task group has run to one job, so that shared tasks count once."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sequence
from time import monotonic
from typing import Any

from dask_vitals.common.capped import CappedDict
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.owners import owner_of
from dask_vitals.scheduler.core.slicing import Walk
from dask_vitals.scheduler.jobs.totals import JobTotals
from dask_vitals.scheduler.taps.submissions import Submission

_ADOPTED_AT_ONCE = 100
_LONGEST_CHAIN = 30
_MOST_CLOSED = 200


def _pending(group: Any) -> int:
    states = group.states
    return int(states["processing"] + states["queued"] + states["waiting"] + states["no-worker"])


class GroupTotals:
    """A group, its jobs, and its totals when they were last shared out."""

    __slots__ = ("compute", "due", "expected", "finished", "group", "is_fresh", "owners", "size", "transfer")

    def __init__(self, group: Any, job: JobTotals, is_fresh: bool) -> None:
        self.group, self.is_fresh, self.size = group, is_fresh, len(group)
        self.owners = {job: 0.0}  # With the seconds for which its tasks were seen running, and not yet credited.
        self.compute, self.transfer, self.finished = (0, 0, 0) if is_fresh else _totals(group)
        self.due = self.size if is_fresh else self.finished + _pending(group)  # What its jobs will have finished.
        self.expected = 0  # Its finished and pending tasks at the last look.
        job.open_groups += 1


def _totals(group: Any) -> tuple[int, int, int]:
    durations = internals.microseconds(group)
    # It counts the type of each result, and nothing else counts finished tasks once they are forgotten.
    return durations.get("compute", 0), durations.get("transfer", 0), sum(internals.result_types(group).values())


class Groups:
    """Futures and delayed calls of one function form one group, whichever job they belong to."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._claims: dict[Any, GroupTotals] = {}
        self._closed: dict[Any, GroupTotals] = CappedDict(_MOST_CLOSED)  # Of jobs that go on.
        self._unclaimed: deque[tuple[JobTotals, Sequence[Any]]] = deque()

    def adopt(self, job: JobTotals, submission: Submission) -> None:
        claims, fresh = self._claims, submission.new_groups
        if len(fresh) > _ADOPTED_AT_ONCE:
            self._unclaimed.append((job, fresh))
            job.open_groups += 1
        else:
            for group in fresh:
                if group not in claims:  # Another client's call may have come to it before a burst was counted.
                    claims[group] = GroupTotals(group, job, True)
        if submission.new_tasks > len(fresh) or not fresh:
            self._adopt_older(job, submission)

    def _adopt_older(self, job: JobTotals, submission: Submission) -> None:
        tasks, fresh, seen = self._scheduler.tasks, set(submission.new_groups[:_ADOPTED_AT_ONCE]), set[Any]()
        groups = [task.group for key in submission.sample if (task := tasks.get(key)) is not None]
        while groups and len(seen) < 2 * _ADOPTED_AT_ONCE:
            if (group := groups.pop()) not in seen and _pending(group):
                if group not in fresh:
                    self._join(job, group)
                groups += group.dependencies if len(group.dependencies) < _ADOPTED_AT_ONCE else ()
            seen.add(group)

    def _join(self, job: JobTotals, group: Any) -> None:
        claim = self._claims.get(group)
        if claim is None:
            self._claims[group] = GroupTotals(group, job, False)
        elif job in claim.owners:
            claim.size, claim.due = len(group), claim.due + len(group) - claim.size
        # A task that runs again before Dask has forgotten it does not make its group larger.
        elif (added := max(len(group) - claim.size, _totals(group)[2] + _pending(group) - claim.due)) > 0:
            self._share_out(claim, time.time() - monotonic(), job.last_built)
            if _pending(group) <= added:  # The others' tasks in it are done.
                self._close(claim)
                self._claims[group] = GroupTotals(group, job, False)
            else:
                claim.owners[job], claim.size, claim.due = 0.0, len(group), claim.due + added
                job.open_groups += 1
                for owner in claim.owners:
                    owner.shares_groups = True

    def settle(self, since: float) -> Walk:
        while self._unclaimed:
            job, groups = self._unclaimed.popleft()
            for group in groups:
                if group not in self._claims:
                    self._claims[group] = GroupTotals(group, job, True)
                yield
            job.open_groups -= 1
        yield from self._reopen()
        lead = time.time() - monotonic()
        for claim in list(self._claims.values()):
            if self._claims.get(claim.group) is claim:
                self._share_out(claim, lead, since)
                pending = _pending(claim.group)
                if pending + claim.finished < claim.expected and len(claim.owners) == 1:
                    next(iter(claim.owners)).dropped_tasks = True
                claim.expected = pending + claim.finished
                if not pending:
                    self._close(claim)
            yield

    def _reopen(self) -> Walk:
        """A group that was done runs again when its results are lost with a worker."""
        for group, claim in list(self._closed.items()):
            if group in self._claims or any(job.computed is not None for job in claim.owners):
                self._closed.pop(group, None)
            elif any(job.lost_workers for job in claim.owners) and (
                _pending(group) or _totals(group)[2] > claim.finished
            ):
                self._closed.pop(group, None)
                self._claims[group] = claim
                for job in claim.owners:
                    job.open_groups += 1
            yield

    def _share_out(self, claim: GroupTotals, lead: float, since: float) -> None:
        group = claim.group
        compute, transfer, finished = _totals(group)
        if finished == claim.finished:
            return
        tasks, seconds, moving = finished - claim.finished, (compute - claim.compute) / 1e6, transfer - claim.transfer
        claim.compute, claim.transfer, claim.finished = compute, transfer, finished
        owners = claim.owners
        for job, share in _shares(owners):
            job.credit(group.prefix.name, tasks * share, seconds * share, moving * share / 1e6)
            totals = job.totals(group.prefix.name)
            totals.credit_group(group.name, tasks * share, seconds * share, group.nbytes_total // finished)
            totals.note_times(max(job.first_built, group.start - lead), group.stop - lead)
            # A job that was given more than was seen of it owes that to the others.
            owners[job] = owners[job] - seconds * share if len(owners) > 1 else max(0.0, owners[job] - seconds)
            if claim.is_fresh and job is next(iter(owners)):
                job.first_run = min(job.first_run, group.start - lead)
            elif job.first_run > since:
                job.first_run = min(job.first_run, max(job.first_built, since - seconds / tasks))
            if len(owners) == 1:
                job.last_stop = max(job.last_stop, group.stop - lead)

    def _close(self, claim: GroupTotals) -> None:
        self._closed[claim.group] = self._claims.pop(claim.group)
        for job in claim.owners:
            job.open_groups -= 1

    def release(self, job: JobTotals) -> None:
        """Its groups are done, except for those that it shares."""
        for group in [group for group, claim in self._closed.items() if job in claim.owners]:
            del self._closed[group]
        if not job.open_groups:
            return
        for claim in list(self._claims.values()):
            if claim.owners.pop(job, None) is not None and not claim.owners:
                del self._claims[claim.group]

    def seen_running(self, key: Any, seconds: float) -> tuple[JobTotals, Any] | None:
        """The job and the task that a worker has been running for that long since its last word."""
        task = self._scheduler.tasks.get(key)
        if task is None or (claim := self._claims.get(task.group)) is None:
            return None
        job = self._owner(claim, task)
        claim.owners[job] += seconds
        return job, task

    def job_of(self, task: Any) -> JobTotals | None:
        claim = self._claims.get(task.group)
        return None if claim is None else self._owner(claim, task)

    def _owner(self, claim: GroupTotals, task: Any) -> JobTotals:
        jobs = list(claim.owners)
        if len(jobs) > 1:
            client = owner_of(self._scheduler, task)
            jobs = [job for job in jobs if job.client == client] or jobs
        for _ in range(_LONGEST_CHAIN if len(jobs) > 1 else 0):
            if job := next((job for job in jobs if any(task.key in keys for keys in job.keys)), None):
                return job
            if not task.dependents:
                break
            task = next(iter(task.dependents))
        return jobs[0]


def _shares(owners: dict[JobTotals, float]) -> list[tuple[JobTotals, float]]:
    """By what was seen running. With nothing seen, Dask runs the oldest job first."""
    if len(owners) > 1 and (total := sum(max(0.0, seen) for seen in owners.values())):
        return [(job, seen / total) for job, seen in owners.items() if seen > 0]
    return [(next((job for job in owners if job.computed is None), next(iter(owners))), 1.0)]
