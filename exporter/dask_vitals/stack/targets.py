"""Remote exporters, as people type them."""

from __future__ import annotations

import ipaddress
import re
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from dask_vitals.metrics.outlets import announce
from dask_vitals.model import VitalsError
from dask_vitals.settings import Settings
from dask_vitals.stack.environment import read_text
from dask_vitals.text import printable, without_login

CERTIFICATE_SUFFIXES = (".pem", ".crt")
_HOST = re.compile(r"(?!-)[\w-]{1,63}(\.[\w-]{1,63})*\.?", re.ASCII)
_QUOTES = "\"'`“”‘’<>\ufeff\u200b"  # noqa: RUF001 (editors and chat programs curl quotes)
_DASK_PORTS = {8786: "the scheduler's own port", 8787: "Dask's dashboard"}
_DASK_SCHEMES = ("tcp", "tls", "ws", "wss", "ucx")


@dataclass(frozen=True, order=True)
class Target:
    address: str
    tls: bool = False


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def parse_entry(entry: str) -> Target:
    """Raise ValueError with the reason and the fix."""
    if ":" in entry and _is_address(entry):
        entry = f"[{entry}]"
    try:
        url = urlsplit(entry if "://" in entry else f"//{entry}")
        host, port = url.hostname or "", url.port
    except ValueError:
        raise ValueError("its port or address is not valid; write host, host:port or [ipv6]:port") from None
    if url.scheme in _DASK_SCHEMES:
        port = None  # A scheduler's address: its exporter is on the same host.
    elif url.scheme not in ("", "http", "https"):
        raise ValueError("only http and https can be scraped")
    if url.username is not None:
        raise ValueError("it holds a login; remove that, and set VITALS_TOKEN if the exporter has a token")
    if not (_is_address(host) or (_HOST.fullmatch(host) and not host.replace(".", "").isdigit())):
        raise ValueError("that is no host name or address; write host, host:port or [ipv6]:port")
    if port == 0:
        raise ValueError("ports run from 1 to 65535")
    if port in _DASK_PORTS:
        raise ValueError(f"{port} is {_DASK_PORTS[port]}; leave the port out for the exporter's, {Settings.port}")
    return Target(f"{f'[{host}]' if ':' in host else host}:{port or Settings.port}", url.scheme == "https")


def words_of(text: str) -> list[str]:
    """The entries of a list, without comments, quotes and bullets."""
    lines = (re.sub(r"(^|\s)#.*", "", line.lstrip("\ufeff")) for line in text.splitlines())
    words = (word.strip(_QUOTES) for line in lines for word in re.split(r"[\s,;]+", line))
    return [word for word in words if word not in ("", "-")]


def parse(text: str, source: str) -> tuple[set[Target], list[str]]:
    """The good entries, and a message for each bad one."""
    targets, problems = set(), []
    for entry in words_of(text):
        try:
            targets.add(parse_entry(entry))
        except ValueError as error:
            problems.append(f"Skipping {printable(without_login(entry), 100)!r} in {source}: {error}.")
    return targets, problems


def _has_expired(path: Path) -> bool:
    """An exporter that lists itself renews its file, and one that is killed leaves it behind."""
    try:
        if path.suffix != announce.SUFFIX or time.time() - path.stat().st_mtime < announce.EXPIRY_SECONDS:
            return False
        path.unlink()
    except OSError:
        pass  # It has just left, or the folder is mounted read-only.
    return True


def parse_folder(folder: Path) -> tuple[set[Target], list[str]]:
    targets: set[Target] = set()
    problems: list[str] = []
    for path in sorted(folder.glob("*")):
        ignored = path.suffix in (".md", ".json", ".key", ".bak", ".swp", *CERTIFICATE_SUFFIXES)
        if path.is_file() and not (
            ignored or path.name.startswith(".") or path.name.endswith("~") or _has_expired(path)
        ):
            try:
                found, bad = parse(read_text(path), printable(f"{folder.name}/{path.name}"))
            except VitalsError as error:
                found, bad = set(), [str(error)]
            targets |= found
            problems += bad
    return targets, problems
