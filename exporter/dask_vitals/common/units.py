"""Times and sizes as people type them. A slip here can delete recordings, so nothing is guessed."""

from __future__ import annotations

import re

from dask.utils import parse_bytes, parse_timedelta

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
_NUMBER_AND_UNIT = re.compile(r"(\d+\.?\d*|\.\d+)(e\d+)? ?([a-zA-Z]+)")


class BadQuantity(ValueError):
    """Its text completes "the setting is X, but"."""


def _unit_of(typed: object) -> str:
    if (found := _NUMBER_AND_UNIT.fullmatch(str(typed).strip())) is None:
        raise BadQuantity("it is not a number with a unit")
    return found[3]


def parse_time(typed: object, least: float, most: float) -> float:
    """Seconds."""
    if _unit_of(typed) == "M":
        raise BadQuantity("M could mean minutes or months")
    try:
        seconds = float(parse_timedelta(str(typed).strip().removesuffix("in")))  # Dask does not know "min".
    except KeyError:
        raise BadQuantity("its unit is not known") from None
    return _within(seconds, least, most)


def parse_size(typed: object, least: float, most: float = 2**50) -> int:
    """Bytes."""
    _unit_of(typed)
    try:
        nbytes = parse_bytes(str(typed))
    except ValueError:
        raise BadQuantity("its unit is not known") from None
    return int(_within(nbytes, least, most))


def _within(number: float, least: float, most: float) -> float:
    if not least <= number <= most:
        raise BadQuantity(f"it is too {'small' if number < least else 'large'} to be meant")
    return number
