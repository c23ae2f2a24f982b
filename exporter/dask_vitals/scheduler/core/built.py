"""Which line built each task, as watched clients have said."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any

from dask_vitals.common.capped import CappedDict
from dask_vitals.common.text import shorten
from dask_vitals.model import Built
from dask_vitals.scheduler.core.internals import key_split
from dask_vitals.worker.tokens import name_of, token_of

_MOST_CLIENTS, _MOST_TASKS, _MOST_AT_ONCE = 20, 5000, 2500
_MOST_STEPS, _DEEPEST = 30, 3
_CUT, _SIZED, _INPUT_BYTES, _BY, _READS = range(2, 7)  # The places in an origin, after its site and its call.
_RESIZED = 2  # Times. Another dtype or a few more columns change less.


def built_from(said: Any, name: str = "") -> Built | None:
    """Any client can say anything."""
    if type(said) not in (tuple, list) or len(said) < 2 or type(said[0]) is not str:
        return None
    by = shorten(said[_BY], 40) if len(said) > _BY and type(said[_BY]) is str else None
    reads = said[_READS] if len(said) > _READS and type(said[_READS]) is int else 1
    return Built(shorten(said[0], 60), shorten(str(said[1] or key_split(name)), 30), by, reads)


def is_resized(input_bytes: float, nbytes: float) -> bool:
    """Whether a step, and not the one before it, has set the size of its result."""
    return input_bytes > 0 and not input_bytes / _RESIZED < nbytes < input_bytes * _RESIZED


def last_step_of(spec: Any) -> str:
    """The name of the step whose result is the task's."""
    for _ in range(_DEEPEST):
        if _is_fused(spec):
            spec = spec.args[0].get(spec.args[1], spec)
    return name_of(getattr(spec, "key", None))


def _is_fused(spec: Any) -> bool:
    runs_steps = getattr(getattr(spec, "func", None), "__name__", "") == "_execute_subgraph"
    return runs_steps and len(spec.args) > 1 and type(spec.args[0]) is dict


def steps_of(spec: Any, depth: int = 0) -> list[str]:
    """The names of the steps that Dask fused into a task, with the one that takes the most inputs first."""
    if not _is_fused(spec):
        return [name_of(getattr(spec, "key", None))]
    steps = sorted(islice(spec.args[0].values(), _MOST_STEPS), key=lambda step: -len(step.dependencies))
    return [name for step in steps for name in steps_of(step, depth + 1) if depth < _DEEPEST][:_MOST_STEPS]


class BuiltLines:
    def __init__(self) -> None:
        self._clients: dict[str | None, tuple[dict[str, Any], dict[str, Any]]] = CappedDict(_MOST_CLIENTS)

    def add(self, client: str | None, said: Any) -> None:
        if type(said) is dict and type(tasks := said.get("tasks")) is dict and len(tasks) <= _MOST_AT_ONCE:
            newer, older = self._clients.pop(client, ({}, {}))
            if len(newer) > _MOST_TASKS:
                newer, older = {}, newer
            newer.update(tasks)
            self._clients[client] = newer, older

    def _said(self, client: str | None, name: str) -> Any:
        tables = self._clients.get(client, ())
        keys = token_of(name), key_split(name)
        said: Any = next((table[key] for key in keys for table in tables if key in table), None)
        return said if type(said) in (tuple, list) and len(said) > _BY else None

    def share(self, client: str | None, name: str, like: str) -> None:
        """For tasks that Dask names at random, and that only serve those of another name."""
        if (said := self._said(client, like)) and (token := token_of(name)):
            self._clients[client][0][token] = said

    def of(self, client: str | None, name: str | None) -> Built | None:
        return built_from(self._said(client, name), name) if name else None

    def cut_of(self, client: str | None, name: str | None) -> Built | None:
        said = self._said(client, name) if name else None
        return built_from(said[_CUT], name or "") if said else None

    def size_of(self, client: str | None, name: str, nbytes: int) -> Built | None:
        """The line that made the results of that name take ``nbytes`` in all."""
        if not (said := self._said(client, name)) or type(said[_INPUT_BYTES]) is not int:
            return None
        is_its_own = is_resized(said[_INPUT_BYTES], nbytes) or not said[1]  # A delayed call has no name of its own.
        return built_from(said if is_its_own else said[_SIZED], name)

    def of_a_task(self, client: str | None, steps: Sequence[str], function: str | None) -> Built | None:
        """Where it is not known which step ran: the one that is named after that function, or else the line of all."""
        named = [step for step in steps if key_split(step) == function]
        found = [self.of(client, step) for step in named or steps]
        return found[0] if len({built and built.site for built in found}) == 1 else None
