"""Remote exporters, as people type them."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qs

from dask_vitals.commands.stack import target_files
from dask_vitals.commands.stack.environment import read_text
from dask_vitals.common.host import addresses
from dask_vitals.common.masking import without_login
from dask_vitals.common.settings import Settings
from dask_vitals.common.text import printable
from dask_vitals.exporter.outlets import announce
from dask_vitals.model import VitalsError

CERTIFICATE_SUFFIXES = (".pem", ".crt")
_QUOTES = "\"'`“”‘’<>\ufeff\u200b"  # noqa: RUF001 (editors and chat programs curl quotes)
# No dot or colon, and either long hexadecimal, or long with capitals and small letters, or a UUID, or a JWT.
_LOOKS_SECRET = re.compile(r"[0-9a-f]{20,}|(?=.*[a-z])(?=.*[A-Z])[\w+/=-]{20,}|[0-9a-f]{8}-[0-9a-f-]{27}|eyJ\S{20,}")
_NAMES_A_SECRET = re.compile(r"token|secret|passw", re.IGNORECASE)
_WHERE_TOKENS_GO = "Set VITALS_TOKEN, or add ?token=TOKEN to the exporter's URL."
_NOT_LISTS = re.compile(r"\..*|readme.*|.*(~|\.(md|key|bak|swp|orig|pem|crt))", re.IGNORECASE)
_ANNOUNCEMENT = re.compile(rf".+-\d+{re.escape(announce.SUFFIX)}")
_DASK_PORTS = {8786: "the scheduler's own port", 8787: "Dask's dashboard"}


@dataclass(frozen=True, order=True)
class Target:
    address: str
    tls: bool = False
    token: str = field(default="", repr=False)


def parse_entry(entry: str) -> Target:
    """Raise ValueError with the reason and the fix."""
    url = addresses.split(entry)
    port = url.port
    if url.scheme in addresses.DASK_SCHEMES:
        port = None  # A scheduler's address: its exporter is on the same host.
    elif url.scheme not in ("", "http", "https"):
        raise ValueError("only http and https can be scraped")
    if url.username is not None:
        raise ValueError("it holds a login; remove that, and set VITALS_TOKEN if the exporter has a token")
    if port in _DASK_PORTS:
        raise ValueError(f"{port} is {_DASK_PORTS[port]}; leave the port out for the exporter's, {Settings.port}")
    address = addresses.join(url.hostname or "", port or Settings.port)
    return Target(address, url.scheme == "https", parse_qs(url.query).get("token", [""])[0])


def words_of(text: str) -> list[str]:
    """The entries of a list, without comments, quotes and bullets."""
    lines = (re.sub(r"(^|\s)#.*", "", line.lstrip("\ufeff")) for line in text.splitlines())
    words = (word.strip(_QUOTES) for line in lines for word in re.split(r"[\s,;]+", line))
    return [word for word in words if word not in ("", "-")]


def parse(text: str, source: str) -> tuple[set[Target], list[str]]:
    """The good entries, and a message for each bad one."""
    targets, problems = set(), []
    for entry in words_of(text):
        if _LOOKS_SECRET.fullmatch(entry):
            problems.append(f"Skipping an entry in {source}: it looks like a token. {_WHERE_TOKENS_GO}")
            continue
        try:
            targets.add(parse_entry(entry))
        except ValueError as error:
            problems.append(f"Skipping {printable(without_login(entry), 100)!r} in {source}: {error}.")
    return targets, problems


def _has_expired(path: Path) -> bool:
    """An exporter that lists itself renews its file, and one that is killed leaves it behind."""
    try:
        if not _ANNOUNCEMENT.fullmatch(path.name) or time.time() - path.stat().st_mtime < announce.EXPIRY_SECONDS:
            return False
        path.unlink()
    except OSError:
        pass  # It has just left, or the folder is mounted read-only.
    return True


def _parse_file(path: Path, source: str) -> tuple[set[Target], list[str]]:
    if _NAMES_A_SECRET.search(path.name) and not _ANNOUNCEMENT.fullmatch(path.name):
        return set(), [f"Skipping {source}, which is named like a secret. {_WHERE_TOKENS_GO}"]
    try:
        return parse(target_files.entries_in(read_text(path), source), source)
    except VitalsError as error:
        return set(), [str(error)]


def parse_folder(folder: Path) -> tuple[set[Target], list[str]]:
    targets: set[Target] = set()
    problems: list[str] = []
    for path in sorted(folder.glob("*")):
        if path.is_file() and not (_NOT_LISTS.fullmatch(path.name) or _has_expired(path)):
            found, bad = _parse_file(path, printable(f"{folder.name}/{path.name}"))
            targets |= found
            problems += bad
    return targets, problems
