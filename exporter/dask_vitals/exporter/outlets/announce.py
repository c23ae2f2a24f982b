"""Lists the exporter in the stack's targets folder, for as long as it runs."""

from __future__ import annotations

import ipaddress
import socket
from pathlib import Path

from dask_vitals.common.host import files
from dask_vitals.exporter.outlets.outlet import Outlet
from dask_vitals.model import VitalsError

SUFFIX = ".live"
EXPIRY_SECONDS = 600.0
_PERIOD_SECONDS = 60.0


class Announcer(Outlet):
    def __init__(self, targets_folder: Path, host: str, port: int, tls: bool, token: str) -> None:
        """``host`` is the address that the exporter listens on."""
        super().__init__()
        name = socket.gethostname() if ipaddress.ip_address(host).is_unspecified else host
        self._entry = f"{'https' if tls else 'http'}://{f'[{name}]' if ':' in name else name}:{port}"
        self._entry += f"/?token={token}\n" if token else "\n"
        self._path = targets_folder / f"{socket.gethostname()}-{port}{SUFFIX}"
        self._due = 0.0
        self._leaving = False
        self._doubt = (
            f"The exporter is announced as {host}, which no other machine can reach. Set vitals.host."
            if ipaddress.ip_address(host).is_loopback
            else None
        )

    def take(self, read_at: float) -> None:
        if read_at >= self._due:
            self._due = read_at + _PERIOD_SECONDS
            self.wake()

    def take_last(self, read_at: float) -> None:
        self._leaving = True

    def deliver(self) -> None:
        try:
            if self._leaving:
                self._path.unlink(missing_ok=True)
            elif self._path.exists() and self._path.read_text() == self._entry:
                self._path.touch()
            else:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                files.write_private(self._path, self._entry.encode())
        except OSError as error:
            fix = "Set vitals.announce to the stack's targets folder."
            raise VitalsError(f"Cannot write {self._path}: {error.strerror}. {fix}") from None
        self.problem = self._doubt
