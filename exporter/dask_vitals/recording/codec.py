"""Records to and from JSON. Decoding checks every type, since a file can come from anywhere."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import types
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from dask_vitals.model import EPISODE_TYPES, Episode, MiB

Record = TypeVar("Record")
_Check = Callable[[Any], Any]
_LARGEST_NUMBER = 2**64


class UnknownRecord(ValueError):
    """It is of a type that a newer version wrote."""


def _fields(record: Any) -> dict[str, Any]:
    fields: dict[str, Any] = vars(record)
    return {"type": record.tag, **fields} if isinstance(record, Episode) else fields


_to_json = json.JSONEncoder(default=_fields, separators=(",", ":"), check_circular=False).encode


def encode(record: object, room: int = MiB) -> bytes:
    body = _to_json(record).encode()
    if len(body) > room:
        body = zlib.compress(body)
    if len(body) > room:
        raise ValueError(f"a {type(record).__name__} of {len(body)} bytes does not fit in {room}")
    return body


def inflate(body: bytes) -> bytes:
    """The JSON in a cell, cut off at 1 MiB. Nothing is left of a damaged body."""
    try:
        return body if body.startswith(b"{") else zlib.decompressobj().decompress(body, MiB)
    except zlib.error:
        return b""


def decode(body: bytes, kind: type[Record]) -> Record:
    """Raise ValueError unless the body is a valid record. Unknown fields are ignored."""
    try:
        record: Record = _check_for(kind)(json.loads(inflate(body)))  # type: ignore[arg-type]
    except (TypeError, KeyError, AttributeError, RecursionError) as error:
        raise ValueError(f"not a valid {kind.__name__}: {error!r}") from None
    return record


def _number(value: Any) -> Any:
    if type(value) not in (int, float) or not -_LARGEST_NUMBER < value < _LARGEST_NUMBER:
        raise TypeError("not a usable number")
    return value


def _exactly(kind: type) -> _Check:
    def check(value: Any) -> Any:
        if type(value) is not kind:
            raise TypeError(f"not a {kind.__name__}")
        return value

    return check


def _episode(value: Any) -> Any:
    if value["type"] not in EPISODE_TYPES:
        raise UnknownRecord(value["type"])
    return _check_for(EPISODE_TYPES[value["type"]])(value)  # type: ignore[arg-type]


def _usable_episodes(values: Any) -> tuple[Episode, ...]:
    """One that is unknown or wrong must not hide those beside it."""
    episodes = []
    for value in _exactly(list)(values):
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
            episodes.append(_episode(value))
    return tuple(episodes)


@cache
def _check_for(kind: Any) -> _Check:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is types.UnionType:
        present = _check_for(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is tuple and arguments[0] is Episode:
        return _usable_episodes
    if origin is tuple:
        item, a_list = _check_for(arguments[0]), _exactly(list)
        return lambda value: tuple(map(item, a_list(value)))
    if origin is dict:
        item = _check_for(arguments[1])
        return lambda value: {key: item(entry) for key, entry in value.items()}
    if kind is Episode:
        return _episode
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = get_type_hints(kind)
        checks = {field.name: _check_for(hints[field.name]) for field in dataclasses.fields(kind)}
        return lambda value: kind(**{name: checks[name](raw) for name, raw in value.items() if name in checks})
    if kind is int:
        return lambda value: int(_number(value))
    return _number if kind is float else _exactly(kind)
