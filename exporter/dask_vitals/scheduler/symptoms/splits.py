"""Joins what a worker said of its memory with what the scheduler knows of its tasks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dask_vitals.common.text import shorten
from dask_vitals.model import MemoryPart, MemorySplit, TaskMemory, TaskPlace
from dask_vitals.scheduler.core.built import steps_of
from dask_vitals.scheduler.core.inputs import inputs_of
from dask_vitals.worker.growth import key_id

Locate = Callable[[dict[str, Any] | None], TaskPlace | None]
_MOST_TASKS = 3


@dataclass(frozen=True)
class AssignedTask:
    prefix: str
    key: str
    key_id: str  # As the worker names it.
    inputs: int
    peer_inputs: int
    is_shuffled: bool = False
    only_step: str | None = None  # Unless Dask fused it from several.


def assigned_task(task: Any) -> AssignedTask:
    inputs, names = inputs_of(task), (shorten(task.prefix.name, 80), shorten(repr(task.key), 80), key_id(task.key))
    step, *others = steps_of(task.run_spec) or [""]
    return AssignedTask(*names, inputs.nbytes, inputs.peer_bytes, inputs.are_shuffled, None if others else step)


def split_of(report: dict[str, Any], assigned: Sequence[AssignedTask], threads: int, locate: Locate) -> MemorySplit:
    """A task that is no longer assigned to the worker had ended after this report."""
    known, tasks = {task.key_id: task for task in assigned}, []
    for said in report["tasks"]:
        if task := known.get(said["key"]):
            on_disk = said["partition"] if said["partition"] and said["partition"][0] else None
            inputs, peer_inputs = on_disk or (task.inputs, task.peer_inputs)
            sizes = said["held"], said["asked"], said["growing"], inputs, peer_inputs, bool(on_disk)
            place = said["place"]
            if step := said.get("step") or task.only_step:
                place = (place or {"own": (), "call": None}) | {"step": step}
            tasks.append(
                TaskMemory(task.prefix, task.key, *sizes, locate(place), said.get("inputs", 0), task.is_shuffled)
            )
    shuffle = report["shuffle"]
    return MemorySplit(
        rss=report["rss"],
        fatal=report["fatal"],
        threads=threads,
        parts={part: nbytes for part, nbytes in report["parts"].items() if nbytes},
        tasks=tuple(sorted(tasks, key=lambda task: -task.needed)[:_MOST_TASKS]),
        large_tasks=report["large_tasks"] - len(report["tasks"]) + len(tasks),
        steps=report["steps"],
        shuffle=shuffle and ("rechunk" if shuffle["rechunk"] else "shuffle"),
        shuffle_in_memory=bool(shuffle and shuffle["in_memory"]),
        machine=report["machine"],
        trims_at_once=report.get("trims_at_once", False),
    )


def at_death(report: dict[str, Any], threads: list[dict[str, Any]], rss: int, running: Sequence[str]) -> dict[str, Any]:
    """The last report, brought up to the ``rss`` that the nanny saw. A task that held the GIL grew unseen.

    ``threads`` are the stacks that the worker died with, and ``running`` the keys that it probably ran.
    """
    unseen, tasks = rss - report["rss"], [task for task in report["tasks"] if task["key"] in running]
    if unseen <= 0:
        return report
    if unseen > report["fatal"] / 10:
        if len(threads) != 1 or not running:
            return report  # Nothing shows what grew.
        if (thread := threads[0]["thread"]) is None:
            tasks = [task for task in tasks if task["key"] == running[0] or task["asked"] >= unseen / 2]
        same = next((task for task in tasks if thread in (task["thread"], None)), None)
        fresh = {"key": running[0], "held": 0, "asked": 0, "partition": None}
        # Without a stack, its last line holds only if it was filling what it had allocated there.
        place = threads[0]["place"] or (same["place"] if same and same["asked"] >= unseen / 2 else None)
        tasks = [(same or fresh) | {"growing": True, "place": place}]
    growing = [task for task in tasks if task["growing"]] if report["parts"][MemoryPart.TASKS] or threads else []
    if not growing:
        return report
    each = unseen // len(growing)
    grown = [task | {"held": task["held"] + each, "asked": max(0, task["asked"] - each)} for task in growing]
    parts = report["parts"] | {MemoryPart.TASKS: report["parts"][MemoryPart.TASKS] + unseen}
    others = [task for task in report["tasks"] if task["key"] not in {known["key"] for known in growing}]
    large = max(report["large_tasks"], len(grown + others))
    return report | {"rss": rss, "parts": parts, "tasks": grown + others, "large_tasks": large}


def was_running_out(split: MemorySplit, limit: int) -> bool:
    """For a worker that vanished. One that was merely full may have been preempted."""
    level = min(split.fatal, limit or split.fatal)
    growing = [task for task in split.tasks if task.growing]
    wanted = split.rss + sum(task.asked for task in growing)
    by_tasks = sum(task.held for task in growing) >= level / 10 and wanted >= 0.75 * level
    return by_tasks or (split.rss >= 0.9 * split.fatal and split.parts.get(MemoryPart.RESULTS, 0) < level / 2)
