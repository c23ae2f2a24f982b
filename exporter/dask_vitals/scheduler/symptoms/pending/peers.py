"""The finished tasks that did the same work as one that is still running."""

from __future__ import annotations

from functools import partial
from itertools import chain, islice
from types import FunctionType, MethodType
from typing import Any

from dask_vitals.model import Peers
from dask_vitals.scheduler.jobs.totals import JobTotals

_SAMPLE = 100


def _function(task: Any) -> object:
    """Something that is equal for tasks of one function. It runs none of that function's code."""
    function = getattr(task.run_spec, "func", None)
    while type(function) in (partial, MethodType):
        function = function.func if type(function) is partial else function.__func__  # type: ignore[union-attr]
    return function.__code__ if type(function) is FunctionType else id(type(function))


def peers_of(scheduler: Any, task: Any, job: JobTotals | None, longest: float) -> Peers:
    """A collection's operation has a group to itself. Futures and delayed calls share one with all of their name."""
    group, states = task.group, task.group.states
    ended, seconds = states["memory"] + states["released"] + states["forgotten"], group.all_durations.get("compute", 0)
    # Tasks that were cancelled are forgotten too, so go by those of its name that really finished.
    done = min(ended, group.prefix.state_counts["memory"]) if seconds else 0
    mean = seconds / max(1, done)
    if type(task.key) is tuple:
        return Peers(done, len(group), round(mean, 4), longest)
    if job is None:
        return Peers(0, len(group), 0.0, longest)
    wanted = map(scheduler.tasks.get, islice(chain(*job.keys), _SAMPLE))
    visible = [_function(other) for other in wanted if other and other.group is group and other.state == "memory"]
    same, name = visible.count(_function(task)), task.prefix.name
    if job.shares_groups or same < len(visible) or (name == "lambda" and job.submissions > 1):
        done = same
    else:
        totals = job.operations.get(name)
        done, mean = (round(totals.tasks), totals.seconds / totals.tasks) if totals and totals.tasks else (0, 0.0)
    return Peers(done, done + len(group) - ended, round(mean, 4), longest)
