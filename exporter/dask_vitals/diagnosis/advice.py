"""What to change, for each kind and cause, gathered from the diagnosis modules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dask_vitals.diagnosis.kinds import KINDS

ADVICE: dict[Any, Mapping[Any, str]] = {kind: diagnoser.advice for kind, diagnoser in KINDS.items()}
