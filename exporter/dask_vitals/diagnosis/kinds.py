"""Every kind of incident. A module in this package declares a kind, or adds a cause to one, by being there."""

from __future__ import annotations

import importlib
import pkgutil
from pathlib import Path

from dask_vitals.diagnosis.diagnoser import Diagnoser

_MODULES = [
    importlib.import_module(f"{__package__}.{found.name}")
    for found in pkgutil.iter_modules([str(Path(__file__).parent)])
]
_DECLARED = {value.kind: value for module in _MODULES for value in vars(module).values() if type(value) is Diagnoser}
KINDS = dict(sorted(_DECLARED.items()))
ADVICE = {kind: diagnoser.advice for kind, diagnoser in KINDS.items()}
