"""The token in a task's name, by which its origin is known in every process."""

from __future__ import annotations

import re
from typing import Any

_TOKEN = re.compile(r"[0-9a-f]{20}([0-9a-f]{12})|-[0-9a-f]{4}-([0-9a-f]{12})")


def name_of(key: Any) -> str:
    name = key[0] if type(key) is tuple and key else key
    return name if type(name) is str else ""


def token_of(name: str) -> str | None:
    """Its end is enough to tell the layers of one program apart."""
    found = _TOKEN.findall(name)
    return "".join(found[-1]) if found else None
