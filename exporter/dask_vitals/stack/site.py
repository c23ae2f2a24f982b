"""Writes the files that differ from site to site, which alerts/prometheus.yml refers to."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Iterable
from pathlib import Path

from dask_vitals.stack import targets
from dask_vitals.stack.targets import Target

logger = logging.getLogger(__name__)


def _write(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        scratch = path.with_name(f".{path.name}.new")
        scratch.write_bytes(content)
        scratch.chmod(0o644)  # Prometheus runs as another user under Compose.
        scratch.replace(path)


def _discovery(addresses: list[str], optional: list[str] | None = None) -> bytes:
    """No alert says that an optional target has never answered."""
    extra = [{"targets": optional, "labels": {"optional": "true"}}] if optional else []
    return json.dumps([{"targets": addresses}, *extra]).encode()


class Site:
    def __init__(
        self,
        folder: Path,
        alertmanager: str,
        token: str,
        fixed: set[Target],
        targets_folder: Path,
        optional: Target | None = None,
        relay: Target | None = None,
    ) -> None:
        self._optional = optional
        self._folder = folder
        self._fixed = fixed
        self._targets_folder = targets_folder
        self._problems: list[str] = []
        self._due = 0.0
        (folder / "certs").mkdir(parents=True, exist_ok=True)
        _write(folder / "alertmanager.json", _discovery([alertmanager]))
        _write(folder / "relay.json", _discovery([relay.address] if relay else []))
        _write(folder / "token", (token or "none").encode())
        for certificate in targets_folder.glob("*"):
            if certificate.suffix in targets.CERTIFICATE_SUFFIXES and b"PRIVATE KEY" not in certificate.read_bytes():
                _write(folder / "certs" / certificate.name, certificate.read_bytes())
        self.refresh()

    def refresh(self, found: Iterable[Target] = ()) -> None:
        """Pick up changes in the targets folder, and exporters that were ``found``. Prometheus notices by itself."""
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + 1
        listed, problems = targets.parse_folder(self._targets_folder)
        for problem in problems:
            if problem not in self._problems:
                logger.warning("%s", problem)
        self._problems = problems
        every = sorted(self._fixed | listed)
        optional = sorted({target.address for target in (self._optional, *found) if target and target not in every})
        _write(self._folder / "exporters.json", _discovery([t.address for t in every if not t.tls], optional))
        _write(self._folder / "exporters-tls.json", _discovery([t.address for t in every if t.tls]))
