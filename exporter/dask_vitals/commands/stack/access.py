"""The stack's one password, and the check that stands before each of our own ports."""

from __future__ import annotations

import base64
import hmac
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import bcrypt
import yaml

from dask_vitals.commands.stack.environment import Environment
from dask_vitals.common.host import files
from dask_vitals.exporter.web import App, reply
from dask_vitals.model import VitalsError, identity

USER, FILE = "vitals", "password"
_MOST_BYTES = 72  # bcrypt reads no more.
_BCRYPT_ROUNDS = 6  # The hash lies beside the password itself, so a slow one would guard nothing.
_HOW_TO_LOG_IN = (
    f"Log in as {USER}. The stack shows its password as it starts; under Compose, run `docker compose logs exporter`.\n"
)


def authorization(password: str) -> str:
    return f"Basic {base64.b64encode(f'{USER}:{password}'.encode()).decode()}"


@dataclass(frozen=True)
class Access:
    password: str = field(repr=False)
    is_generated: bool = False
    origins: tuple[str, ...] = ()  # The hosts of the stack's own pages behind a proxy.

    @classmethod
    def load(cls, environment: Environment, state: Path) -> Access:
        origins = tuple(urlsplit(environment.url(name)).netloc for name in ("ALERTMANAGER_URL", "VITALS_DOCS_URL"))
        if chosen := environment.get("VITALS_PASSWORD"):
            if len(chosen.encode()) > _MOST_BYTES or not chosen.isprintable():
                raise VitalsError(f"VITALS_PASSWORD must be one line of at most {_MOST_BYTES} bytes. Shorten it.")
            return cls(chosen, origins=origins)
        if not (path := state / f"dask-vitals-{FILE}").exists() or not path.read_text().strip():
            files.write_private(path, secrets.token_hex(16).encode())
        return cls(path.read_text().strip(), True, origins)

    def greeting(self, messages: str | None) -> list[str]:
        """As Jupyter does, it shows only a password that it has made itself. ``messages`` is that page's URL."""
        if not self.is_generated:
            return [f"Log in as {USER}, with VITALS_PASSWORD."]
        link = [f"Or open {messages.replace('://', f'://{USER}:{self.password}@')}"] if messages else []
        return [f"Log in as {USER}, with the password {self.password}", *link]

    def guard(self, app: App) -> App:
        def guarded(environ: dict[str, Any], start: Any) -> Iterable[bytes]:
            # A browser that has logged in sends the password along with any other site's requests too.
            if (origin := environ.get("HTTP_ORIGIN")) and not self._is_own(origin, environ.get("HTTP_HOST", "")):
                return reply(start, "403 Forbidden", "Requests from other sites are refused.\n")
            given = environ.get("HTTP_AUTHORIZATION", "").encode("latin-1")
            if not hmac.compare_digest(given, authorization(self.password).encode()):
                challenge = "WWW-Authenticate", 'Basic realm="dask-vitals", charset="UTF-8"'
                return reply(start, "401 Unauthorized", _HOW_TO_LOG_IN, more=[challenge])
            return app(environ, start)

        return guarded

    def _is_own(self, origin: str, host: str) -> bool:
        return (origin.partition("://")[2] or "null") in (host, *self.origins)

    def web_config(self) -> bytes:
        """For ``--web.config.file`` of Prometheus and Alertmanager."""
        hashed = bcrypt.hashpw(self.password.encode(), bcrypt.gensalt(_BCRYPT_ROUNDS)).decode()
        return yaml.safe_dump({"basic_auth_users": {USER: hashed}}).encode()

    def for_grafana(self, environment: Environment) -> dict[str, str]:
        """Grafana takes its admin's login only as it makes its database, so each password has a database of its own."""
        if own := environment.get("GRAFANA_ADMIN_PASSWORD"):
            return {"VITALS_PASSWORD": self.password, "GF_SECURITY_ADMIN_PASSWORD": own}
        return {
            "VITALS_PASSWORD": self.password,
            "GF_SECURITY_ADMIN_USER": USER,
            "GF_SECURITY_ADMIN_PASSWORD": self.password,
            "GF_DATABASE_PATH": f"grafana-{identity(self.password)[:6]}.db",
        }
