"""Collects the findings of every run, and offers each owner's digest when its period is over."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from dask_vitals.model import JobReport, Run
from dask_vitals.reader.observe.outbox import EXPIRY_SECONDS, Offer
from dask_vitals.reader.policy.digest import Digest, Period
from dask_vitals.reader.policy.repeats import Message

_MOST_OFFERS = 500


class Digests:
    """With a ``folder`` in which to note what it has offered, it also sends one that fell due while it was stopped."""

    def __init__(self, folder: Path | None = None) -> None:
        self.offers: dict[str, Offer] = {}
        self._folder = folder
        self._open: dict[Period, Digest] = {}

    def add(self, run: Run, report: JobReport) -> None:
        for finding in report.findings:
            if run.digest > 0 and finding.saves > 0:
                period = Period.of(run, report.job.started + report.job.duration)
                self._open.setdefault(period, Digest(period)).add(report, finding)

    def update(self, now: float) -> None:
        for period in [period for period in self._open if period.due <= now]:
            digest, since = self._open.pop(period), self._first_offered(period, now)
            if since + EXPIRY_SECONDS > now and period.id not in self.offers and len(self.offers) < _MOST_OFFERS:
                self.offers[period.id] = Offer(Message(period.id, digest.message()), since, since + EXPIRY_SECONDS)
        if self.offers:
            self.offers = {key: offer for key, offer in self.offers.items() if offer.expires > now}

    def _first_offered(self, period: Period, now: float) -> float:
        """Alertmanager forgets a message once it is no longer offered, so it must never be offered anew."""
        if self._folder is not None and now < period.due + period.seconds:
            with contextlib.suppress(OSError):
                if not (note := self._folder / f"digest-{period.id}").exists():
                    self._remove_old_notes(self._folder, now - 2 * max(period.seconds, 31 * 86400))
                    note.touch()
                    os.utime(note, (now, now))
                return note.stat().st_mtime
        return period.due

    def _remove_old_notes(self, folder: Path, before: float) -> None:
        for note in folder.glob("digest-" + "[0-9a-f]" * 12):  # The folder may hold the user's files too.
            if note.stat().st_mtime < before:
                note.unlink()
