"""Measures arrays and tables from their own fields. Dask's ``sizeof`` would run the user's code, and take long."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from itertools import islice
from typing import Any

_TABLES = frozenset(("DataFrame", "Series", "GeoDataFrame", "NestedFrame"))
_TABLE_MODULES = ("pandas", "geopandas", "nested_pandas")
_BYTES_PER_OBJECT = 64  # A short string, with its pointer.
_MOST_VALUES, _MOST_BLOCKS = 16, 200


def is_a_table(value: Any) -> bool:
    return type(value).__name__ in _TABLES and type(value).__module__.startswith(_TABLE_MODULES)


def _of_an_array(array: Any) -> int:
    return int(array.size * _BYTES_PER_OBJECT if getattr(array.dtype, "hasobject", False) else array.nbytes)


def of_arguments(values: Iterable[Any]) -> int:
    total = 0
    for value in islice(values, _MOST_VALUES):
        with contextlib.suppress(Exception):  # Its task may be changing it.
            if is_a_table(value):
                total += sum(_of_an_array(block.values) for block in value._mgr.blocks[:_MOST_BLOCKS])
            elif type(value).__name__ == "ndarray" and type(value).__module__ == "numpy":
                total += _of_an_array(value)
    return total
