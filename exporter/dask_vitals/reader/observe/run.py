"""One scheduler run, seen from outside.

The probe holds a lock on its recording, and the kernel releases that lock when the scheduler dies. Seen from another
machine, a free lock proves a death only if the lock was seen held before, or if an exporter beside the scheduler has
noted the death. Otherwise the incident is a `silence`, after 2 s in `explain` and after 2 minutes in an exporter. It
is withdrawn if the scheduler writes again. A copy of an open recording counts as a death, and so does a recording
that is first found after an hour of silence. A death gets a memory cause only if memory was short, or if the work
under way might not have fitted.
"""

from __future__ import annotations

import contextlib
import socket
import time
from dataclasses import replace
from pathlib import Path

from dask_vitals.common.host import cgroup, process
from dask_vitals.common.recording import folder
from dask_vitals.common.recording.reader import Reader
from dask_vitals.model import (
    CUT_OFF_SECONDS,
    DeathRecord,
    Incident,
    Job,
    Liveness,
    MemorySpike,
    Outcome,
    Recording,
    Status,
)
from dask_vitals.reader.diagnosis import diagnose
from dask_vitals.reader.diagnosis.silence import SILENT_SECONDS

_LONGEST_TRUSTED_GAP = 2.0  # Between two polls. Any longer, and we were suspended ourselves.
_OOM_WINDOW_SECONDS = 5.0
_WAIT_FOR_A_BETTER_RECORD = 3.0
_SPIKES_KEPT = 20
_PRESUMED_DEAD_SECONDS = 3600.0


def cut_short(job: Job) -> Job:
    return replace(job, state=Outcome.INTERRUPTED) if job.state == Outcome.RUNNING else job


class ObservedRun:
    """``patience`` is how long a run on another machine may be silent before that is an incident.

    With ``copies_are_final``, a copy of a recording that was left open counts as a death.
    """

    def __init__(
        self, path: Path, patience: float, notes_folder: Path | None = None, copies_are_final: bool = False
    ) -> None:
        self.reader = Reader(path)
        self.run = self.reader.run
        self.recording = Recording(self.run)
        self.liveness = Liveness(alive=True)
        self.rss = 0
        self.judged: frozenset[str] = frozenset()  # The ids of the episodes that the last poll diagnosed.
        self.suspensions: list[tuple[float, float]] = []
        self._patience = patience
        self._notes_folder = notes_folder
        self._final = copies_are_final and self.reader.is_a_copy()
        self.is_snapshot = self.reader.is_a_copy() and folder.was_copied_while_running(path)
        self._lock_was_seen = False
        self._same_kernel = process.is_this_boot(self.run.boot_id)
        self._process = process.OtherProcess(self.run)
        self._oom_counter = cgroup.oom_counter(self.run.cgroup) if self._same_kernel else None
        self._oom_kills: int | None = None
        self._oom_seen_at: float | None = None
        self._polled: tuple[float, float] | None = None
        self._silence = self._first_age = 0.0
        self._excused = 0.0  # The part of that silence in which the loop was seen to be well.
        self._silence_alive: float | None = None  # The silence when it was last known to live.
        self._ended_spikes: list[MemorySpike] = []
        self._diagnosed: object = None

    @property
    def over(self) -> bool:
        return not self.liveness.alive

    @property
    def is_surely_alive(self) -> bool:
        return not self.over and self._silence_alive is not None

    def has_spoken_since(self, death: Incident | None) -> bool:
        return death is not None and self.liveness.death_record is None and self.recording.last_heard > death.started

    def poll(self, timeline: bool = False) -> list[Incident]:
        """The incidents that are new or have changed since the last call."""
        self.judged = frozenset()
        if self.over:
            return []
        previous, self.recording = self.recording, self.reader.read(timeline)
        self._measure_silence(changed=self.recording.live_state != previous.live_state)
        self.liveness = self._look()
        if self.over and not self.recording.closed:
            # It may have closed, and let go of its lock, just after the read above.
            again = self.reader.read()
            ended = {e.id: e for e in (*self.recording.episodes, *again.episodes)}
            self.recording = replace(again, episodes=tuple(ended.values()), timeline=self.recording.timeline)
        if self.over and self.run.mirrored and not self._known_death_record():
            # Whoever kept this copy has left, which says nothing against the scheduler.
            status = replace(self.recording.status or Status(self.recording.last_heard), closed=True)
            self.recording = replace(self.recording, status=status)
        if self.over and not self.recording.closed:
            death_record = self._death_record()
            self.liveness = Liveness(alive=False, silence=death_record.silence, death_record=death_record)
        return self._diagnose()

    def all_jobs(self) -> tuple[Job, ...]:
        """For one reading. Those that were running when the scheduler died are interrupted."""
        ended, still_open = self.reader.read_jobs()
        if self.over:
            still_open = tuple(map(cut_short, still_open))
        return tuple({job.id: job for job in (*still_open, *ended)}.values())

    def _diagnose(self) -> list[Incident]:
        recording, liveness = self.recording, self.liveness
        # What is inferred from silence is withdrawn unless it is found again at each look.
        is_silent = liveness.silence >= SILENT_SECONDS or liveness.unheard > 0
        if (state := (recording.episodes, liveness.alive, is_silent)) == self._diagnosed and not is_silent:
            return []
        self._diagnosed, self.judged = state, frozenset(str(episode.id) for episode in recording.episodes)
        # A death may be due to memory that earlier rises left behind.
        earlier = tuple(self._ended_spikes) if liveness.death_record else ()
        self._ended_spikes += [e for e in recording.episodes if isinstance(e, MemorySpike) and not e.ongoing]
        del self._ended_spikes[:-_SPIKES_KEPT]
        return diagnose(recording, liveness, earlier)

    def _measure_silence(self, changed: bool) -> None:
        """By our own clock after the first look, so that skew and suspension do not count."""
        now, wall = time.monotonic(), time.time()
        if self._polled is None:
            age = self._first_age = max(0.0, wall - self.recording.last_heard)
            self._silence = age if self._same_kernel or age > self._patience else 0.0
        elif max(now - self._polled[0], wall - self._polled[1]) > _LONGEST_TRUSTED_GAP:
            self.suspensions = [*self.suspensions[-9:], (self._polled[1], wall)]
        else:
            self._silence += now - self._polled[0]
        if changed and self._polled is not None:
            self._silence = self._excused = 0.0
        self._polled = now, wall

    def _look(self) -> Liveness:
        if self.recording.closed:
            return Liveness(alive=False)
        if self.is_snapshot:
            return Liveness(alive=self._known_death_record() is None)
        live_state, silent = self.recording.live_state, self._silence >= SILENT_SECONDS
        if self.run.mirrored:
            self.rss = live_state.rss if live_state else 0
            return self._look_at_a_copy()
        self._watch_oom_counter(hurry=self._silence > 0)
        if not silent and self._silence_alive is not None:
            self.rss = live_state.rss if live_state else 0
            self._silence_alive = 0.0
            return Liveness(alive=True, silence=self._silence)
        locked = self.reader.is_locked()
        stats = self._process.glance()
        self._lock_was_seen |= bool(locked)
        if locked or stats is not None:  # On some file systems, one path to a file does not show another's lock.
            self._silence_alive = self._silence
        elif self._silence_alive is not None and self.reader.was_replaced() and self._process_may_live(stats):
            return Liveness(alive=True)  # Its file was deleted, and the lock has moved to a new one.
        elif self._same_kernel and locked is not None:
            if not self._should_wait_for_death_record():
                return Liveness(alive=False)
            return Liveness(alive=True)
        elif (silent or self._final) and self._known_death_record():
            return Liveness(alive=False)
        elif self._silence > self._patience:
            return Liveness(alive=False) if self._is_surely_gone() else Liveness(alive=True, unheard=self._silence)
        # A dying process is seen with its memory already gone.
        self.rss = stats.rss if stats and stats.rss else self.rss or (live_state.rss if live_state else 0)
        if not self._same_kernel:
            # A shared file system may hold writes back, so only the probe's own word makes a stall.
            return Liveness(alive=True)
        if stats is None:
            return Liveness(alive=True, silence=self._silence)
        if stats.only_muted:
            self._excused = self._silence
        return Liveness(
            True,
            self._silence - self._excused,
            stats.stopped,
            stats.cpu_seconds,
            loop_waits_for_gil=stats.loop_waits_for_gil,
        )

    def _look_at_a_copy(self) -> Liveness:
        """A lost connection is no death. Only whoever keeps the copy can find that there was one."""
        try:
            cut_off_at = folder.cut_off_path(self.reader.path).stat().st_mtime
        except OSError:
            cut_off_at = None
        # A newer copy may have taken the place of this one.
        is_kept = self.reader.is_locked() is not False or self.reader.was_replaced()
        # That its keeper leaves does not end a freeze which has been reported.
        was_frozen = self.liveness.unheard and self.liveness.cut_off_at is None and self._silence > 0
        if self._known_death_record() or not (is_kept or cut_off_at or was_frozen):
            return Liveness(alive=False)
        if cut_off_at is None:
            return Liveness(alive=True, unheard=self._silence if self._silence > self._patience else 0.0)
        if (lasted := time.time() - cut_off_at) <= min(self._patience, CUT_OFF_SECONDS) and not self.liveness.unheard:
            return Liveness(alive=True)
        return Liveness(alive=True, unheard=max(lasted, self._silence), cut_off_at=cut_off_at)

    def _is_surely_gone(self) -> bool:
        """Where locks stay on their own machine, a free lock says nothing, and a silence may be a freeze."""
        rebooted = self.run.host == socket.gethostname() and process.boot_time() > self.recording.last_heard
        long_ago = min(self._first_age, self._silence) > _PRESUMED_DEAD_SECONDS
        return self._lock_was_seen or self._final or rebooted or process.is_in_sight(self.run) or long_ago

    def _process_may_live(self, stats: process.ProcessStats | None) -> bool:
        return stats is not None or self.run.pid_namespace != process.pid_namespace()

    def _should_wait_for_death_record(self) -> bool:
        """From a container we cannot see the cgroup, but the scheduler's own exporter may."""
        if self._oom_counter is not None or self._silence_alive is None:
            return False
        return self._silence - self._silence_alive < SILENT_SECONDS + _WAIT_FOR_A_BETTER_RECORD

    def _watch_oom_counter(self, hurry: bool) -> None:
        # A container's cgroup is removed moments after its death, so look early while memory is short.
        short = self.rss > self.run.memory_limit / 2 or bool(
            self.recording.live_state and self.recording.live_state.activities
        )
        if self._oom_kills is None or self._silence >= SILENT_SECONDS or (hurry and short):
            kills = cgroup.oom_kills(self._oom_counter)
            if kills is not None and kills != self._oom_kills:
                self._oom_seen_at = None if self._oom_kills is None else time.monotonic()
                self._oom_kills = kills

    def _was_oom_killed(self) -> bool:
        status, live_state = self.recording.status, self.recording.live_state
        self._watch_oom_counter(hurry=True)
        if status is None or status.oom_kills is None or (self._oom_kills or 0) <= status.oom_kills:
            return False
        if self._silence_alive is not None:
            return self._oom_seen_at is not None and time.monotonic() - self._oom_seen_at < _OOM_WINDOW_SECONDS
        # Found long after: the kill may have been another process's, unless this one was near the limit.
        wanted = live_state.rss + sum(a.payload_bytes for a in live_state.activities) if live_state else 0
        return wanted >= 0.7 * self.run.memory_limit

    def _known_death_record(self) -> DeathRecord | None:
        path, heard = self.reader.path, self.recording.last_heard
        for place in dict.fromkeys(
            (folder.death_record_path(path), folder.death_record_path(path, self._notes_folder))
        ):
            if (known := folder.read_death_record(place)) and (known.last_heard or known.noticed) >= heard:
                return known
        return None

    def _death_record(self) -> DeathRecord:
        if known := self._known_death_record():
            return known
        path, silence = self.reader.path, max(0.0, (self._silence_alive or 0.0) - self._excused)
        death_record = DeathRecord(time.time(), self._was_oom_killed(), self.rss, silence, self.recording.last_heard)
        if self._notes_folder is not None:
            with contextlib.suppress(OSError):
                folder.write_death_record(folder.death_record_path(path, self._notes_folder), death_record)
        return death_record
