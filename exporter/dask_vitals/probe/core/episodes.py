"""Keeps the open episodes in their slot and files the ended ones."""

from __future__ import annotations

import itertools
from dataclasses import replace

from dask_vitals.model import Episode, OpenEpisodes
from dask_vitals.recording import layout
from dask_vitals.recording.writer import Writer


class Episodes:
    """``put`` only notes a change, so the event loop may call it. The watcher thread calls ``flush``."""

    def __init__(self, writer: Writer) -> None:
        self.new_id = itertools.count(1).__next__
        self._writer = writer
        self._changed: dict[int, Episode] = {}
        self._open: dict[int, Episode] = {}
        self._ended = 0

    def put(self, episode: Episode) -> None:
        self._changed[episode.id] = episode

    def flush(self) -> None:
        changed = [self._changed.pop(number) for number in self._changed.copy()]
        for episode in changed:
            if episode.ongoing:
                self._open[episode.id] = episode
            else:
                self._open.pop(episode.id, None)
                self._writer.write(layout.EPISODES, episode)
                self._ended += 1
        if changed:
            self._writer.write(layout.OPEN, OpenEpisodes(tuple(self._open.values())[:16], self._ended))

    def end_all(self) -> None:
        self.flush()
        for episode in self._open.values():
            self.put(replace(episode, ongoing=False))
        self.flush()
