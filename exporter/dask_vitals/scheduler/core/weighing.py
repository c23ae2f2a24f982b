"""Reads an object's type, shape and size without running any of its code.

Everything goes through the base classes' own slots, so no ``__len__``, ``__sizeof__``, property or metaclass is called.
"""

from __future__ import annotations

import gc
import sys
import types
from dataclasses import dataclass
from itertools import islice
from typing import Any

from dask_vitals.common.text import shorten

_SAMPLE = 8
_DEEPEST = 8
_MOST_VISITS = 600
_CONTAINERS = (list, tuple, dict, set, frozenset)
_FLAT = (str, bytes, bytearray, int, float)
NOT_DATA = (type, types.ModuleType, types.CodeType, types.BuiltinFunctionType, types.FrameType)


@dataclass(frozen=True)
class Weight:
    type: str
    nbytes: int
    shape: tuple[int, ...] | None = None
    dtype: str | None = None


def module_of(kind: type) -> str:
    try:
        module = type.__dict__["__module__"].__get__(kind)
    except AttributeError:
        return ""
    return module if type(module) is str else ""


def _name_of(kind: type) -> str:
    package, name = module_of(kind).partition(".")[0], str.__str__(type.__dict__["__name__"].__get__(kind))
    return shorten(name if package in ("", "builtins", "__main__") else f"{package}.{name}", 60)


def container_of(kind: type) -> Any:
    """The built-in container that it is or derives from, if any."""
    return next((base for base in _CONTAINERS if issubclass(kind, base)), None)


def items_of(value: Any, base: Any, most: int) -> list[Any]:
    return list(islice(dict.values(value) if base is dict else base.__iter__(value), most))


def _array_class() -> Any:
    """No array can exist before NumPy is imported, and we must not be the ones to import it."""
    return getattr(sys.modules.get("numpy"), "ndarray", ())


class _Scale:
    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}

    def size(self, value: Any, depth: int = _DEEPEST) -> int:
        kind = type(value)
        if id(value) in self._seen or issubclass(kind, (*NOT_DATA, types.FunctionType)):
            return 0
        self._seen[id(value)] = value  # Kept meanwhile, so that its id is not used again.
        if flat := next((base for base in _FLAT if issubclass(kind, base)), None):
            return int(flat.__sizeof__(value))
        if kind is memoryview or (module_of(kind) == "pyarrow.lib" and hasattr(kind, "get_total_buffer_size")):
            return int(value.nbytes)
        deeper = depth > 0 and len(self._seen) < _MOST_VISITS
        if issubclass(kind, array := _array_class()):
            boxed = deeper and array.dtype.__get__(value).kind == "O"
            sample = list(islice(array.flat.__get__(value), _SAMPLE)) if boxed else []
            return int(array.nbytes.__get__(value)) + self._scaled(sample, array.size.__get__(value), depth)
        if base := container_of(kind):
            length, own = base.__len__(value), int(base.__sizeof__(value))
            keys = list(islice(dict.keys(value), _SAMPLE)) if base is dict and deeper else []
            items = items_of(value, base, length if length <= 4 * _SAMPLE else _SAMPLE) if deeper else []
            return own + self._scaled(keys, length, depth) + self._scaled(items, length, depth)
        parts = gc.get_referents(value)[: 4 * _SAMPLE] if deeper else ()
        return object.__sizeof__(value) + sum(self.size(part, depth - 1) for part in parts)

    def _scaled(self, sample: list[Any], length: int, depth: int) -> int:
        sizes = sorted(self.size(item, depth - 1) for item in sample)
        # Those beyond the sample count as its median, so that one huge or shared item is counted once.
        return sum(sizes) + (length - len(sizes)) * sizes[(len(sizes) - 1) // 2] if sizes else 0


def weigh(value: Any) -> Weight:
    kind, shape, dtype = type(value), None, None
    pandas = sys.modules.get("pandas")
    if issubclass(kind, array := _array_class()):
        shape, dtype = array.shape.__get__(value), array.dtype.__get__(value).name
    elif kind is getattr(pandas, "DataFrame", None) or kind is getattr(pandas, "Series", None):
        shape = tuple(map(int, value.shape))  # Not a subclass, so this is pandas's own code.
    elif base := container_of(kind):
        shape = (base.__len__(value),)
    return Weight(_name_of(kind), _Scale().size(value), shape, dtype)
