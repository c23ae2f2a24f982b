"""Writes the files that differ from site to site, which alerts/prometheus.yml refers to."""

from __future__ import annotations

import json
import logging
import shlex
import time
from collections.abc import Container, Iterable
from pathlib import Path

from dask_vitals.commands.stack import targets
from dask_vitals.commands.stack.access import Access
from dask_vitals.commands.stack.environment import Environment
from dask_vitals.commands.stack.places import Places
from dask_vitals.commands.stack.targets import Target

logger = logging.getLogger(__name__)


def _write(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        scratch = path.with_name(f".{path.name}.new")
        scratch.write_bytes(content)
        scratch.chmod(0o644)  # Under Compose the readers are other users. The folder is what keeps it private.
        scratch.replace(path)


def _discovery(targets: Iterable[Target], optional: Container[Target] = ()) -> bytes:
    """No alert says that an optional target has never answered."""
    groups = []
    for target in sorted(targets):
        labels = {"optional": "true" if target in optional else "", "__param_token": target.token}
        groups.append({"targets": [target.address], "labels": {name: text for name, text in labels.items() if text}})
    return json.dumps(groups).encode()


class Site:
    def __init__(self, places: Places, access: Access, environment: Environment, fixed: set[Target]) -> None:
        self._folder = folder = places.site
        self._fixed, self._targets_folder = fixed, places.targets
        self._problems: list[str] = []
        self._due = 0.0
        (folder / "certs").mkdir(parents=True, exist_ok=True)
        _write(folder / "alertmanager.json", _discovery([Target(places.alertmanager)]))
        _write(folder / "stack.json", _discovery([Target(places.exporter)]))
        _write(folder / "token", environment.get("VITALS_TOKEN", "none").encode())
        _write(folder / "password", access.password.encode())
        _write(folder / "web.yml", access.web_config())
        grafana = "".join(
            f"export {name}={shlex.quote(text)}\n" for name, text in access.for_grafana(environment).items()
        )
        _write(folder / "grafana.sh", grafana.encode())
        for certificate in places.targets.glob("*"):
            is_one = certificate.suffix.lower() in targets.CERTIFICATE_SUFFIXES
            if is_one and b"PRIVATE KEY" not in certificate.read_bytes():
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
        wanted = self._fixed | listed
        # One exporter may be known both with its token and without.
        every = {(t.address, t.tls): t for t in sorted({*wanted, *found})}.values()
        optional = [target for target in every if all(target.address != other.address for other in wanted)]
        _write(self._folder / "exporters.json", _discovery((t for t in every if not t.tls), optional))
        _write(self._folder / "exporters-tls.json", _discovery(t for t in every if t.tls))
