"""Gives each second that a task group has run to one job, so that shared tasks count once."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sequence
from time import monotonic
from typing import Any

from dask.utils import key_split
from distributed.utils import key_split_group

from dask_vitals.probe.core.owners import owner_of
from dask_vitals.probe.core.slicing import Walk
from dask_vitals.probe.jobs.books import Book
from dask_vitals.probe.taps.submissions import Submission

_ADOPTED_AT_ONCE = 100
_LONGEST_CHAIN = 30


def _pending(group: Any) -> int:
    states = group.states
    return int(states["processing"] + states["queued"] + states["waiting"] + states["no-worker"])


class Claim:
    """A group, its jobs, and its totals when they were last shared out."""

    __slots__ = ("compute", "finished", "group", "is_fresh", "owners", "size", "transfer")

    def __init__(self, group: Any, book: Book, is_fresh: bool) -> None:
        self.group, self.is_fresh, self.size = group, is_fresh, len(group)
        self.owners = {book: 0.0}  # With the seconds for which its tasks were seen running, and not yet credited.
        self.compute, self.transfer, self.finished = (0, 0, 0) if is_fresh else _totals(group)
        book.open_groups += 1


def _totals(group: Any) -> tuple[int, int, int]:
    durations = group._all_durations_us
    # It counts the type of each result, and nothing else counts finished tasks once they are forgotten.
    return durations.get("compute", 0), durations.get("transfer", 0), sum(group._types.values())


class Groups:
    """Futures and delayed calls of one function form one group, whichever job they belong to."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._claims: dict[Any, Claim] = {}
        self._unclaimed: deque[tuple[Book, Sequence[Any]]] = deque()

    def adopt(self, book: Book, submission: Submission) -> None:
        claims, fresh = self._claims, submission.new_groups
        if len(fresh) > _ADOPTED_AT_ONCE:
            self._unclaimed.append((book, fresh))
            book.open_groups += 1
        else:
            for group in fresh:
                claims[group] = Claim(group, book, True)
        if submission.new_tasks > len(fresh) or not fresh:
            self._adopt_older(book, submission)

    def _adopt_older(self, book: Book, submission: Submission) -> None:
        tasks, seen = self._scheduler.tasks, set(submission.new_groups[:_ADOPTED_AT_ONCE])
        groups = [task.group for key in submission.sample if (task := tasks.get(key)) is not None]
        while groups and len(seen) < 2 * _ADOPTED_AT_ONCE:
            group = groups.pop()
            is_known = group in seen
            seen.add(group)
            if _pending(group) and not is_known:
                self._join(book, group)
                groups += group.dependencies if len(group.dependencies) < _ADOPTED_AT_ONCE else ()

    def _join(self, book: Book, group: Any) -> None:
        claim = self._claims.get(group)
        if claim is None:
            self._claims[group] = Claim(group, book, False)
        elif book in claim.owners:
            claim.size = len(group)
        elif added := len(group) - claim.size:
            self._share_out(claim, time.time() - monotonic(), book.last_built)
            if _pending(group) <= added:  # The others' tasks in it are done.
                self._close(claim)
                self._claims[group] = Claim(group, book, False)
            else:
                claim.owners[book], claim.size = 0.0, len(group)
                book.open_groups += 1
                for owner in claim.owners:
                    owner.shares_groups = True

    def settle(self, since: float) -> Walk:
        while self._unclaimed:
            book, groups = self._unclaimed.popleft()
            for group in groups:
                if group not in self._claims:
                    self._claims[group] = Claim(group, book, True)
                yield
            book.open_groups -= 1
        lead = time.time() - monotonic()
        for claim in list(self._claims.values()):
            if self._claims.get(claim.group) is claim:
                self._share_out(claim, lead, since)
                if not _pending(claim.group):
                    self._close(claim)
            yield

    def _share_out(self, claim: Claim, lead: float, since: float) -> None:
        group = claim.group
        compute, transfer, finished = _totals(group)
        if finished == claim.finished:
            return
        tasks, seconds, moving = finished - claim.finished, (compute - claim.compute) / 1e6, transfer - claim.transfer
        claim.compute, claim.transfer, claim.finished = compute, transfer, finished
        owners = claim.owners
        for book, share in _shares(owners):
            book.credit(group.prefix.name, tasks * share, seconds * share, moving * share / 1e6)
            # A job that was given more than was seen of it owes that to the others.
            owners[book] = owners[book] - seconds * share if len(owners) > 1 else max(0.0, owners[book] - seconds)
            if claim.is_fresh and book is next(iter(owners)):
                book.first_run = min(book.first_run, group.start - lead)
            elif book.first_run > since:
                book.first_run = min(book.first_run, max(book.first_built, since - seconds / tasks))
            if len(owners) == 1:
                book.last_stop = max(book.last_stop, group.stop - lead)

    def _close(self, claim: Claim) -> None:
        del self._claims[claim.group]
        for book in claim.owners:
            book.open_groups -= 1

    def release(self, book: Book) -> None:
        """Its groups are done, except for those that it shares."""
        for claim in list(self._claims.values()) if book.open_groups else ():
            if claim.owners.pop(book, None) is not None and not claim.owners:
                del self._claims[claim.group]

    def seen_running(self, key: Any, seconds: float) -> tuple[Book, str] | None:
        """The job and the prefix of a task that a worker has been running for that long since its last word."""
        task = self._scheduler.tasks.get(key)
        if task is None or (claim := self._claims.get(task.group)) is None:
            return None
        book = self._owner(claim, task)
        claim.owners[book] += seconds
        return book, task.prefix.name

    def _owner(self, claim: Claim, task: Any) -> Book:
        books = list(claim.owners)
        if len(books) > 1:
            client = owner_of(self._scheduler, task)
            books = [book for book in books if book.client == client] or books
        for _ in range(_LONGEST_CHAIN if len(books) > 1 else 0):
            if book := next((book for book in books if any(task.key in keys for keys in book.keys)), None):
                return book
            if not task.dependents:
                break
            task = next(iter(task.dependents))
        return books[0]

    def owner_by_key(self, key: Any) -> Book | None:
        """For a task that may be forgotten already."""
        name, prefix = key_split_group(key), key_split(key)
        claims = (claim for claim in self._claims.values() if claim.group.name == name)
        owners = [book for claim in claims if claim.group.prefix.name == prefix for book in claim.owners]
        return owners[0] if len(set(owners)) == 1 else None


def _shares(owners: dict[Book, float]) -> list[tuple[Book, float]]:
    """By what was seen running. With nothing seen, Dask runs the oldest job first."""
    if len(owners) > 1 and (total := sum(max(0.0, seen) for seen in owners.values())):
        return [(book, seen / total) for book, seen in owners.items() if seen > 0]
    return [(next((book for book in owners if book.computed is None), next(iter(owners))), 1.0)]
