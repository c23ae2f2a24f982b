"""Finds the rules, dashboards and docs, which a wheel carries inside the package."""

from __future__ import annotations

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent


def asset(relative: str) -> Path:
    checkout = _PACKAGE.parent.parent
    in_checkout = _PACKAGE.parent.name == "exporter" and (checkout / "alerts").is_dir()
    return (checkout if in_checkout else _PACKAGE / "_assets") / relative
