"""Puts a job's time, memory and results on the user's lines: one inside the task, or else the one that built it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from heapq import nlargest
from typing import Any

from dask_vitals.common.text import printable, task_name
from dask_vitals.model import Built, Operation, TaskLine
from dask_vitals.scheduler.jobs.totals import JobTotals, OperationTotals
from dask_vitals.scheduler.taps.task_sites import TaskSites

_MOST_PLACES, _MOST_LINES = 40, 8
_ROOM_FOR_NAMES = 450  # Bytes, of a job's cell in the recording.
_MOST_COUNTED = 0.8
_INSIDE, _BUILT, _SUBMITTED = range(3)


@dataclass
class _Line:
    blocked: float = 0.0
    peak: int | None = None
    calls: dict[Any, float] = field(default_factory=lambda: defaultdict(float))
    functions: dict[str, float] = field(default_factory=lambda: defaultdict(float))


def _rows(totals: OperationTotals, group: str) -> int | None:
    """A heartbeat may leave a few tasks out, and the others stand for them."""
    counted = next((known for end, known in totals.rows.items() if end and group.endswith(end)), totals.rows.get(""))
    tasks = totals.groups[group][0]
    return round(counted[1] * tasks / counted[0]) if counted and counted[0] >= _MOST_COUNTED * tasks else None


def _by_group(totals: OperationTotals) -> dict[str | None, tuple[float, list[Any]]]:
    """The seconds that Dask measured, with the sampled places that share them. None stands for all the groups."""
    groups: dict[str | None, tuple[float, list[Any]]] = {name: (known[1], []) for name, known in totals.groups.items()}
    are_all = sum(seconds for seconds, _ in groups.values()) > _MOST_COUNTED * totals.all_seconds
    for place in totals.places:
        group = next((name for name in totals.groups if len(groups) == 1 or name.endswith(place[2] or "?")), None)
        if group is None or not are_all:  # Its tasks are fused, so a step does not tell their groups apart.
            return {None: (totals.all_seconds, list(totals.places))}
        groups[group][1].append(place)
    return groups


def _places(operations: dict[str, OperationTotals]) -> list[tuple[float, float, str, Any]]:
    """A group that was too brief to be sampled counts under its last step."""
    found = []
    for name, totals in operations.items():
        kept = sum(ran for ran, _ in totals.places.values()) / max(totals.sampled.get("located", 0.0), 1e-9)
        for group, (seconds, places) in _by_group(totals).items():
            if not (sampled := sum(totals.places[place][0] for place in places)):
                found.append((seconds, 0.0, name, ((), None, group)))
                continue
            scale = seconds / sampled * min(1.0, kept)
            for own, call, step in places:
                ran, blocked = totals.places[own, call, step]
                found.append((ran * scale, blocked * scale, name, (own, call, step or group)))
    return nlargest(_MOST_PLACES, found, key=lambda entry: entry[0])


def _results(job: JobTotals, operations: dict[str, OperationTotals], sites: TaskSites) -> dict[str, dict[str, Any]]:
    """By line, those of the group that took the most time."""
    groups = [(totals, group) for totals in operations.values() for group in totals.groups]
    return {
        built.site: {"bytes_out": round(totals.groups[group][2]), "rows": _rows(totals, group)}
        for totals, group in sorted(groups, key=lambda pair: pair[0].groups[pair[1]][1])
        if (built := sites.built.of(job.client, group))
    }


def of(job: JobTotals, operations: dict[str, OperationTotals], sites: TaskSites) -> tuple[TaskLine, ...]:
    merged: defaultdict[tuple[str, int, str], _Line] = defaultdict(_Line)
    for seconds, blocked, name, (own, call, step) in _places(operations):
        place = sites.place({"own": own, "call": call, "step": step}, job.client, job.site)
        if place and place.site:
            line = merged[place.site, _INSIDE, function := printable(place.function or "?", 40)]
        elif place and place.built:
            line, function = merged[place.built.site, _BUILT, ""], place.built.call
        elif job.site and operations[name].sampled.get("located"):
            line = merged[job.site, _SUBMITTED, function := task_name(name)]
        else:
            continue
        line.blocked += blocked
        line.calls[call] += seconds
        line.functions[function] += seconds
        if (peak := operations[name].peak) and seconds >= operations[name].seconds / 4:
            line.peak = max(line.peak or 0, peak)
    results = _results(job, operations, sites)
    lines = [_record(site, how, line, results.get(site, {})) for (site, how, _), line in merged.items()]
    lines = nlargest(
        _MOST_LINES, (one for one in lines if one.seconds > job.busy_seconds / 100), lambda one: one.seconds
    )
    while sum(len(f"{one.site}{one.function}{one.call}".encode(errors="replace")) for one in lines) > _ROOM_FOR_NAMES:
        lines.pop()
    return tuple(lines)


def _record(site: str, how: int, line: _Line, results: dict[str, Any]) -> TaskLine:
    seconds, call = sum(line.calls.values()), max(line.calls, key=line.calls.__getitem__)
    return TaskLine(
        site,
        max(line.functions, key=line.functions.__getitem__),
        round(seconds, 2),
        call and printable(call, 40),
        round(min(seconds, max(0.0, line.blocked)), 2),
        submitted=how == _SUBMITTED,
        built=how == _BUILT,
        peak=line.peak,
        **results,
    )


def with_origin(operation: Operation, job: JobTotals, sites: TaskSites) -> Operation:
    if (totals := job.operations.get(operation.name)) is None:  # Its name was shortened.
        start = operation.name[:30]
        totals = next((known for name, known in job.operations.items() if name.startswith(start)), OperationTotals())
    steps: dict[Any, float] = defaultdict(float)
    for seconds, _, _, (_, _, step) in _places({operation.name: totals}):
        steps[step] += seconds
    built = sites.built.of(job.client, max(steps, key=steps.__getitem__, default=None))
    rows = [_rows(totals, group) for group in totals.groups]
    return replace(operation, built=built, rows=sum(filter(None, rows)) if rows and None not in rows else None)


def cut_of(job: JobTotals, sites: TaskSites) -> Built | None:
    most = max(job.operations.values(), key=lambda totals: totals.tasks, default=None)
    if most is None or not most.groups:
        return None
    return sites.built.cut_of(job.client, max(most.groups, key=most.groups.__getitem__))
