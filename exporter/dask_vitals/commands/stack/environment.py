"""The stack's settings, from the environment and a ``.env`` file."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from dotenv import dotenv_values

from dask_vitals.common.settings import parse_switch
from dask_vitals.common.text import printable
from dask_vitals.model import VitalsError

DEFAULT_PORTS = {
    "PROMETHEUS_PORT": 9090,
    "ALERTMANAGER_PORT": 9093,
    "GRAFANA_PORT": 3000,
    "VITALS_DOCS_PORT": 9787,
    "VITALS_INBOX_PORT": 9788,
}
PROXY_VARIABLES = ("https_proxy", "http_proxy", "all_proxy", "no_proxy")


def read_text(path: Path) -> str:
    """A file that someone typed, in any encoding that an editor or PowerShell saves by default."""
    try:
        data = path.read_bytes()
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    except OSError as error:
        raise VitalsError(f"Cannot read {path}: {error.strerror}. Make it readable, or remove it.") from None


@dataclass(frozen=True, repr=False)  # No repr, since it holds the webhook.
class Environment:
    values: Mapping[str, str]

    @classmethod
    def load(cls, dotenv: Path = Path(".env")) -> Environment:
        """As in Compose, the environment wins over the file."""
        text = read_text(dotenv) if dotenv.is_file() else ""
        from_file = dotenv_values(stream=io.StringIO(text, newline=None))
        return cls({name: value or "" for name, value in from_file.items()} | dict(os.environ))

    def get(self, name: str, default: str = "") -> str:
        return self.values.get(name, "").strip() or default

    def port(self, name: str, default: int = 0) -> int:
        text = self.get(name, str(default or DEFAULT_PORTS[name]))
        if not (text.isascii() and text.isdigit() and 0 < int(text) < 65536):
            raise VitalsError(f"{name} is {printable(text)!r}. Set it to a port from 1 to 65535.")
        return int(text)

    def url(self, name: str, default: str = "") -> str:
        """Errors never quote the value, which may be a secret."""
        url = self.get(name, default).strip("\"'<>{} ").rstrip("/")
        if url and (not url.startswith(("http://", "https://")) or any(char.isspace() for char in url)):
            raise VitalsError(f"{name} is not a URL. Set it to one that starts with https:// or http://.")
        return url

    def switch(self, name: str, default: bool) -> bool:
        try:
            return parse_switch(self.get(name, str(default)).strip("\"'"))
        except ValueError:
            raise VitalsError(f"{name} is {printable(self.get(name))!r}. Set it to true or false.") from None

    def retention(self) -> tuple[str, str]:
        """Prometheus's two limits. A slip in either would delete the history, so each must be in its own words."""
        time, size = self.get("PROMETHEUS_RETENTION_TIME", "15d"), self.get("PROMETHEUS_RETENTION_SIZE", "2GB")
        if not re.fullmatch(r"[1-9]\d*[hdwy](\d+[hdwms])*", time):
            raise VitalsError(
                f"PROMETHEUS_RETENTION_TIME is {printable(time)!r}. Write hours, days, weeks or years, such as 90d."
            )
        if not re.fullmatch(r"0B?|[1-9]\d{2,}Mi?B|(?!0\.0|0[GTP])\d+(\.\d+)?[GTP]i?B", size):
            raise VitalsError(f"PROMETHEUS_RETENTION_SIZE is {printable(size)!r}. Write 100MB or more, such as 20GB.")
        return time, size

    def proxies(self) -> dict[str, str]:
        """The usual proxy variables that are set, in either case."""
        return {name: value for name in self.values if name.lower() in PROXY_VARIABLES and (value := self.get(name))}

    def local_url(self, port_name: str) -> str:
        bind = self.get("VITALS_BIND", "127.0.0.1")
        return f"http://{'127.0.0.1' if bind == '0.0.0.0' else bind}:{self.port(port_name)}"
