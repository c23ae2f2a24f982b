"""Attaches to the schedulers that the user listed, and again after each restart. It is no client in Dask's eyes."""

from __future__ import annotations

import asyncio
import json
import logging
import re
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.request import Request

from dask_vitals.client import following, link, watching
from dask_vitals.commands.stack import targets
from dask_vitals.commands.stack.environment import Environment, read_text
from dask_vitals.commands.stack.places import Places
from dask_vitals.commands.stack.processes import direct
from dask_vitals.common.host import addresses, files
from dask_vitals.common.masking import without_login
from dask_vitals.common.recording import codec, folder, steps
from dask_vitals.common.text import printable
from dask_vitals.exporter.exporter import PROOF_HEADER
from dask_vitals.model import LOOPBACK, Run, VitalsError, identity
from dask_vitals.scheduler import remote

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 2.0
_EXPORTER_SECONDS = 12.0  # For an exporter to start.
_STALE = "Another scheduler than the one that wrote this file has its address now, and is left alone."
_TLS_VARIABLES = {"tls_ca_file": "CA_FILE", "tls_client_cert": "CLIENT__CERT", "tls_client_key": "CLIENT__KEY"}


def _is_a_file(entry: str) -> bool:
    return "://" not in entry and (entry.lower().endswith(".json") or bool(re.search(r"[/\\].", entry)))


def parse(text: str, source: str) -> tuple[list[str], list[str]]:
    """The addresses and scheduler files, and a message for each entry that is neither."""
    entries, problems = [], []
    for entry in targets.words_of(text):
        try:
            if not _is_a_file(entry):
                link.check_address(entry)
            entries.append(entry)
        except VitalsError as error:
            problems.append(f"Skipping an entry of {source}: {error}")
    return entries, problems


def tls_from(environment: Environment) -> dict[str, str | None]:
    return {name: environment.get(f"DASK_DISTRIBUTED__COMM__TLS__{key}") for name, key in _TLS_VARIABLES.items()}


def read_entry(entry: str) -> tuple[str, str | None]:
    """The address, and for a scheduler file the id of the scheduler that wrote it."""
    if not _is_a_file(entry):
        return entry, None
    if not (path := Path(entry).expanduser()).exists():
        raise VitalsError(f"There is no scheduler file {printable(entry, 200)} yet.")
    try:
        written = json.loads(read_text(path))
        return str(written["address"]), written.get("id")
    except (ValueError, KeyError, TypeError):
        raise VitalsError(f"{printable(entry, 200)} has no address. Give the file of --scheduler-file.") from None


@dataclass(frozen=True)
class Attachment:
    """How an entry was last watched. It is kept on disk, since its scheduler may end while the stack is down."""

    identity: str = ""
    copy: str = ""  # The name of the copy, until its run is known to have ended.
    exporter: targets.Target | None = None


def _has_the_token(target: targets.Target) -> bool:
    """Behind a tunnel, or after its exporter has left, that port may be someone else's."""
    try:
        with direct.open(f"http://{target.address}/health", timeout=3) as answer:
            return bool(answer.headers.get(PROOF_HEADER, "") == (target.token and identity(target.token)))
    except (OSError, ValueError, HTTPException):
        return False


def _serves(target: targets.Target, run: Run) -> bool:
    request = Request(f"http://{target.address}/metrics", headers={"Authorization": f"Bearer {target.token}"})
    try:
        with direct.open(request, timeout=3) as answer:
            return f'run="{run.id}"'.encode() in answer.read(2**26)
    except (OSError, ValueError, HTTPException):
        return False


class Attacher(threading.Thread):
    def __init__(self, entry: str, tls: dict[str, str | None], places: Places, stop: threading.Event) -> None:
        super().__init__(name="dask-vitals-attach", daemon=True)
        self.exporter: targets.Target | None = None  # That of the scheduler's own machine, while it answers.
        self._entry, self._tls, self._places, self._stopping = entry, tls, places, stop
        self._note = places.state / f"attached-{identity(entry)}.json"
        try:
            self._last = codec.decode(self._note.read_bytes(), Attachment)
        except (OSError, ValueError):
            self._last = Attachment()
        self._follower: following.Follower | None = None
        self._said = self._attached = self._address = ""
        self._written_by: str | None = None
        self._stale: str | None = None  # The id in a scheduler file whose address another scheduler has taken.
        self._exporter_due = 0.0

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._try_once()
            except Exception as error:
                self._say(f"Following it failed with {error!r}. Please report this. The stack keeps trying.")
            self._stopping.wait(_RETRY_SECONDS)
        if self._follower is not None:
            self._follower.close()

    def _try_once(self) -> None:
        try:
            address, self._written_by = read_entry(self._entry)
            if self._written_by is not None and self._written_by == self._stale:
                raise VitalsError(_STALE)
            scheme, host, port = link.split_address(address)
            host = self._places.own_host if self._places.own_host and host in LOOPBACK else host
            self._host, self._address = host, addresses.join(host, port, scheme)
            link.with_scheduler(self._address, self._tls, self._watch)
        except VitalsError as error:
            self._say(f"{error} The stack keeps trying.")
            self._when_out_of_reach()
        if self._follower is not None and self._follower.is_over:
            self._stop_following()

    def _when_out_of_reach(self) -> None:
        if self._follower is not None:
            self._follower.lose_contact(self._address)
        elif self._last.copy and not folder.is_held(copy := self._places.copies / self._last.copy):
            steps.note_cut_off(copy)
        self._check_the_exporter()

    def _check_the_exporter(self) -> None:
        known = self._last.exporter
        self.exporter = known if known is not None and _has_the_token(known) else None
        self._exporter_due = time.monotonic() + _EXPORTER_SECONDS

    def _remember(self, attachment: Attachment) -> None:
        if attachment != self._last:
            self._last = attachment
            files.write_private(self._note, codec.to_json(attachment).encode())

    def _stop_following(self) -> None:
        if self._follower is not None:
            self._follower.close()
        self._follower = None
        self._remember(replace(self._last, copy=""))

    def _say(self, news: str) -> None:
        if news != self._said:
            self._said = news
            logger.warning("%s: %s", printable(without_login(self._entry), 200), printable(news, 600))

    async def _watch(self, scheduler: Any) -> None:
        answering = await link.identity_of(scheduler)
        if self._written_by not in (None, answering):
            self._stale = self._written_by
            raise VitalsError(_STALE)
        if answering != self._attached:
            await watching.attach(scheduler, None)
            self._attached = answering
        if (probe := await link.call(scheduler, remote.describe)) is None:
            await self._end_the_last_run(scheduler, answering)
            self._say("Someone detached it, so it is left alone until it restarts.")
            await asyncio.to_thread(self._stopping.wait, 4 * _RETRY_SECONDS)
            return
        run, name = following.run_of(probe), Path(probe["recording"]).name
        if name != self._last.copy:
            await self._end_the_last_run(scheduler, answering)
        if self._follower is None:
            self._follower = await self._choose_a_way(scheduler, run, name, answering)
        else:
            self._say(f"Watching cluster {run.cluster} over Dask's connection.")
        await self._follower.follow(scheduler, self._has_left)

    def _has_left(self) -> bool:
        if self.exporter is not None and time.monotonic() > self._exporter_due:
            self._check_the_exporter()
            return self.exporter is None  # It may have moved to another port.
        return self._stopping.is_set()

    async def _end_the_last_run(self, scheduler: Any, answering: str) -> None:
        if self._follower is not None:
            await self._follower.end(scheduler)
        elif self._last.copy:
            copy = self._places.copies / self._last.copy
            is_same = answering == self._last.identity
            note = steps.note_contact if is_same else await following.how_it_ended(copy, scheduler, was_followed=False)
            note(copy)
        self._stop_following()

    async def _choose_a_way(self, scheduler: Any, run: Run, name: str, answering: str) -> following.Follower:
        is_here = any(steps.is_an_original(place / name) for place in self._places.recordings())
        # A copy that was begun is kept up, or its silence would never end.
        self.exporter = None if is_here or self._last.copy else await self._find_the_exporter(scheduler, run)
        is_copied = not (is_here or self.exporter)
        how = "from this machine" if is_here else "over Dask's connection" if is_copied else "through its exporter"
        self._say(f"Watching cluster {run.cluster} {how}.")
        self._remember(Attachment(answering, name if is_copied else "", self.exporter))
        return following.Follower(run, answering, self._places.copies if is_copied else None)

    async def _find_the_exporter(self, scheduler: Any, run: Run) -> targets.Target | None:
        deadline = time.monotonic() + _EXPORTER_SECONDS
        while probe := await link.call(scheduler, remote.describe):
            if probe["exporter_tls"] or not (probe["served"] or probe["spawns_exporter"]):
                break
            target = targets.Target(addresses.join(self._host, probe["exporter_port"]), token=probe["exporter_token"])
            if probe["served"] and _has_the_token(target) and _serves(target, run):
                return target
            if time.monotonic() > deadline or self._stopping.wait(1.0):
                break
        return None


class Schedulers:
    def __init__(self, entries: Iterable[str], tls: dict[str, str | None], places: Places) -> None:
        self._stop = threading.Event()
        self._all = [Attacher(entry, tls, places, self._stop) for entry in dict.fromkeys(entries)]
        for attacher in self._all:
            attacher.start()

    def exporters(self) -> set[targets.Target]:
        return {attacher.exporter for attacher in self._all if attacher.exporter}

    def close(self) -> None:
        self._stop.set()
        deadline = time.monotonic() + _RETRY_SECONDS
        for attacher in self._all:
            attacher.join(max(0.0, deadline - time.monotonic()))
