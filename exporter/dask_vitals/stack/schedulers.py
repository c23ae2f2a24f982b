"""Attaches to the schedulers that the user listed, and again after each restart. It is no client in Dask's eyes."""

from __future__ import annotations

import asyncio
import json
import logging
import re
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from dask_vitals.client import following, link, watching
from dask_vitals.model import VitalsError
from dask_vitals.probe import remote
from dask_vitals.recording.steps import is_an_original
from dask_vitals.stack import targets
from dask_vitals.stack.environment import Environment, read_text
from dask_vitals.stack.processes import direct
from dask_vitals.text import printable, without_login

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 2.0
_EXPORTER_SECONDS = 12.0  # For an exporter to start.
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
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


def address_in(entry: str) -> str:
    if not _is_a_file(entry):
        return entry
    if not (path := Path(entry).expanduser()).exists():
        raise VitalsError(f"There is no scheduler file {printable(entry, 200)} yet.")
    try:
        return str(json.loads(read_text(path))["address"])
    except (ValueError, KeyError, TypeError):
        raise VitalsError(f"{printable(entry, 200)} has no address. Give the file of --scheduler-file.") from None


class Attacher(threading.Thread):
    """``can_read`` says whether the stack's own exporter sees a recording of that name."""

    def __init__(
        self,
        entry: str,
        tls: dict[str, str | None],
        directory: Path,
        can_read: Callable[[str], bool],
        stop: threading.Event,
        own_host: str | None = None,
    ) -> None:
        super().__init__(name="dask-vitals-attach", daemon=True)
        self.exporter: targets.Target | None = None  # That of the scheduler's own machine, once it has answered.
        self._entry, self._tls, self._directory, self._can_read = entry, tls, directory, can_read
        self._stopping, self._own_host = stop, own_host
        self._said = self._attached = ""

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                scheme, self._host, port = link.split_address(address_in(self._entry))
                if self._own_host and self._host in _LOOPBACK:
                    self._host = self._own_host
                self._host = f"[{self._host}]" if ":" in self._host else self._host
                link.with_scheduler(f"{scheme and f'{scheme}://'}{self._host}:{port}", self._tls, self._watch)
            except VitalsError as error:
                self._say(f"{error} The stack keeps trying.")
            except Exception as error:
                self._say(f"Following it failed with {error!r}. Please report this. The stack keeps trying.")
            self._stopping.wait(_RETRY_SECONDS)

    def _say(self, news: str) -> None:
        if news != self._said:
            self._said = news
            logger.warning("%s: %s", printable(without_login(self._entry), 200), printable(news, 600))

    async def _watch(self, scheduler: Any) -> None:
        identity = await link.identity_of(scheduler)
        probe = await link.call(scheduler, remote.describe)
        if probe is None and identity == self._attached:
            self._say("Someone detached it, so it is left alone until it restarts.")
            await asyncio.to_thread(self._stopping.wait, 4 * _RETRY_SECONDS)
            return
        probe = probe or await watching.attach(scheduler, None)
        self._attached, run = identity, following.run_of(probe)
        is_here = await asyncio.to_thread(self._can_read, Path(probe["recording"]).name)
        is_scraped = not is_here and await asyncio.to_thread(self._find_the_exporter, probe)
        if run is None and not (is_here or is_scraped):
            raise VitalsError(
                "Its exporter cannot be reached, and its dask-vitals is too old to do without. Upgrade that."
            )
        how = "from this machine" if is_here else "through its exporter" if is_scraped else "over Dask's connection"
        self._say(f"Watching cluster {probe['cluster']} {how}.")
        if run is None:
            await asyncio.to_thread(self._stopping.wait, 4 * _RETRY_SECONDS)
            return
        follower = following.Follower(scheduler, run, None if is_here or is_scraped else self._directory)
        await follower.follow(self._stopping.is_set)

    def _find_the_exporter(self, probe: dict[str, Any]) -> bool:
        """Behind a tunnel, that port may belong to another machine's exporter, so it must name this run."""
        target, deadline = targets.Target(f"{self._host}:{probe['exporter_port']}"), time.monotonic()
        deadline += _EXPORTER_SECONDS * (probe["served"] or probe.get("spawns_exporter", True))
        while not probe["exporter_tls"]:
            try:
                with direct.open(f"http://{target.address}/metrics", timeout=3) as answer:
                    if f'run="{probe["run"]}"'.encode() in answer.read(2**26):
                        self.exporter = target
                        return True
            except (OSError, ValueError):
                pass
            if time.monotonic() > deadline or self._stopping.wait(0.3):
                break
        self.exporter = None
        return False


class Schedulers:
    def __init__(
        self,
        entries: Iterable[str],
        tls: dict[str, str | None],
        directory: Path,
        folders: Callable[[], Iterable[Path]],
        own_host: str | None = None,
    ) -> None:
        """Copies of recordings go to ``directory``. In a container, ``own_host`` is what loopback stands for."""

        def can_read(name: str) -> bool:
            return any(is_an_original(folder / name) for folder in folders())

        self._stop = threading.Event()
        self._all = [
            Attacher(entry, tls, directory, can_read, self._stop, own_host) for entry in dict.fromkeys(entries)
        ]
        for attacher in self._all:
            attacher.start()

    def exporters(self) -> set[targets.Target]:
        return {attacher.exporter for attacher in self._all if attacher.exporter}

    def close(self) -> None:
        self._stop.set()
        deadline = time.monotonic() + _RETRY_SECONDS
        for attacher in self._all:
            attacher.join(max(0.0, deadline - time.monotonic()))
