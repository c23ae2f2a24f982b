"""Notes which line of the user's makes each layer and expression. It changes no graph, and keeps only names.

A task is known by the token in its name, which it shares with its layer, also when Dask splits or fuses that.
"""

from __future__ import annotations

import math
import sys
import threading
import weakref
from collections import deque
from functools import lru_cache
from types import FrameType
from typing import Any, NamedTuple

from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArraySliceDep
from dask.utils import key_split

from dask_vitals.client import calls, expressions, stores
from dask_vitals.client.lsdb import LsdbOperations
from dask_vitals.common.capped import CappedDict
from dask_vitals.model import CUTTERS
from dask_vitals.scheduler.core.built import is_resized
from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.worker.owners import USER, owner_of_file
from dask_vitals.worker.tokens import token_of

_MOST_KEPT, _MOST_SENT, _MOST_NAMES = 20_000, 2000, 200
_CUTS = 4  # A layer with this many times the tasks of its inputs has set their size.
_REWRITES = frozenset(
    (
        *("simplify_once", "lower_once", "rewrite", "_substitute", "_fusion_pass", "_reconstruct"),
        *("_lower", "_simplify_up", "_simplify_down", "_tune_up", "_tune_down"),
    )
)
_KNOWN_AS = {"elemwise": "ufunc", "getattr": "getitem", "read_pandas": "read_csv"}
_REPLACED = ("expr", "out", "self", "parent")  # What Dask's optimiser calls the expressions that it rebuilds.


Line = tuple[str, str]  # site, call


class Origin(NamedTuple):
    """``scheduler/core/built.py`` reads it as a plain tuple."""

    site: str
    call: str
    cut: Line | None = None  # The line that set how many tasks it has.
    sized: Line | None = None  # The line that set how large it is, or for an array, how large its input is.
    input_bytes: int = 0  # Of that input. An array's own size is known only to whoever uses it next.
    by: str | None = None  # The columns by which its rows were last divided.
    reads: int = 1  # How many of its tasks read each chunk of its store.


@lru_cache(1024)
def _call_named(function: str) -> str:
    """A library's decorators have no name worth giving."""
    name = function.strip("_").removeprefix("array_")
    if name in _KNOWN_AS:
        return _KNOWN_AS[name]
    if name in ("read", "call", "wrapper", "wrapped", "inner", "f", "meth", "method"):
        return ""
    return "operator" if name.endswith("_op") else name


def _users_line(frame: FrameType) -> tuple[str, str] | None:
    """With the name of what it called."""
    call = ""
    while (caller := frame.f_back) is not None:
        call = _call_named(frame.f_code.co_name) or call
        if owner_of_file(file := caller.f_code.co_filename) == USER:
            in_a_script = _in_a_script(file, line := caller.f_lineno)
            return in_a_script.site if in_a_script else calls.place(file, line), call
        frame = caller
    return None


@lru_cache(1024)
def _in_a_script(file: str, line: int) -> Origin | None:
    """With no call, as for a delayed one, whose task has its name. A cell gets a new number each time it runs."""
    return Origin(calls.place(file, line), "") if owner_of_file(file) == USER and file not in calls.cells() else None


class Origins:
    """There is one in a process. Each reader gets what was noted since it last asked."""

    def __init__(self) -> None:
        self.fresh: deque[tuple[str, Origin]] = deque(maxlen=_MOST_KEPT)
        self._known: dict[str, tuple[Origin, int]] = CappedDict(_MOST_KEPT)  # With its number of tasks.
        self._unread: weakref.WeakKeyDictionary[Any, dict[str, Origin]] = weakref.WeakKeyDictionary()
        self._hook, self._lock = Hook("origins", ""), threading.RLock()
        self._is_installed = False
        self._lsdb: LsdbOperations | None = None

    def add_reader(self, reader: Any) -> None:
        with self._lock:
            self._unread[reader] = {}
            module = sys.modules.get("dask._expr")
            # Before this class came, the steps of a fused task had no names.
            if not self._is_installed and module is not None and hasattr(module, "HLGExpr"):
                self._is_installed, self._hook = True, Hook("origins", "the lines that built tasks")
                self._watch_layers()
                self._watch_stores()
                self._watch_expressions(module.Expr)
                self._lsdb = LsdbOperations(self._hook, _users_line)
            self.look_for_libraries()

    def look_for_libraries(self) -> None:
        if self._lsdb is not None:
            self._hook.safe(self._lsdb.install)()

    def remove_reader(self, reader: Any) -> None:
        with self._lock:
            self._unread.pop(reader, None)
            if not self._unread:
                self._is_installed, self._lsdb = False, None
                self._hook.remove()
                self.fresh.clear()
                self._known.clear()

    def _replace(self, owner: type, name: str, wrapper: Any) -> None:
        before = vars(owner)[name]
        setattr(owner, name, wrapper)
        self._hook.on_removal(lambda: setattr(owner, name, before) if vars(owner)[name] is wrapper else None)

    def _watch_layers(self) -> None:
        original, hook, add = vars(HighLevelGraph)["from_collections"].__func__, self._hook, self.fresh.append
        note = hook.safe(self._note_layer)

        def from_collections(cls: type, name: str, layer: Any, dependencies: Any = ()) -> Any:
            try:  # A loop can make a million delayed calls, so theirs is the short way.
                caller = sys._getframe(3)
                origin = sys._getframe(1).f_code.co_name == "call_function" and _in_a_script(
                    caller.f_code.co_filename, caller.f_lineno
                )
            except ValueError:
                origin = None
            if origin:
                add((name, origin))
            else:
                note(name, layer, dependencies, sys._getframe(1))
            return original(cls, name, layer, dependencies)

        self._replace(HighLevelGraph, "from_collections", classmethod(from_collections))

    def _watch_stores(self) -> None:
        """An array that is read from a store, as by ``open_zarr``, makes its layer in a way of its own."""
        original, note = ArraySliceDep.__init__, self._hook.safe(self._note_store)

        def init(slices: Any, *args: Any, **kwargs: Any) -> None:
            original(slices, *args, **kwargs)
            note(slices, sys._getframe(1))

        self._replace(ArraySliceDep, "__init__", init)

    def _note_store(self, slices: Any, frame: FrameType) -> None:
        if frame.f_code.co_name == "graph_from_arraylike" and (line := _users_line(frame)):
            reads = stores.times_read(slices.chunks, stored) if (stored := stores.stored_chunks(frame)) else 1
            self._note(frame.f_locals["name"], Origin(*line, line, line, reads=reads), math.prod(slices.numblocks))

    def _watch_expressions(self, base: type) -> None:
        original, note = base.__new__, self._hook.safe(self._note_expression)

        def new(cls: type, *args: Any, **kwargs: Any) -> Any:
            expression: Any = original(cls, *args, **kwargs)
            note(expression, base, sys._getframe(1))
            return expression

        self._replace(base, "__new__", staticmethod(new))

    def _note(self, name: str, origin: Origin, tasks: int = 0) -> None:
        with self._lock:
            self._known[name] = origin, tasks
        self.fresh.append((name, origin))

    def _note_layer(self, name: Any, layer: Any, dependencies: Any, frame: FrameType) -> None:
        if type(name) is not str or (line := _users_line(frame)) is None:
            return
        # The length of any other layer may take its materialising.
        tasks = len(layer) if type(layer).__name__ in ("dict", "Blockwise", "MaterializedLayer") else 0
        cut, sized, most_tasks, most_bytes = (None, None, 0, 0) if dependencies else (line, line, 0, 0)
        for one in dependencies:
            if (kind := type(one).__name__) in ("Array", "Bag") and (known := self._known.get(one.name)):
                source, nbytes = known[0], one.nbytes if kind == "Array" else 0
                if known[1] >= most_tasks:
                    cut, most_tasks = source.cut, known[1]
                if nbytes > most_bytes:  # It is NaN where the chunks are unknown.
                    sized, most_bytes = source[:2] if is_resized(source.input_bytes, nbytes) else source.sized, nbytes
        if line[1] in CUTTERS or tasks >= _CUTS * most_tasks > 0:
            cut = line
        self._note(name, Origin(*line, cut, sized, int(most_bytes)), tasks)

    def _note_expression(self, expression: Any, base: type, frame: FrameType) -> None:
        if type(expression).__module__ == base.__module__:  # It only wraps a graph.
            return
        frames, outer = [frame], frame.f_back
        while frames[-1].f_code.co_name not in _REWRITES:
            if outer is None or owner_of_file(outer.f_code.co_filename) == USER:
                self._note_as_built(expression, base, frames[0])
                return
            frames.append(outer)
            outer = outer.f_back
        if expression._name not in self._known:
            scope = frames[-1].f_locals
            known = [one for name in _REPLACED if isinstance(one := scope.get(name), base)]
            # What replaces an expression has its line. Anything else that is new serves the one that is at work.
            alike = [one for one in known if type(one) is type(expression)]
            replaced: Any = alike[0] if alike else scope.get("self")
            if isinstance(replaced, base) and (found := self._known.get(getattr(replaced, "_name", ""))):
                self._note(expression._name, found[0])

    def _note_as_built(self, expression: Any, base: type, frame: FrameType) -> None:
        if (line := _users_line(frame)) is None:
            return
        first: Any = next((operand for operand in expression.operands if isinstance(operand, base)), None)
        source = self._known.get(first._name, (Origin(*line),))[0] if first is not None else Origin(*line, line, line)
        if line[1] == "persist":  # It keeps the pieces as they were, and which line made those is not known here.
            source = Origin(*line)
        cut = line if line[1] in CUTTERS else source.cut
        sized = source.sized if expressions.keeps_the_size(expression) or line[1] == "compute" else line
        self._note(expression._name, Origin(*line, cut, sized, 0, expressions.key_columns(expression) or source.by))

    def _name_lsdb_operations(self) -> None:
        if self._lsdb is not None:
            for name, line in self._lsdb.named():
                if name not in self._known:  # LSDB builds an operation again to select its columns.
                    self._note(name, Origin(*line, sized=line))

    def take(self, reader: Any) -> dict[str, Any] | None:
        """In plain types. With too many to send, a name stands for all tasks of that name, if one line built them."""
        with self._lock:
            self._name_lsdb_operations()
            fresh = [self.fresh.popleft() for _ in range(len(self.fresh))]
            for unread in self._unread.values():
                if len(unread) > _MOST_KEPT:
                    unread.clear()
                unread.update(fresh)
            if not (own := self._unread.get(reader)):
                return None
            self._unread[reader] = {}
            largest = max((known for name in own if (known := self._known.get(name))), key=lambda k: k[1], default=None)
        plain = {origin: tuple(origin) for origin in set(own.values())}
        latest = list(own.items())[-_MOST_SENT:]
        found = {token: plain[origin] for name, origin in latest if (token := token_of(name))}
        if len(own) > _MOST_SENT:
            by_name: dict[str, set[Origin]] = {}
            for name, origin in own.items():
                by_name.setdefault(name.partition("-")[0], set()).add(origin)
            alone = [(key_split(name), lines) for name, lines in by_name.items() if len(lines) == 1]
            found |= {name: plain[lines.pop()] for name, lines in alone[:_MOST_NAMES]}
        return {"tasks": found, "most": largest[0].cut if largest and largest[1] else None}

    def has_news_for(self, reader: Any) -> bool:
        return bool(self.fresh or self._unread.get(reader) or "lsdb" in sys.modules)


ORIGINS = Origins()
