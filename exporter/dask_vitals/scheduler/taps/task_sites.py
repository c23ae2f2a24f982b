"""Puts a file's name to a worker's frames. For a notebook's cell, only the client knows it."""

from __future__ import annotations

import ntpath
import re
from time import monotonic
from typing import Any

from dask_vitals.common.capped import CappedDict
from dask_vitals.common.text import printable
from dask_vitals.model import CLIENT_TOPIC, TaskPlace
from dask_vitals.scheduler.core.built import BuiltLines
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.taps.callers import Callers

_NO_REAL_FILE = re.compile(r"<|.*ipykernel_\d+[/\\]")
_FRESH_SECONDS = 10.0  # A cell can be run again, under a new number.
_ANSWER_SECONDS = 10.0  # A client whose own threads are busy can take this long.
_MOST_KNOWN = 200

_Question = tuple[str, str, int]  # client, function, line


class TaskSites(Signal):
    name, provides = "task_sites", "the lines that built tasks, and the cells that their own lines are in"

    def __init__(self, callers: Callers, built: BuiltLines) -> None:
        super().__init__()
        self.built, self._callers = built, callers
        self._unanswered: dict[_Question, float] = CappedDict(_MOST_KNOWN)  # With when it was first asked.
        self._known: dict[_Question, tuple[float, str | None]] = CappedDict(_MOST_KNOWN)  # And when it last was.

    def awaits(self, client: str | None) -> bool:
        """Whether a record that is filed now would lack a line that the client is about to give."""
        if not self._unanswered or client not in self._callers.watched:
            return False
        return any(
            question[0] == client and monotonic() - asked < _ANSWER_SECONDS
            for question, asked in self._unanswered.items()
        )

    def place(self, frames: dict[str, Any] | None, client: str | None, near: str | None) -> TaskPlace | None:
        """The client is asked if need be, and its answer counts in a later call. ``near`` submitted the task."""
        if not frames:
            return None
        call = printable(frames["call"]) if frames["call"] else None
        origin = self.built.of(client, frames.get("step")), self.built.cut_of(client, frames.get("step"))
        places = [
            TaskPlace(printable(function), line, self._site(file, line, function, client or "", near), call, *origin)
            for file, line, function in frames["own"]
        ] or [TaskPlace(None, 0, None, call, *origin)]
        return next((place for place in places if place.site), places[0])

    def _site(self, file: str, line: int, function: str, client: str, near: str | None) -> str | None:
        if not _NO_REAL_FILE.match(file):
            return printable(f"{ntpath.basename(file)}:{line}", 100)
        asked, site = self._known.get((client, function, line), (None, None))
        if client in self._callers.watched and (asked is None or monotonic() - asked > _FRESH_SECONDS):
            self._known[client, function, line] = monotonic(), site
            if asked is None:
                self._unanswered[client, function, line] = monotonic()
            self._callers.tell(client, locate=(function, line, near))
        return site

    def on_event(self, topic: str, event: dict[str, Any]) -> None:
        """Any client can log anything to this topic."""
        if topic == CLIENT_TOPIC and event.get("action") == "located" and type(line := event.get("line")) is int:
            question, site = (str(event.get("client")), str(event.get("function")), line), event.get("site")
            self._unanswered.pop(question, None)
            if question in self._known:
                self._known[question] = self._known[question][0], printable(site, 100) if type(site) is str else None
