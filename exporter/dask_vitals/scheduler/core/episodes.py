"""Keeps the open episodes in their slot and files the ended ones."""

from __future__ import annotations

import itertools
from collections import deque
from dataclasses import replace

from dask_vitals.common.capped import CappedDict
from dask_vitals.common.recording import layout
from dask_vitals.common.recording.writer import Writer
from dask_vitals.model import Episode, OpenEpisodes
from dask_vitals.scheduler.core.bus import Bus, CallerIdentified, EpisodeChanged, JobEnded

_MOST_IN_THE_SLOT = 32
_MOST_CALLERS = _MOST_JOBS = 500


class Episodes:
    """``put`` only notes a change, so any thread may call it. The writer thread calls ``flush``."""

    def __init__(self, bus: Bus | None = None) -> None:
        self.new_id = itertools.count(1).__next__
        self._changed: dict[int, Episode] = {}
        self._open: dict[int, Episode] = {}
        self._unfiled: deque[Episode] = deque(maxlen=layout.EPISODES.cell_count)  # Ended, on a full disk.
        self._ended = 0
        self._ending = False
        self.callers: dict[str, str] = CappedDict(_MOST_CALLERS)  # By id, what is known of clients that have no name.
        self._bus = bus or Bus()
        self._bus.listen(CallerIdentified, self._remember)
        self._bus.listen(JobEnded, self._note_job_end)
        self._job_states: dict[int, str] = CappedDict(_MOST_JOBS)
        self._striking: dict[int, Episode] = CappedDict(_MOST_JOBS)  # Open ones that struck a job.

    def _remember(self, caller: CallerIdentified) -> None:
        self.callers[caller.client] = caller.description

    def _note_job_end(self, ended: JobEnded) -> None:
        self._job_states[ended.id] = ended.state
        for episode in list(self._striking.values()):
            if episode.job and episode.job.id == ended.id:
                self.put(episode)

    def put(self, episode: Episode) -> None:
        if (job := episode.job) is not None:
            episode = replace(episode, job=replace(job, state=self._job_states.get(job.id, job.state)))
            self._striking[episode.id] = episode
            if not episode.ongoing:
                del self._striking[episode.id]
        if callers := {client: known for client in episode.clients() if (known := self.callers.get(client))}:
            episode = replace(episode, callers=callers)
        self._bus.emit(EpisodeChanged(episode))
        if len(self._changed) < layout.EPISODES.cell_count or episode.id in self._changed:
            self._changed[episode.id] = episode

    def end_all(self) -> None:
        self._ending = True

    def flush(self, writer: Writer, retry: bool = False) -> None:
        changed = [self._changed.pop(number) for number in self._changed.copy()]
        self._open.update({episode.id: episode for episode in changed})
        for episode in [episode for episode in self._open.values() if self._ending or not episode.ongoing]:
            changed.append(self._open.pop(episode.id))
            self._unfiled.append(replace(episode, ongoing=False))
            self._ended += 1
        if not changed and not (retry and self._unfiled):
            return
        for _ in range(len(self._unfiled)):
            if not writer.write(layout.EPISODES, self._unfiled[0]):
                self._unfiled.rotate(-1)  # One that can never be written must not hold up the rest.
                break
            self._unfiled.popleft()
        # The slot has its space already, so it takes the newest of those that the ring could not.
        kept = (*self._open.values(), *sorted(self._unfiled, key=lambda episode: -episode.id))
        writer.write(layout.OPEN, OpenEpisodes(kept[:_MOST_IN_THE_SLOT], self._ended))
