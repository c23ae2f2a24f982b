"""Says in one line what is pending, whether or not it is stuck."""

from __future__ import annotations

from dask_vitals.diagnosis import phrases
from dask_vitals.model import PendingWork, Requirement, Shape
from dask_vitals.text import code, count, span


def tasks_of(holdup: PendingWork) -> str:
    return count(holdup.tasks, f"{code(holdup.prefix)} task" if holdup.prefix else "task")


def workers_of(holdup: PendingWork) -> str:
    named = ", ".join(code(name, 80) for name in holdup.workers)
    more = holdup.workers_involved - len(holdup.workers)
    noun = "workers" if holdup.workers_involved > 1 else "worker"
    return f"{noun} {named}{f' and {more:,} more' if more > 0 else ''}"


def wanted(requirement: Requirement) -> str:
    name = code(requirement.name, 80)
    if requirement.sort == "resource":
        return f"a worker with {requirement.needed:g} of the resource {name}"
    if requirement.sort == "combination":
        return f"one worker that meets all their restrictions, with {name}"
    return f"the worker {name}" if requirement.sort == "worker" else f"a worker on the host {name}"


def describe(holdup: PendingWork) -> str:
    tasks = tasks_of(holdup)
    match holdup.shape:
        case Shape.NO_WORKER_FITS:
            what = f"{tasks} waiting for {wanted(holdup.requirement) if holdup.requirement else 'any worker'}"
        case Shape.SILENT_WORKER:
            what = f"no word from {workers_of(holdup)}, with {count(holdup.tasks, 'task')} waiting"
        case Shape.PAUSED_WORKERS:
            what = f"{count(holdup.tasks, 'task')} waiting for the paused {workers_of(holdup)}"
        case Shape.NOT_STARTED:
            what = f"{tasks} not yet begun on {workers_of(holdup)}"
        case Shape.LONG_TASK:
            done = f", with {holdup.peers.done:,} of {holdup.peers.total:,} done" if holdup.peers else ""
            what = f"{tasks} running{done}"
        case Shape.CHILDREN_WAIT:
            what = (
                f"{count(holdup.tasks, 'task')} waiting for a thread, "
                f"behind {code(holdup.prefix or '?')} tasks that submit work"
            )
        case Shape.LOCK_WAIT:
            what = f"{count(holdup.tasks, 'caller')} waiting for the lock {code(holdup.lock or '?', 80)}"
        case Shape.RESTARTS:
            what = f"{tasks} started again, up to {count(holdup.restarts, 'time')}"
        case Shape.GATHER_WAIT:
            what = f"a download{f' of {code(holdup.prefix)}' if holdup.prefix else ''} waiting for a worker's reply"
        case _:
            what = f"{tasks} pending"
    whose = f" ({phrases.client(holdup.client)})" if holdup.client else ""
    return f"For {span(holdup.seconds)}: {what}{whose}."
