"""Every run in a set of folders, kept up to date."""

from __future__ import annotations

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from dask_vitals.common.recording import folder
from dask_vitals.common.text import printable
from dask_vitals.model import LIVE_STATE_SECONDS, Incident, Run, VitalsError
from dask_vitals.reader.diagnosis.jobs.history import History
from dask_vitals.reader.diagnosis.regressions import Programs
from dask_vitals.reader.observe.board import Board
from dask_vitals.reader.observe.clock import SteadyClock
from dask_vitals.reader.observe.digests import Digests
from dask_vitals.reader.observe.joblog import JobLog
from dask_vitals.reader.observe.names import Life, names
from dask_vitals.reader.observe.outbox import EXPIRY_SECONDS
from dask_vitals.reader.observe.run import ObservedRun
from dask_vitals.version import __version__

logger = logging.getLogger(__name__)

_RESCAN_SECONDS = 0.5
_RESCAN_SECONDS_A_FILE = 0.004
_ADMITTED_AT_ONCE = 50  # Of runs that may have ended, so that a large folder holds up no live one.
_PATIENCE_SECONDS = 120.0
_RUNS_OF_A_PROGRAM = 10
_GRACE_SECONDS = 3.0  # A probe writes a new file's header, or mends a deleted one, within this time.


@dataclass
class Member:
    observed: ObservedRun
    cluster: str
    board: Board = field(default_factory=Board)
    jobs: JobLog = field(default_factory=JobLog)
    faults: Counter[str] = field(default_factory=Counter)  # By the type of the exception.
    missing_since: float | None = None
    lead: float | None = None  # Of our clock over the run's.
    gone_since: float | None = None  # On our clock.
    modified: float = 0.0  # The file's time when the run went out of sight without closing.

    @property
    def in_sight(self) -> bool:
        return not (self.observed.over or self.observed.liveness.unheard)

    @property
    def is_calm(self) -> bool:
        """Nothing suggests that it is about to freeze or die, so it need not be looked at as often."""
        observed, live_state = self.observed, self.observed.recording.live_state
        at_ease = live_state is not None and not (live_state.activities or live_state.lag > LIVE_STATE_SECONDS)
        return observed.over or (at_ease and observed.rss < observed.run.memory_limit / 2)

    @property
    def changes(self) -> tuple[object, ...]:
        """It differs from an earlier one if anything has happened to the run, its incidents or its jobs."""
        board, jobs = self.board, self.jobs
        events = board.notices, tuple(board.outbox.offers), jobs.running, jobs.states.total(), self.faults.total()
        return self.observed.run, self.in_sight, *events

    @cached_property
    def owner(self) -> dict[str, str]:
        return {name: printable(value, 80) for name, value in self.observed.run.owner.items()}

    def life(self) -> Life:
        observed, run = self.observed, self.observed.run
        lives = not observed.over and observed.reader.is_locked()
        return Life(run.started, math.inf if lives else observed.recording.last_heard, run.id, run.cluster)

    @property
    def ended(self) -> float | None:
        death_record = self.observed.liveness.death_record
        return (
            None
            if not self.observed.over
            else death_record.noticed
            if death_record
            else self.observed.recording.last_heard
        )

    @property
    def has_closed(self) -> bool:
        """For good. A copy only reads as closed while nobody keeps it up to date."""
        return self.observed.recording.closed and not self.observed.run.mirrored


class Fleet:
    """With ``state_folder``, notes on deaths go there rather than beside the recordings."""

    def __init__(
        self,
        folders: Callable[[], Iterable[Path]],
        state_folder: Path | None = None,
        read_only: bool = False,
        is_wanted: Callable[[Run], bool] = lambda run: True,
    ) -> None:
        self.members: dict[Path, Member] = {}
        self.unreadable: dict[Path, float] = {}
        self.digests = Digests(state_folder)
        self._folders = folders
        self._state_folder = state_folder
        self._read_only = read_only
        self._is_wanted = is_wanted
        self._unwanted: set[Path] = set()
        self._complained: set[Path] = set()
        self._done: dict[Path, tuple[float, Life]] = {}  # With the file's time.
        self._clock = SteadyClock()
        self._history, self._programs = History(), Programs(_RUNS_OF_A_PROGRAM)
        self._regressions: dict[str, list[Incident]] = {}  # By run, for its next poll.
        self._rescan_due = 0.0
        self._backlog: dict[Path, None] = {}  # Files that are not yet read, with the newest last.

    @property
    def is_calm(self) -> bool:
        return not self._backlog and all(member.is_calm for member in self.members.values())

    def poll(self) -> list[Incident]:
        """Return the incidents that have just been told."""
        if rescanning := time.monotonic() >= self._rescan_due:
            files = self._rescan()
            self._rescan_due = time.monotonic() + max(_RESCAN_SECONDS, files * _RESCAN_SECONDS_A_FILE)
        admitted = [self._backlog.popitem()[0] for _ in range(min(_ADMITTED_AT_ONCE, len(self._backlog)))]
        for path in sorted(admitted):
            self._admit(path)
        told = []
        for path, member in list(self.members.items()):
            try:
                told += self._poll(member)
            except (VitalsError, OSError) as error:  # One bad file must not disturb the other clusters.
                self._drop(path)
                self.unreadable[path] = _modified(path)
                known = isinstance(error, VitalsError)
                self._complain(path, str(error) if known else f"Cannot follow {path}: {error!r}. Move it elsewhere.")
            except Exception as error:
                self._note_fault(member, error)
            self._retire_if_done(path, member)
        if rescanning or admitted:
            self._name_members()
        if not self._backlog:  # Or digests and comparisons would lack the runs that are still to be read.
            self.digests.update(self._clock.now())
            self._compare_runs()
        return told

    def _compare_runs(self) -> None:
        self._regressions = {}
        try:
            for run, incident in self._programs.take():
                if incident.ended > time.time() - EXPIRY_SECONDS:  # A lasting cluster's recording holds old ones too.
                    self._regressions.setdefault(run.id, []).append(incident)
        except Exception:  # The incidents of every cluster matter more.
            logger.exception("Comparing the runs of a program failed. Please report this.")

    def _poll(self, member: Member) -> list[Incident]:
        observed, board, first_look = member.observed, member.board, member.lead is None
        changed, now = observed.poll() + self._regressions.pop(observed.run.id, []), self._clock.now()
        try:
            for account in member.jobs.update(observed, member.cluster, self._history):
                self.digests.add(observed.run, account)
                self._programs.add(observed.run, account.job)
        except Exception as error:  # Its incidents matter more.
            self._note_fault(member, error)
        if observed.over:
            observed.reader.close()
        death_record = observed.liveness.death_record
        if member.lead is None:
            # A live run says what time it is by its own clock, however wrong that is.
            live_state = observed.recording.live_state
            member.lead = now - (live_state.time if live_state and observed.is_surely_alive else time.time())
        if member.in_sight:
            member.gone_since = None
        elif member.gone_since is None:
            since = member.ended or observed.liveness.cut_off_at or time.time()
            member.gone_since = since + member.lead if first_look else now
            member.modified = 0.0 if member.has_closed else _modified(observed.reader.path)
        if observed.has_spoken_since(board.death):
            board.withdraw_death(now)
        noticed, ended = death_record.noticed if death_record else None, member.gone_since if observed.over else None
        lead = member.lead if first_look else None
        return board.update(changed, now, noticed, observed.suspensions, lead, ended, observed.judged)

    def _note_fault(self, member: Member, error: Exception) -> None:
        """It is our fault and not the file's, so the cluster stays."""
        member.faults[sort := type(error).__name__] += 1
        if member.faults[sort] == 1:
            logger.error("Following %s failed. Please report this.", member.cluster, exc_info=error)

    def _retire_if_done(self, path: Path, member: Member) -> None:
        gone_for = 0.0 if member.gone_since is None else self._clock.now() - member.gone_since
        # While someone still tries to reach it, the message about its silence may have to be corrected.
        if gone_for > EXPIRY_SECONDS and (member.observed.over or not member.observed.reader.is_locked()):
            self._done[path] = member.modified, member.life()
            self._drop(path)

    def _name_members(self) -> None:
        lives = [(member, member.life()) for member in self.members.values()]
        named = names([*(life for _, life in lives), *(life for _, life in self._done.values())])
        for member, life in lives:
            if named[life] != printable(life.cluster):  # A suffix is never taken back.
                member.cluster = named[life]

    def _rescan(self) -> int:
        """Return the number of files."""
        present: set[Path] = set()
        for directory in self._folders():
            try:
                present.update([directory] if directory.is_file() else folder.recordings(directory))
            except OSError as error:
                self._complain(directory, f"Cannot list {directory}: {error.strerror}. Run as its owner.")
        # One that was given up for gone, and is written again, was only frozen or cut off.
        self._done = {
            path: (modified, life)
            for path, (modified, life) in self._done.items()
            if path in present and (not modified or modified == _modified(path))
        }
        self.unreadable = {path: when for path, when in self.unreadable.items() if path in present}
        for path, member in list(self.members.items()):
            if member.observed.over and member.modified not in (0.0, _modified(path)) and path in present:
                self._reopen(path, member)
            elif not member.observed.reader.was_replaced():
                member.missing_since = None
            elif path in present and not member.observed.over:
                self._reopen(path, member)
            elif time.monotonic() - (member.missing_since or time.monotonic()) > _GRACE_SECONDS:
                self._drop(path)
            else:
                member.missing_since = member.missing_since or time.monotonic()
        self._take_in(present)
        return len(present)

    def _take_in(self, present: set[Path]) -> None:
        self._unwanted &= present
        unknown = present - self._unwanted - self.members.keys() - self._done.keys() - self._backlog.keys()
        fresh = {path: when for path in sorted(unknown) if (when := _modified(path)) != self.unreadable.get(path)}
        for path in [path for path in fresh if folder.is_held(path)]:
            del fresh[path]
            self._admit(path)
        waiting = (*self._backlog, *sorted(fresh, key=fresh.__getitem__))
        self._backlog = {path: None for path in waiting if path in present}

    def _open(self, path: Path) -> ObservedRun | None:
        try:
            notes = None if self._read_only else self._state_folder or path.parent
            observed = ObservedRun(path, _PATIENCE_SECONDS, notes)
        except (VitalsError, OSError) as error:
            if time.time() - (modified := _modified(path)) > _GRACE_SECONDS:
                self.unreadable[path] = modified
                self._complain(path, str(error))
            return None
        self.unreadable.pop(path, None)
        return observed

    def _admit(self, path: Path) -> None:
        if (observed := self._open(path)) is None:
            return
        if not self._is_wanted(observed.run):
            self._unwanted.add(path)
            observed.reader.close()
        else:
            self.members[path] = Member(observed, printable(observed.run.cluster), Board(observed.run.repeat_window))
            version = observed.run.versions.get("dask_vitals", "")
            if version != __version__ and folder.is_held(path):
                cluster = printable(observed.run.cluster)
                logger.warning(
                    "Cluster %s runs dask-vitals %s, and this is %s. Upgrade the older one.",
                    cluster,
                    printable(version),
                    __version__,
                )

    def _reopen(self, path: Path, member: Member) -> None:
        if observed := self._open(path):
            member.observed.reader.close()
            # It is read from its start again, so this is a first look.
            member.observed, member.lead, member.gone_since = observed, None, None
            member.jobs.reopen()

    def _drop(self, path: Path) -> None:
        if member := self.members.pop(path, None):
            member.observed.reader.close()

    def _complain(self, path: Path, message: str) -> None:
        if path not in self._complained:
            self._complained.add(path)
            logger.warning("%s", printable(message, 500))

    def close(self) -> None:
        for path in list(self.members):
            self._drop(path)


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0
