"""Shares out each tick's RSS growth among the work whose measured size can account for it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass

from dask_vitals.model import OFF_LOOP_STEPS, RELAYED, KiB, Source, Stage, costs
from dask_vitals.scheduler.core.ledger import NOTABLE_BYTES, Key, Snapshot, Work


@dataclass
class GrowthShare:
    """One client's use of one source during a tick."""

    largest: Snapshot
    nbytes: int = 0
    tasks: int = 0
    messages: int = 0
    inflight: int = 0
    notable: bool = False
    lasting: Snapshot | None = None  # Notable or slow work that is still open.
    open_ended: bool = False  # Its size is not known yet, so any growth may be its own.
    formerly: Key | None = None  # What the work was counted as before it was identified.
    growth: int = 0


@dataclass
class Credit:
    """Growth that recent work must cause (firm), and may cause through copies and unpacking (loose)."""

    firm: float = 0.0
    loose: float = 0.0


class Growth:
    def __init__(self) -> None:
        self._credits: dict[Key, Credit] = {}
        self._counted: dict[Work, Snapshot] = {}  # As of the tick before.
        self._modules = len(sys.modules)
        self._import_credit = 0.0

    def share(self, works: list[Snapshot], grown: int, now: float) -> tuple[dict[Key, GrowthShare], int]:
        """Return the claims with their part of ``grown``, and the part that went to imports."""
        claims: dict[Key, GrowthShare] = {}
        for work in works:
            self._count(work, claims, now)
        self._counted = {work.work: work for work in works}
        self._import_credit = self._import_credit / 2 + (len(sys.modules) - self._modules) * costs.BYTES_PER_MODULE
        self._modules = len(sys.modules)

        imported = 0
        if grown > 0:
            left = grown - self._spend("firm", claims, grown)
            imported = max(0, min(left, int(self._import_credit)))
            left -= imported
            # Someone's own code on the loop can allocate anything, so it comes before mere possibilities.
            left -= _give_all(claims, left, lambda claim: claim.largest.source == Source.HANDLER)
            left -= self._spend("loose", claims, left)
            _give_all(claims, left, lambda claim: claim.open_ended)
        self._let_credit_lapse(claims)
        return claims, imported

    def _count(self, work: Snapshot, claims: dict[Key, GrowthShare], now: float) -> None:
        key, nbytes, tasks = work.key, work.nbytes, work.tasks or 0
        claim = claims.get(key) or claims.setdefault(key, GrowthShare(work))
        credit = self._credits.get(key) or self._credits.setdefault(key, Credit())
        new_bytes, new_tasks, unpacked = nbytes, tasks, work.unpacked_bytes
        if (counted := self._counted.get(work.work)) is None:
            claim.messages += work.messages
            credit.loose += costs.BYTES_PER_MESSAGE * work.messages
        else:
            new_bytes, new_tasks = nbytes - counted.nbytes, tasks - (counted.tasks or 0)
            unpacked -= counted.unpacked_bytes
            if counted.key != key:
                claim.formerly = counted.key
                if former := self._credits.pop(counted.key, None):
                    credit.firm += former.firm
                    credit.loose += former.loose
        claim.nbytes += new_bytes
        claim.tasks += new_tasks
        credit.firm += costs.certain_growth(new_bytes, new_tasks)
        credit.loose += costs.possible_growth(new_bytes, new_tasks, costs.copies(work.source, nbytes)) + unpacked

        if costs.usual(nbytes, tasks) > costs.usual(claim.largest.nbytes, claim.largest.tasks or 0):
            claim.largest = work
        claim.notable |= work.notable
        if work.ended is not None:
            claim.inflight = max(claim.inflight, nbytes)
            return
        claim.inflight += nbytes
        builds = work.step in (Stage.DESERIALIZE, *OFF_LOOP_STEPS) and now - work.step_started > 0.05
        # A plugin is copied for each worker, however many there are.
        claim.open_ended |= builds or (work.source == Source.PLUGIN and work.notable)
        if work.notable or claim.open_ended or claim.inflight >= NOTABLE_BYTES:
            claim.lasting = work

    def _spend(self, grade: str, claims: dict[Key, GrowthShare], available: int) -> int:
        credits = [(claim, self._credits[key]) for key, claim in claims.items() if key in self._credits]
        total = sum(max(0.0, getattr(credit, grade)) for _, credit in credits)
        if not total or available <= 0:
            return 0
        spent = 0
        for claim, credit in credits:
            part = int(max(0.0, getattr(credit, grade)) * min(1.0, available / total))
            setattr(credit, grade, getattr(credit, grade) - part)
            claim.growth += part
            spent += part
        return spent

    def _let_credit_lapse(self, claims: dict[Key, GrowthShare]) -> None:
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
                credit.loose = min(credit.loose, claim.inflight * costs.copies(key[0], claim.largest.nbytes))


def _give_all(claims: dict[Key, GrowthShare], amount: int, eligible: Callable[[GrowthShare], bool]) -> int:
    """Give it to the eligible claim that began first: graphs are built one at a time, in order."""
    takers = [claim for claim in claims.values() if eligible(claim)]
    if not takers or amount <= 0:
        return 0
    min(takers, key=lambda claim: (claim.lasting or claim.largest).started).growth += amount
    return amount
