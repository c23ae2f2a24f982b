"""Finds this user's running stack, with its ports and its password, for ``doctor`` and ``test-alert``."""

from __future__ import annotations

import contextlib
import json
import subprocess
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request

from dask_vitals.commands.stack.access import authorization
from dask_vitals.commands.stack.environment import DEFAULT_PORTS, Environment
from dask_vitals.commands.stack.processes import direct
from dask_vitals.common.host import files
from dask_vitals.common.recording import exporters, folder
from dask_vitals.common.settings import default_directory
from dask_vitals.model import VitalsError, identity

WRONG_PASSWORD = "Set VITALS_PASSWORD to the password that the stack shows as it starts."


@contextlib.contextmanager
def noted(environment: Environment, password: str, lock: Path) -> Iterator[None]:
    """In the one folder that every command of this user on this machine knows, whatever its flags."""
    values = {name: str(environment.port(name)) for name in DEFAULT_PORTS}
    values |= {"VITALS_BIND": environment.get("VITALS_BIND"), "VITALS_PASSWORD": password}
    note = default_directory() / f"stack-{identity(lock)}.json"
    with contextlib.suppress(OSError, VitalsError):
        folder.prepare(note.parent)
        files.write_private(note, json.dumps({"lock": str(lock), "values": values}).encode())
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            note.unlink()


def _of_up(environment: Environment) -> dict[str, str]:
    with contextlib.suppress(OSError, VitalsError):
        if (directory := default_directory()).is_dir():
            folder.prepare(directory)  # It refuses one in which another user could have planted a note.
        for path in sorted(directory.glob("stack-*.json")):
            with contextlib.suppress(OSError, ValueError):
                note = json.loads(path.read_bytes())
                is_meant = all(environment.get(name) in ("", note["values"][name]) for name in DEFAULT_PORTS)
                if is_meant and exporters.is_held(Path(note["lock"])):
                    return dict(note["values"])
    return {}


def _docker(*arguments: str) -> str:
    try:
        return subprocess.run(["docker", *arguments], capture_output=True, text=True, timeout=20).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""


class RunningStack:
    def __init__(self, environment: Environment) -> None:
        self.environment = Environment({**environment.values, **_of_up(environment)})

    @cached_property
    def _password(self) -> str:
        if known := self.environment.get("VITALS_PASSWORD"):
            return known
        # docker-compose.yml puts this label on the exporter.
        found = _docker(
            "ps", "--quiet", f"--filter=label=dask-vitals.port={self.environment.port('ALERTMANAGER_PORT')}"
        )
        return _docker("exec", found.split()[0], "cat", "/site/password") if found else ""

    def url(self, port_name: str) -> str:
        return self.environment.local_url(port_name)

    def ask(self, port_name: str, path: str, body: Any = None) -> str:
        """Raises OSError. The password goes only to a server that asks for one."""
        data = None if body is None else json.dumps(body).encode()
        request = Request(self.url(port_name) + path, data, {"Content-Type": "application/json"} if data else {})
        try:
            answer = direct.open(request, timeout=10)
        except HTTPError as refusal:
            if refusal.code != 401 or not self._password:
                raise
            request.add_unredirected_header("Authorization", authorization(self._password))
            answer = direct.open(request, timeout=10)
        with answer:
            return str(answer.read().decode(errors="replace"))
