"""Turns numbers and users' names into short text that is safe to show anywhere."""

from __future__ import annotations

import re
from datetime import datetime, timezone

from dask_vitals.common.masking import masked, masked_text

_CLIENT_ID = re.compile(r"Client-(?:(.+)-)?([0-9a-f]{8})(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.DOTALL)


def _cut(text: str, limit: int) -> str:
    """Cut out the middle, since names tend to differ at either end."""
    if len(text) <= limit:
        return text
    head = (limit - 1) // 2
    return f"{text[:head]}…{text[head + 1 - limit :]}"


def shorten(name: str, limit: int) -> str:
    """For a record. It is masked first, since a cut could hide what marks a secret as one."""
    return _cut(masked(name), limit)


def printable(text: str, limit: int = 60) -> str:
    """Drop whatever could steer a terminal, break a line or end a code span."""
    cut = _cut(text, limit).replace("`", "'")
    return cut if cut.isprintable() else "".join(char if char.isprintable() else "?" for char in cut)


def code(name: str, limit: int = 60) -> str:
    return f"`{printable(masked(name), limit)}`"


def error_text(text: object) -> str:
    """What may be recorded of an exception's text, if its owner has asked for that."""
    return printable(masked_text(str(text)), 200)


def client_name(client_id: str) -> str:
    """The name given to ``Client(name=...)``, or else the start of its id."""
    match = _CLIENT_ID.fullmatch(client_id)
    return printable(client_id if match is None else match[1] or f"Client-{match[2]}")


def who(client_id: str | None, caller: str | None) -> str:
    """For a label or a table. ``caller`` describes a client that has no name."""
    if caller:
        return printable(caller.replace("`", ""), 140)
    return client_name(client_id) if client_id else ""


def given_name(client_id: str | None) -> str:
    """What stays the same when a program connects again: its client's name, without Dask's random suffix."""
    match = _CLIENT_ID.fullmatch(client_id or "")
    return client_id or "" if match is None else match[1] or ""


def type_name(reported: str) -> str:
    """Dask reports ``pandas.core.frame.DataFrame``, and people know ``pandas.DataFrame``."""
    parts = reported.split(".")
    known = parts[0] in ("builtins", "__main__") or len(parts) == 1
    return shorten(parts[-1] if known else f"{parts[0]}.{parts[-1]}", 60)


def size(nbytes: float) -> str:
    for unit, step, places in (("TiB", 2**40, 1), ("GiB", 2**30, 1), ("MiB", 2**20, 0), ("KiB", 2**10, 0)):
        if nbytes >= step:
            return f"{nbytes / step:.{places}f} {unit}"
    return f"{nbytes:.0f} B"


def span(seconds: float) -> str:
    for unit, step, least in (("days", 86400, 2), ("h", 3600, 2), ("min", 60, 3)):
        if seconds >= step * least:
            return f"{seconds / step:.0f} {unit}"
    if 0 < seconds < 0.1:
        return f"{max(1.0, seconds * 1000):.0f} ms"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def clock(timestamp: float, form: str = "%H:%M:%S UTC") -> str:
    try:
        return datetime.fromtimestamp(timestamp, timezone.utc).strftime(form)
    except (OverflowError, OSError, ValueError):
        return "an unknown time"


def task_name(prefix: str) -> str:
    """Without the name of the Dask class that made the task, as in ``finalize-hlgfinalizecompute``."""
    return printable(re.sub(r"-(hlg)?finalizecompute\w*$|-_\w+$", "", masked(prefix)))
