"""Shares out each tick's RSS growth among the work whose measured size can account for it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from dask_vitals.model import BYTES_PER_TASK, RELAYED, KiB
from dask_vitals.probe.core.ledger import NOTABLE_BYTES, Key, Work
from dask_vitals.probe.taps.wire import LARGE_MESSAGE

_BYTES_PER_MODULE = 256 * KiB
_BYTES_PER_MESSAGE = 4 * KiB  # A graph's own bookkeeping, however few its tasks.


@dataclass
class Claim:
    """One client's use of one source during a tick."""

    largest: Work
    nbytes: int = 0
    tasks: int = 0
    messages: int = 0
    inflight: int = 0
    notable: bool = False
    lasting: Work | None = None  # Notable or slow work that is still open.
    open_ended: bool = False  # Its size is not known yet, so any growth may be its own.
    formerly: Key | None = None  # What the work was counted as before it was identified.
    growth: int = 0


@dataclass
class Credit:
    """Growth that recent work must cause (firm), and may cause through copies and unpacking (loose)."""

    firm: float = 0.0
    loose: float = 0.0


def _copies(work: Work) -> float:
    if work.source in RELAYED:
        return 1.5
    return 4 if work.nbytes >= LARGE_MESSAGE else 10


class Growth:
    def __init__(self) -> None:
        self._credits: dict[Key, Credit] = {}
        self._modules = len(sys.modules)
        self._import_credit = 0.0

    def share(self, works: Iterable[Work], grown: int, now: float) -> tuple[dict[Key, Claim], int]:
        """Return the claims with their part of ``grown``, and the part that went to imports."""
        claims: dict[Key, Claim] = {}
        for work in works:
            self._count(work, claims, now)
        self._import_credit = self._import_credit / 2 + (len(sys.modules) - self._modules) * _BYTES_PER_MODULE
        self._modules = len(sys.modules)

        imported = 0
        if grown > 0:
            left = grown - self._spend("firm", claims, grown)
            imported = max(0, min(left, int(self._import_credit)))
            left -= imported
            # Someone's own code on the loop can allocate anything, so it comes before mere possibilities.
            left -= _give_all(claims, left, lambda claim: claim.largest.source == "handler")
            left -= self._spend("loose", claims, left)
            _give_all(claims, left, lambda claim: claim.open_ended)
        self._let_credit_lapse(claims)
        return claims, imported

    def _count(self, work: Work, claims: dict[Key, Claim], now: float) -> None:
        key, nbytes, tasks = (work.source, work.client), work.nbytes, work.tasks or 0
        claim = claims.get(key) or claims.setdefault(key, Claim(work))
        credit = self._credits.get(key) or self._credits.setdefault(key, Credit())
        if work.counted_as is None:
            claim.messages += 1
            credit.loose += _BYTES_PER_MESSAGE
        elif work.counted_as != key:
            claim.formerly = work.counted_as
            if former := self._credits.pop(work.counted_as, None):
                credit.firm += former.firm
                credit.loose += former.loose
        new_bytes, new_tasks, unpacked = (
            nbytes - work.counted_bytes,
            tasks - work.counted_tasks,
            work.unpacked_bytes,
        )
        claim.nbytes += new_bytes
        claim.tasks += new_tasks
        credit.firm += new_bytes + new_tasks * BYTES_PER_TASK / 2
        credit.loose += new_bytes * _copies(work) + new_tasks * BYTES_PER_TASK * 3
        credit.loose += unpacked - work.counted_unpacked
        work.counted_as, work.counted_bytes, work.counted_tasks = key, nbytes, tasks
        work.counted_unpacked = unpacked

        if nbytes + tasks * BYTES_PER_TASK > claim.largest.nbytes + claim.largest.counted_tasks * BYTES_PER_TASK:
            claim.largest = work
        claim.notable |= work.notable
        if work.ended is not None:
            claim.inflight = max(claim.inflight, nbytes)
            return
        claim.inflight += nbytes
        claim.open_ended |= work.step in ("deserialize", "materialize") and now - work.step_started > 0.05
        if work.notable or claim.open_ended or claim.inflight >= NOTABLE_BYTES:
            claim.lasting = work

    def _spend(self, grade: str, claims: dict[Key, Claim], available: int) -> int:
        credits = [(claim, self._credits[key]) for key, claim in claims.items() if key in self._credits]
        total = sum(max(0.0, getattr(credit, grade)) for _, credit in credits)
        spent = 0
        for claim, credit in credits if total and available > 0 else ():
            part = int(max(0.0, getattr(credit, grade)) * min(1.0, available / total))
            setattr(credit, grade, getattr(credit, grade) - part)
            claim.growth += part
            spent += part
        return spent

    def _let_credit_lapse(self, claims: dict[Key, Claim]) -> None:
        """Unused credit fades fast, or steady harmless traffic would be blamed for someone else's growth."""
        for key, credit in list(self._credits.items()):
            claim = claims.get(key)
            if claim is None or claim.lasting is None:
                credit.firm /= 2
                credit.loose /= 2
                if credit.firm + credit.loose < KiB:
                    del self._credits[key]
            elif key[0] in RELAYED:
                credit.firm = min(credit.firm, claim.inflight)
                credit.loose = min(credit.loose, claim.inflight * _copies(claim.largest))


def _give_all(claims: dict[Key, Claim], amount: int, eligible: Callable[[Claim], bool]) -> int:
    """Give it to the eligible claim that began first: graphs are built one at a time, in order."""
    takers = [claim for claim in claims.values() if eligible(claim)]
    if not takers or amount <= 0:
        return 0
    min(takers, key=lambda claim: (claim.lasting or claim.largest).started).growth += amount
    return amount
