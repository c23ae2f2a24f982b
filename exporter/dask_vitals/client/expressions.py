"""What a DataFrame's expression does to its rows, going by its class and its operands."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

_KEEP_THE_SIZE = frozenset(
    ("Elemwise", "Filter", "Repartition", "ShuffleBase", "BaseSetIndexSortValues", "DropnaFrame", "Partitions")
)
_WIDEN = frozenset(("GetDummies", "ExplodeSeries", "ExplodeFrame"))
_KEY_OPERANDS = ("left_on", "partitioning_index", "_other", "by")
_MOST_COLUMNS = 3


@lru_cache(512)
def _traits(kind: Any) -> tuple[bool, slice]:
    """Whether it keeps the size, and which of its operands are its keys."""
    names, parameters = {base.__name__ for base in kind.__mro__}, list(kind._parameters)
    keeps = not names.isdisjoint(_KEEP_THE_SIZE) and names.isdisjoint(_WIDEN)
    if "GroupByBase" in names:
        return keeps, slice(len(parameters), None)  # Its keys follow the operands that have names.
    at = next((parameters.index(name) for name in _KEY_OPERANDS if name in parameters), None)
    return keeps, slice(0) if at is None else slice(at, at + 1)


def keeps_the_size(expression: Any) -> bool:
    """Or lowers it, so that a large result was large before."""
    return _traits(expression.__class__)[0]


def key_columns(expression: Any) -> str | None:
    """The names of the columns by which it joins, groups or sorts."""
    names: list[Any] = []
    for operand in expression.operands[_traits(expression.__class__)[1]]:
        names += operand if type(operand) in (list, tuple) else [operand]
    return ", ".join(names[:_MOST_COLUMNS]) if names and all(type(name) is str for name in names) else None
