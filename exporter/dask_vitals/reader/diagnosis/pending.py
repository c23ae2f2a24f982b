"""Says in one line what is pending, whether or not it is stuck."""

from __future__ import annotations

from dask_vitals.common.text import code, count, span
from dask_vitals.model import PART_WORDS, PendingWork, Requirement, Shape
from dask_vitals.reader.diagnosis import phrases


def tasks_of(work: PendingWork) -> str:
    return count(work.tasks, f"{code(work.prefix)} task" if work.prefix else "task")


def workers_of(work: PendingWork) -> str:
    named = ", ".join(code(name, 80) for name in work.workers)
    more = work.workers_involved - len(work.workers)
    noun = "workers" if work.workers_involved > 1 else "worker"
    return f"{noun} {named}{f' and {more:,} more' if more > 0 else ''}"


def wanted(requirement: Requirement) -> str:
    name = code(requirement.name, 80)
    if requirement.sort == "resource":
        return f"a worker with {requirement.needed:g} of the resource {name}"
    if requirement.sort == "combination":
        return f"one worker that meets all their restrictions, with {name}"
    return f"the worker {name}" if requirement.sort == "worker" else f"a worker on the host {name}"


def describe(work: PendingWork) -> str:
    tasks = tasks_of(work)
    match work.shape:
        case Shape.NO_WORKER_FITS:
            what = f"{tasks} waiting for {wanted(work.requirement) if work.requirement else 'any worker'}"
        case Shape.SILENT_WORKER:
            what = f"no word from {workers_of(work)}, with {count(work.tasks, 'task')} waiting"
        case Shape.PAUSED_WORKERS:
            what = f"{count(work.tasks, 'task')} waiting for the paused {workers_of(work)}"
        case Shape.NOT_STARTED:
            what = f"{tasks} not yet begun on {workers_of(work)}"
        case Shape.LONG_TASK:
            done = f", with {work.peers.done:,} of {work.peers.total:,} done" if work.peers else ""
            what = f"{tasks} running{done}"
        case Shape.CHILDREN_WAIT:
            what = (
                f"{count(work.tasks, 'task')} waiting for a thread, "
                f"behind {code(work.prefix or '?')} tasks that submit work"
            )
        case Shape.LOCK_WAIT:
            what = f"{count(work.tasks, 'caller')} waiting for the lock {code(work.lock or '?', 80)}"
        case Shape.RESTARTS:
            what = f"{tasks} started again, up to {count(work.restarts, 'time')}"
        case Shape.GATHER_WAIT:
            what = f"a download{f' of {code(work.prefix)}' if work.prefix else ''} waiting for a worker's reply"
        case Shape.CLIENT_BUILD | Shape.GRAPH_RECEIVE | Shape.GRAPH_BUILD:
            what = f"a job with no progress in {PART_WORDS[work.shape]}"
            what += f", at {code(work.stack[-1], 100)}" if work.stack else ""
        case _:
            what = f"{tasks} pending"
    whose = f" ({phrases.client(work.client)})" if work.client else ""
    return f"For {span(work.seconds)}: {what}{whose}."
