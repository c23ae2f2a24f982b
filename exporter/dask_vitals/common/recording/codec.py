"""Records to and from JSON. Decoding checks every type, since a file can come from anywhere."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import re
import types
import zlib
from collections.abc import Callable, Collection, Sequence
from functools import cache, lru_cache, partial
from itertools import chain, compress
from operator import itemgetter
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from dask_vitals.common.masking import MAY_HOLD_A_SECRET, masked, masked_text
from dask_vitals.model import EPISODE_TYPES, Episode, MiB, Run

Record = TypeVar("Record")
_Check = Callable[[Any], Any]
_LARGEST_NUMBER = 2**64
_JSON_STRING = re.compile(r'("error_text":)?("(?:[^"\\]|\\.)*")')
_PLAIN: dict[Any, set[type]] = {int: {int}, float: {int, float}, str: {str}}


class UnknownRecord(ValueError):
    """It is of a type that a newer version wrote."""


def _fields(record: Any) -> dict[str, Any]:
    fields: dict[str, Any] = vars(record)
    return {"type": record.tag, **fields} if isinstance(record, Episode) else fields


to_json = json.JSONEncoder(default=_fields, separators=(",", ":"), check_circular=False).encode


def _masked_string(found: re.Match[str]) -> str:
    if found[1]:
        return found[1] + json.dumps(masked_text(json.loads(found[2])))
    return json.dumps(masked(json.loads(found[0]))) if MAY_HOLD_A_SECRET.search(found[0]) else found[0]


def encode(record: object, room: int = MiB) -> bytes:
    """Every record passes here, so every name is masked here. A run holds only what its owner has set."""
    text = to_json(record)
    if type(record) is not Run and (MAY_HOLD_A_SECRET.search(text) or '"error_text":"' in text):
        text = _JSON_STRING.sub(_masked_string, text)
    body = text.encode()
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


def decode_all(texts: Sequence[bytes], kind: type[Record]) -> list[Record]:
    """Field by field, which is several times as quick. Raise ValueError unless each is valid and has every field."""
    try:
        values = json.loads(b"[%b]" % b",".join(texts))
        if len(values) != len(texts):
            raise ValueError("a cell holds several records")
        columns = [_checked(list(map(itemgetter(name), values)), hint) for name, hint in _hints(kind).items()]  # type: ignore[arg-type]
    except (TypeError, KeyError, AttributeError, RecursionError) as error:
        raise ValueError(f"not all are a valid {kind.__name__}: {error!r}") from None
    return list(map(kind, *columns))


def _checked(values: Collection[Any], kind: Any) -> Collection[Any]:
    """The same object if all are right as they are, which nearly all tables of numbers are."""
    if kind in _PLAIN and set(map(type, values)) <= _PLAIN[kind] and (kind is str or _are_usable(values)):
        return values
    if kind == dict[str, float] and set(map(type, values)) <= {dict}:
        _checked(list(chain.from_iterable(map(dict.values, values))), float)
        return values
    return list(map(_check_for(kind), values))


def _are_usable(numbers: Collection[float]) -> bool:
    """NaN gets past ``max``, but not past a sum."""
    return not numbers or (max(map(abs, numbers)) < _LARGEST_NUMBER and not math.isnan(sum(numbers)))


@cache
def _hints(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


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


def _table(kind: Any, table: Any) -> Any:
    checked = _checked(values, kind) if (values := table.values()) else values
    return table if checked is values else dict(zip(table, checked, strict=True))


def _record(kind: Any) -> _Check:
    hints = _hints(kind)

    @lru_cache(maxsize=256)
    def plan(names: tuple[str, ...], found: tuple[type, ...]) -> tuple[list[bool], list[tuple[str, _Check]]]:
        """Which fields are plain numbers, and which need more checking than their type. Records have few shapes."""
        numbers, others = [], []
        for name, one in zip(names, found, strict=True):
            allowed = get_args(hints[name]) if get_origin(hints[name]) is types.UnionType else (hints[name],)
            numbers.append(one in allowed and one in (int, float))
            others += [] if one in allowed else [(name, _check_for(hints[name]))]
        return numbers, others

    def check(value: Any) -> Any:
        if not value.keys() <= hints.keys():
            value = {name: raw for name, raw in value.items() if name in hints}
        numbers, others = plan(tuple(value), tuple(map(type, value.values())))
        if not _are_usable(list(compress(value.values(), numbers))):
            raise TypeError("not a usable number")
        for name, check_field in others:
            value[name] = check_field(value[name])
        if len(value) < len(hints):
            return kind(**value)
        vars(record := object.__new__(kind)).update(value)  # A frozen class's constructor is slow.
        return record

    return check


@cache
def _check_for(kind: Any) -> _Check:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is types.UnionType:
        present = _check_for(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is tuple and arguments[0] is Episode:
        return _usable_episodes
    if origin is tuple:
        a_list = _exactly(list)
        return lambda value: tuple(_checked(value, arguments[0])) if a_list(value) else ()
    if origin is dict:
        return partial(_table, arguments[1])
    if kind is Episode:
        return _episode
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _record(kind)
    if kind is int:
        return lambda value: int(_number(value))
    return _number if kind is float else _exactly(kind)
