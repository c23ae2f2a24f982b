"""Finds the heavy objects in a graph, and the operations that make most of its tasks. It keeps none of them.

It runs on Dask's thread for slow work. In a graph of over 1,000 tasks it reads a sample, and the first task of each
name.
"""

from __future__ import annotations

import gc
import re
import time
import types
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from dask_vitals.common.text import shorten
from dask_vitals.model import KiB, ObjectSummary, Role
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.weighing import NOT_DATA, Weight, container_of, items_of, module_of, weigh
from dask_vitals.worker.tokens import name_of

_PLUMBING = ("dask", "dask_expr", "distributed", "xarray", "functools", "toolz", "cytoolz", "joblib")
_SMALL = (str, int, float, bool, type(None))
_TOKEN = re.compile(r"-[0-9a-f-]{32,36}$")  # How the names that Dask makes end.
_HEAVY = 16 * KiB
_SMALL_CONTAINER = 64
_MOST_ITEMS = 4000
_MOST_VISITS_IN_A_TASK = 20_000
_MOST_VISITS = 300_000
_SAMPLED_TASKS = 1000
_SLICE_SECONDS = 0.0005
_NAMED = 3


@dataclass
class _Sort:
    largest: Weight
    name: str  # Of the first task that holds one, with its token.
    keyword: str | None = None
    count: int = 0
    nbytes: int = 0


def _name(key: Any) -> str | None:
    first = key[0] if type(key) is tuple and key else key
    return shorten(internals.key_split(first), 60) if type(first) is str else None


def _is_input(key: Any) -> bool:
    """A chunk or a partition, or the whole array that they are cut from."""
    return type(key) is tuple or (type(key) is str and key.startswith("original-"))


def _sent_with(function: Any) -> list[Any]:
    """A function that can be imported is sent by name. Any other takes along what it refers to."""
    scope = function.__globals__
    imported = scope.get("__spec__") is not None and scope.get("__name__") != "__main__"
    named = [] if imported else [scope[name] for name in function.__code__.co_names if name in scope]
    return [*(function.__closure__ or ()), *(function.__defaults__ or ()), *named]


class GraphInspector:
    def __init__(self) -> None:
        self._sorts: dict[tuple[str, str | None, str | None, str], _Sort] = {}
        self.keywords: set[str] = set()  # `client.map` gives a large keyword argument a key of its own.
        self._seen: set[int] = set()
        self._pause_at = time.monotonic() + _SLICE_SECONDS

    def pause(self) -> None:
        """Let the event loop have the GIL."""
        if time.monotonic() > self._pause_at:
            time.sleep(0.00005)
            self._pause_at = time.monotonic() + _SLICE_SECONDS

    def into(self, root: Any, key: Any = None, stands_for: int = 1, most: int = _MOST_VISITS_IN_A_TASK) -> None:
        whole = type(root).__name__ == "DataNode" if self._is_plumbing(type(root)) else True
        if whole and self._is_plumbing(type(root)) and type(key) is str and key.isidentifier():
            self.keywords.add(key)
        pending = [(root, key, Role.INPUT if whole and _is_input(key) else Role.ARGUMENT)]
        limit = min(len(self._seen) + most, _MOST_VISITS)
        while pending and len(self._seen) < limit:
            value, key, role = pending.pop()
            kind = type(value)
            if (
                id(value) in self._seen
                or issubclass(kind, NOT_DATA)
                or (issubclass(kind, _SMALL) and not _is_long(value))
            ):
                continue
            self._seen.add(id(value))
            self.pause()
            if kind is types.FunctionType:
                pending += [(part, key, Role.CLOSURE) for part in _sent_with(value)]
            elif (parts := self._parts(value, kind)) is None:
                self._count(weigh(value), key, role, stands_for)
            elif kind is dict:  # In a graph, or in a fused task, a value's key says what it is.
                pending += [(part, *self._place(name, part, key, role)) for name, part in dict.items(value)]
            else:
                pending += [(part, key, role) for part in parts]

    def _is_plumbing(self, kind: type) -> bool:
        return module_of(kind).partition(".")[0] in _PLUMBING

    def _place(self, name: Any, part: Any, key: Any, role: Role) -> tuple[Any, Role]:
        data = not self._is_plumbing(type(part)) or type(part).__name__ == "DataNode"
        # The keys of the user's own dict are data, which must not be recorded.
        keylike = type(name) is str or (
            type(name) is tuple and name and type(name[0]) is str and _TOKEN.search(name[0][-40:])
        )
        return (name, Role.INPUT) if role == Role.ARGUMENT and data and keylike and _is_input(name) else (key, role)

    def _parts(self, value: Any, kind: type) -> list[Any] | None:
        """What is inside, if it only wraps the user's objects. Otherwise it is one of them."""
        if base := container_of(kind):
            length = base.__len__(value)
            if length <= _SMALL_CONTAINER:
                return items_of(value, base, length)
            (first,) = items_of(value, base, 1)
            wraps = self._is_plumbing(type(first)) or weigh(first).nbytes >= _HEAVY
            return items_of(value, base, length) if wraps and length <= _MOST_ITEMS else None
        if kind is types.CellType or kind is types.MethodType or self._is_plumbing(kind):
            # A future leads to its client, and from there to everything in the process.
            return [] if module_of(kind) == "distributed.client" else gc.get_referents(value)
        return None

    def _count(self, weight: Weight, key: Any, role: Role, stands_for: int) -> None:
        if weight.nbytes < _HEAVY or len(self._sorts) > 200:
            return
        task, keyword = (None, _name(key)) if type(key) is str and key in self.keywords else (_name(key), None)
        if role == Role.ARGUMENT and type(key) is tuple and (task or "").startswith(("frompandas", "from_pandas")):
            role = Role.INPUT
        sort = self._sorts.setdefault((weight.type, weight.dtype, task, role), _Sort(weight, name_of(key), keyword))
        # The first may be shared by all its tasks. A second shows that each has its own.
        times = stands_for if sort.count else 1
        sort.count, sort.nbytes = sort.count + times, sort.nbytes + times * weight.nbytes
        sort.largest = max(sort.largest, weight, key=lambda weight: weight.nbytes)

    @property
    def heaviest(self) -> str | None:
        return max(self._sorts.values(), key=lambda sort: sort.nbytes).name if self._sorts else None

    def things(self) -> tuple[ObjectSummary, ...]:
        ranked = sorted(self._sorts.items(), key=lambda item: -item[1].nbytes)[:_NAMED]
        return tuple(
            ObjectSummary(kind, sort.count, sort.nbytes, sort.largest.shape, dtype, task, role, sort.keyword)
            for (kind, dtype, task, role), sort in ranked
            if sort.nbytes >= ranked[0][1].nbytes / 20
        )


def _is_long(value: Any) -> bool:
    return type(value) is str and len(value) >= _HEAVY


class Inspection(NamedTuple):
    things: tuple[ObjectSummary, ...]
    operations: dict[str, int]
    heaviest: str | None  # These two are names of tasks, with their tokens.
    commonest: str | None


def in_graph(graph: dict[Any, Any], heavy: bool) -> Inspection:
    """Call it off the event loop. Unless the graph is ``heavy``, only its task names are looked at."""
    inspector, step, operations = GraphInspector(), len(graph) // _SAMPLED_TASKS + 1, Counter[str]()
    examples: dict[str, str] = {}
    for key in islice(graph, 0, None, step):
        inspector.pause()
        operations[operation := _name(key) or "other"] += step
        examples[operation] = name_of(key)
    names: set[str] = set()
    for number, (key, node) in enumerate(graph.items() if heavy else ()):
        if (sampled := number % step == 0) or number % 200 == 0:
            inspector.pause()
        name = key[0] if type(key) is tuple and key and type(key[0]) is str else None
        # The heavy task may be one in a million: a lone piece of data, or the only one of its name.
        lone = (
            name not in names
            if name
            else module_of(type(node)) != internals.TASK_MODULE or type(node).__name__ == "DataNode"
        )
        if sampled or lone:
            inspector.into(node, key, step if sampled and not lone else 1)
            names.update([name] if name and len(names) < _MOST_ITEMS else [])
    most = {name: min(total, len(graph)) for name, total in operations.most_common(_NAMED)}
    return Inspection(inspector.things(), most, inspector.heaviest, examples.get(next(iter(most), "")))


def in_expression(expression: Any) -> tuple[ObjectSummary, ...]:
    """For a graph that is not materialised, whose tasks may have no names yet."""
    inspector = GraphInspector()
    inspector.into(expression, most=_MOST_VISITS)
    return inspector.things()
