"""Starts watching once the script has imported Dask. Importing that earlier would ignore what the script sets first."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
from typing import Any


class _AfterImports:
    def __init__(self, runs_file: str) -> None:
        self._runs_file, self._depth, self._is_finding, self._has_begun = runs_file, 0, False, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in ("dask", "distributed", "lsdb") or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec is not None:
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self._load(load, module)
        return spec

    def _load(self, load: Any, module: Any) -> None:
        self._depth += 1
        try:
            load(module)
            if self._depth == 1:
                self._watch()
        finally:
            self._depth -= 1

    def _watch(self) -> None:
        has_begun, self._has_begun = self._has_begun, True
        try:
            from dask_vitals.local import everything

            if not has_begun:
                everything.watch(self._runs_file)
            everything.notice_imports()
        except Exception as error:
            print(f"dask-vitals is off, and the script carries on. {error}", file=sys.stderr)


def _start() -> None:
    """The script's own processes get the environment that ``run`` was given."""
    here = os.path.dirname(__file__)
    sys.path.remove(here)
    if rest := os.environ.pop("PYTHONPATH", "").removeprefix(here).removeprefix(os.pathsep):
        os.environ["PYTHONPATH"] = rest
    sys.meta_path.insert(0, _AfterImports(os.environ.pop("VITALS_RUNS_FILE")))
    ours = sys.modules.pop("sitecustomize")
    with contextlib.suppress(ImportError):
        importlib.import_module("sitecustomize")  # The one that this has hidden.
    sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _start()
