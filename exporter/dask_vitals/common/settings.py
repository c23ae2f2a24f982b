"""The ``vitals.*`` settings from Dask's config, parsed and checked once."""

from __future__ import annotations

import contextlib
import difflib
import getpass
import math
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dask.config

from dask_vitals.common.as_typed import as_typed
from dask_vitals.common.host.owner import user_id
from dask_vitals.common.masking import without_login
from dask_vitals.common.text import printable
from dask_vitals.common.units import DAY, HOUR, MINUTE, BadQuantity, parse_size, parse_time
from dask_vitals.model import (
    MOST_LABELS,
    REPEAT_WINDOW_SECONDS,
    STUCK_SECONDS,
    Exposure,
    KiB,
    MiB,
    Problem,
    identity,
    is_free_label,
)

FOLDER_PREFIX = "dask-vitals-"
PUSH_SECONDS = 5.0
_LONGEST_PUSH_SECONDS = 240.0  # Prometheus takes a series for gone after 5 minutes.


def default_directory() -> Path:
    # /var/tmp is local and survives a reboot, and Compose can mount it without creating anything.
    parent = "/var/tmp"
    if not os.access(parent, os.W_OK):
        with contextlib.suppress(OSError):  # A read-only container has no temporary folder at all.
            parent = tempfile.gettempdir()
    return Path(parent, f"{FOLDER_PREFIX}{getpass.getuser() if user_id() is None else user_id()}")


@dataclass(frozen=True)
class Settings:
    directory: Path = field(default_factory=default_directory)
    cluster: str | None = None
    spawn_exporter: bool = True
    host: str | None = None
    port: int = 9786
    linger: float = 90.0
    memory_limit: int | None = None
    spike_threshold: int = 128 * MiB
    stall_threshold: float = 3.0
    keep_runs: int = 50
    keep_age: float = 14 * 86400.0
    expected_workers: int | None = None
    guard_max_result_size: int | str | None = None  # A size, or "auto".
    guard_max_tasks: int | None = None
    guard_action: str = "refuse"
    gc_relief: bool = False
    token_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    send_threshold: int | None = None
    repeat_window: float = REPEAT_WINDOW_SECONDS
    stuck_threshold: float = STUCK_SECONDS
    guard_max_graph_size: int | str | None = None
    warn: bool = True
    labels: dict[str, str] = field(default_factory=dict, hash=False)
    push_url: str | None = field(default=None, repr=False)  # It may hold a login.
    push_token_file: Path | None = None
    archive: str | None = field(default=None, repr=False)
    announce: Path | None = None
    exit_wait: float | None = None
    watch_workers: bool = True
    error_text: bool = False
    digest: float = 0.0
    push_headers: dict[str, str] = field(default_factory=dict, hash=False, repr=False)
    push_interval: float = PUSH_SECONDS

    @property
    def outlets(self) -> tuple[object, ...]:
        """Where the exporter sends things, besides answering scrapes."""
        push = self.push_url and (
            self.push_url,
            self.push_token_file,
            sorted(self.push_headers.items()),
            self.push_interval,
        )
        return tuple(outlet for outlet in (push, self.archive, self.announce) if outlet)

    @property
    def exposure(self) -> Exposure:
        token, outlets = self.token_file and identity(self.token_file), self.outlets and identity(*self.outlets)
        return Exposure(self.host or "", token or "", self.tls_cert is not None, outlets or "")

    @property
    def exporter_id(self) -> str:
        """Schedulers share an exporter that starts by itself only if all its settings are the same for both."""
        return identity(self.exposure, self.port, self.tls_cert)

    def for_exporter(self) -> dict[str, str]:
        """As environment variables, since a setting may have been made in this process alone."""
        chosen = {
            "directory": self.directory,
            "host": self.host,
            "port": self.port,
            "linger": f"{self.linger}s",
            "token-file": self.token_file,
            "tls.cert": self.tls_cert,
            "tls.key": self.tls_key,
            "push.url": self.push_url,
            "push.token-file": self.push_token_file,
            "push.headers": self.push_headers or None,
            "push.interval": f"{self.push_interval}s" if self.push_url else None,
            "archive": self.archive,
            "announce": self.announce,
        }
        # An empty value overrides whatever a config file says.
        return {variable_for(name): "" if value is None else str(value) for name, value in chosen.items()}


def _count(value: Any) -> int:
    if (number := float(str(value))) != int(number) or number <= 0:
        raise ValueError(value)
    return int(number)


def _port(value: Any) -> int:
    if (port := _count(value)) > 65535:
        raise ValueError(value)
    return port


def parse_switch(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(value)
    return word in ("true", "yes", "on", "1")


def _word(value: Any) -> str:
    if isinstance(value, Mapping | list | tuple) or not str(value).strip():
        raise ValueError(value)
    return str(value).strip()


def _or_off(parse: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if str(value).lower() in ("off", "false") else parse(value)


def _or_off_as_zero(parse: Callable[[Any], float]) -> Callable[[Any], float]:
    return lambda value: 0.0 if str(value).lower() in ("off", "false", "0", "0s") else parse(value)


def _result_size(value: Any) -> int | str:
    return "auto" if str(value).lower() == "auto" else parse_size(value, least=KiB)


def _action(value: Any) -> str:
    if (action := str(value).lower()) not in ("refuse", "warn"):
        raise ValueError(value)
    return action


def _path(value: Any) -> Path:
    return Path(_word(value)).expanduser().absolute()


def _web_address(value: Any) -> str:
    parts = urlsplit(url := _word(value))
    if (
        parts.scheme not in ("http", "https")
        or not parts.hostname
        or parts.port == 0
        or not url.isascii()
        or " " in url
    ):
        raise ValueError(value)
    return url


def _headers(value: Any) -> dict[str, str]:
    """The name of an environment variable has underscores where a header's has hyphens."""
    pairs = value.items() if isinstance(value, Mapping) else [value.split(":", 1)]
    typed = [(_word(name), as_typed(text, "push", "headers", str(name))) for name, text in pairs if text is not None]
    headers = {name.replace("_", "-").lower(): _word(text) for name, text in typed}
    if not all(re.fullmatch(r"[a-z0-9.-]+", name) and re.fullmatch(r"[ -~]+", text) for name, text in headers.items()):
        raise ValueError(value)
    return headers


def _time(least: float, most: float) -> Callable[[Any], float]:
    return partial(parse_time, least=least, most=most)


def _storage(value: Any) -> str:
    return url if "://" in (url := _word(value)) else str(_path(url))


_THRESHOLD = (partial(parse_size, least=MiB), "a size of 1MiB or more, such as 512MiB or 2GB")
_WAIT = (_time(1, 7 * DAY), "a time from 1s to 7d, such as 90s or 10m")
_SWITCH = (parse_switch, "true or false")
PARSERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "directory": (_path, "the path of a folder"),
    "cluster": (lambda value: printable(_word(as_typed(value, "cluster"))), "a short name"),
    "spawn-exporter": _SWITCH,
    "host": (_word, "an address such as 127.0.0.1"),
    "port": (_port, "a port from 1 to 65535"),
    "linger": _WAIT,
    "memory-limit": (partial(parse_size, least=64 * MiB), "a size of 64MiB or more, such as 4GiB"),
    "spike-threshold": _THRESHOLD,
    "send-threshold": _THRESHOLD,
    "repeat-window": _WAIT,
    "stall-threshold": (_time(0.1, HOUR), "a time from 100ms to 1h, such as 3s"),
    "stuck-threshold": _WAIT,
    "keep-runs": (_count, "a whole number above 0"),
    "keep-age": (_time(2 * HOUR, 36500 * DAY), "a time of 2h or more, such as 90d"),
    "expected-workers": (_count, "a whole number above 0"),
    "guard.max-result-size": (_or_off(_result_size), "a size of 1KiB or more, such as 2GiB, or auto or off"),
    "guard.max-tasks": (_or_off(_count), "a whole number above 0, or off"),
    "guard.max-graph-size": (_or_off(_result_size), "a size of 1KiB or more, such as 500MiB, or auto or off"),
    "warn": _SWITCH,
    "guard.action": (_action, "refuse or warn"),
    "gc-relief": _SWITCH,
    "watch-workers": _SWITCH,
    "error-text": _SWITCH,
    "digest": (_or_off_as_zero(_time(HOUR, 366 * DAY)), "a time from 1h to 366d, such as 1d, or off"),
    "token-file": (_path, "the path of a file that holds the token"),
    "tls.cert": (_path, "the path of a PEM certificate"),
    "tls.key": (_path, "the path of a PEM key"),
    "push.url": (_web_address, "a URL such as http://monitor.example.org:9789/api/v1/write"),
    "push.token-file": (_path, "the path of a file that holds the token"),
    "push.headers": (_headers, "names and values in plain ASCII, such as X-Scope-OrgID: climate"),
    "push.interval": (_time(1, _LONGEST_PUSH_SECONDS), "a time from 1s to 4m"),
    "archive": (_storage, "a URL such as s3://bucket/recordings, or the path of a folder"),
    "announce": (_path, "the path of the stack's targets folder"),
    "exit-wait": (_or_off_as_zero(_time(1, 10 * MINUTE)), "a time from 1s to 10m, or off"),
}


def _flatten(config: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        name = prefix + str(key).replace("_", "-")
        if isinstance(value, Mapping) and name not in PARSERS:
            yield from _flatten(value, f"{name}.")
        elif value is not None and value != "":
            yield name, value


def variable_for(name: str) -> str:
    return "DASK_VITALS__" + name.upper().replace(".", "__").replace("-", "_")


def _labels(section: Any) -> tuple[dict[str, str], list[Problem]]:
    if not isinstance(section, Mapping):
        return {}, [Problem("vitals.labels must be a section.", "Write, for example, vitals.labels.team: climate.")]
    labels, problems = dict[str, str](), []
    for key, value in section.items():
        name = str(key).replace("-", "_")
        setting = f"vitals.labels.{printable(name)}"
        if not is_free_label(name):
            fix = "Choose a name of letters, digits and underscores that dask-vitals does not use itself, such as team."
            problems.append(Problem(f"{setting} cannot be a label.", fix))
        elif isinstance(value, Mapping | list | tuple):
            problems.append(Problem(f"{setting} has several values.", "Set it to one word."))
        elif len(labels) == MOST_LABELS:
            problems.append(Problem(f"{setting} is past the limit of {MOST_LABELS} labels.", "Remove another."))
        elif value is not None:
            labels[name] = printable(str(as_typed(value, "labels", str(key))).strip(), 80)
    return labels, problems


def load() -> tuple[Settings, list[Problem]]:
    """Return the settings, with defaults in place of wrong ones, and a message for each of those."""
    config = dask.config.get("vitals", None) or {}
    if not isinstance(config, Mapping):
        return Settings(), [Problem("vitals must be a section of settings.", "Write, for example, vitals.port: 9786.")]
    labels, problems = _labels(config.get("labels") or {})
    parsed: dict[str, Any] = {"labels": labels}
    failed: list[str] = []  # The settings that were meant, but did not take effect.
    for name, value in _flatten({name: value for name, value in config.items() if name != "labels"}):
        if name not in PARSERS:
            close = difflib.get_close_matches(name, PARSERS, n=1)
            fix = f"Did you mean vitals.{close[0]}?" if close else f"The settings are: {', '.join(PARSERS)}."
            problems.append(Problem(f"vitals.{printable(name)} is not a setting.", fix))
            failed += close
            continue
        parse, expected = PARSERS[name]
        try:
            parsed[name.replace("-", "_").replace(".", "_")] = parse(value)
        except (ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError, RuntimeError) as error:
            shown = "not valid" if name == "push.headers" else printable(without_login(repr(value)))  # A key, perhaps.
            why = f", but {error}" if isinstance(error, BadQuantity) else ""
            problems.append(Problem(f"vitals.{name} ({variable_for(name)}) is {shown}{why}.", f"Set it to {expected}."))
            failed.append(name)
    for name in PARSERS:
        if (slip := variable_for(name).replace("__", "_")) in os.environ:
            problems.append(
                Problem(f"{slip} is not a setting.", f"Write {variable_for(name)}, with double underscores.")
            )
            failed.append(name)
    return _cautious(Settings(**parsed), failed), problems


def _cautious(settings: Settings, failed: list[str]) -> Settings:
    """A default must not delete what its owner meant to keep, or show what they meant to guard."""
    if {"keep-age", "keep-runs"}.intersection(failed):
        settings = replace(settings, keep_age=math.inf, keep_runs=sys.maxsize)
    if {"token-file", "tls.cert"}.intersection(failed):
        settings = replace(settings, host=None)
    if "push.headers" in failed:  # Without its tenant, a push could land in another's store.
        settings = replace(settings, push_url=None)
    return settings
