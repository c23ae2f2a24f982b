from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class CheckResult:
    """Only a fault makes ``doctor`` fail."""

    level: Literal["ok", "advice", "fault"]
    text: str
    fix: str = ""
