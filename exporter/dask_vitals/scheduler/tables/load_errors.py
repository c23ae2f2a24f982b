"""Keeps what closing workers say of a task that they could not unpickle."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from dask_vitals.common.capped import CappedDict
from dask_vitals.common.text import printable
from dask_vitals.model import PICKLING_PACKAGES, LoadError
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.worker import NAME

_MOST_KEPT = 2000


def _name(value: Any) -> str | None:
    return printable(value, 80) if type(value) is str else None


def suspects(module: str | None) -> Iterable[str]:
    """The packages whose version could keep that module, or else a task, from loading."""
    return (module.partition(".")[0],) if module else PICKLING_PACKAGES


def differing(packages: Iterable[str], theirs: dict[str, Any], ours: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    """Python counts to its second number."""
    found = {}
    for package in packages:
        pair = [versions.get("packages", {}).get(package) for versions in (theirs, ours)]
        shown = tuple(".".join(str(version).split(".")[: 2 if package == "python" else None]) for version in pair)
        if all(pair) and shown[0] != shown[1]:
            found[package] = tuple(printable(version, 30) for version in shown)
    return found


class LoadErrors(Signal):
    name, provides = "load_errors", "the modules that workers lack"

    def __init__(self) -> None:
        super().__init__()
        self._said: dict[str, tuple[str, str | None, str | None]] = CappedDict(_MOST_KEPT)  # By address.

    def on_event(self, topic: str, event: dict[str, Any]) -> None:
        """Any client can log anything to this topic."""
        if topic == NAME and event.get("action") == "could-not-load" and (worker := _name(event.get("worker"))):
            self._said[worker] = (
                _name(event.get("exception")) or "?",
                _name(event.get("module")),
                _name(event.get("name")),
            )

    def of(self, address: str, versions: dict[str, Any]) -> LoadError | None:
        """The scheduler could load that task, so its versions are the ones to compare with."""
        if (said := self._said.get(worker := printable(address, 80))) is None:
            return None
        return LoadError(*said, (worker,), versions=differing(suspects(said[1]), versions, internals.own_versions()))
