"""The ways out when tasks need more memory than a worker has, as settings and as sentences."""

from __future__ import annotations

import math
from dataclasses import dataclass

from dask_vitals.common.text import count, size
from dask_vitals.model import Change, Library, TaskPlace
from dask_vitals.reader.diagnosis import fixes, phrases

PAUSE_SHARE = 0.8  # Dask pauses a worker at this share of its limit.
USABLE_SHARE = 0.9  # Of a machine's memory. Its system needs the rest.
_LEAST_RAISE = 1.25  # Times the present limit. A smaller step is within what two runs differ by.
_HOW_SMALLER: dict[str | None, str] = {
    Library.ARRAY: "with `chunks=` where you create the array",
    Library.XARRAY: "with `chunks=` where you open the data",
    Library.DATAFRAME: "with `.repartition(npartitions=df.npartitions * {times})` right after {source}",
    Library.BAG: "with `.repartition(npartitions=bag.npartitions * {times})` right after {source}",
}
_HOW_SMALLER_AT = {
    **dict.fromkeys(("chunk", "rechunk"), "in {source}, and cut the other axes there if one must be whole"),
    **dict.fromkeys(("repartition", "from_pandas", "from_sequence"), "with a higher `npartitions=` in {source}"),
    **dict.fromkeys(
        ("read_csv", "read_text"), "with a lower `blocksize=` in {source}, if its files are not compressed"
    ),
}
_HOW_TO_READ_LESS = {
    "read_parquet": "by passing `columns=` or `split_row_groups=True` to {source}, or by writing smaller row groups",
    **dict.fromkeys(("from_map", "from_delayed"), "by giving {source} more and smaller inputs"),
}
_FRACTIONS = {2: "half", 5: "a fifth", 10: "a tenth", 20: "a twentieth"}
_PIECES: dict[str | None, str] = {
    **dict.fromkeys((Library.ARRAY, Library.XARRAY), "chunk"),
    **dict.fromkeys((Library.DATAFRAME, Library.BAG), "partition"),
}


@dataclass(frozen=True)
class Way:
    words: str
    change: Change | None = None


@dataclass(frozen=True)
class WorkerShape:
    limit: int
    threads: int
    baseline: int  # What it takes with no task and no results.
    machine: int = 0  # The memory of its machine.
    beside: int = 0  # The workers on that machine, if they are all the cluster has.

    @property
    def room(self) -> float:
        return max(1.0, PAUSE_SHARE * self.limit - self.baseline)


def piece_of(library: str | None) -> str | None:
    return _PIECES.get(library)


def smaller_pieces(
    worker: WorkerShape, wanted: float, library: str | None, place: TaskPlace | None = None, power: int = 1
) -> Way:
    """For tasks whose peak grows with that ``power`` of their input. It names only what their source can do."""
    times = fixes.times_fewer((wanted * worker.threads / worker.room) ** (1 / power), 1)
    fraction = _FRACTIONS.get(times, f"1/{times:,}")
    if library == Library.LSDB:  # A catalog keeps the partitions that it was imported with.
        return Way(f"Open fewer `columns=`, or let your function take {fraction} of a partition's rows at a time")
    if library not in _HOW_SMALLER:
        return Way(f"Give each task at most {fraction} as much to do")
    how, source = _HOW_SMALLER[library], "you read it"
    if place and (cut := place.cut):
        how, source = _HOW_SMALLER_AT.get(cut.call, how), phrases.operation(cut)
        if place.built and (place.built.site, place.built.call) == (cut.site, cut.call):  # Reading it takes too much.
            how = _HOW_TO_READ_LESS.get(cut.call, how)
    words = f"Make each {piece_of(library)} at most {fraction} of its size, {how.format(times=times, source=source)}"
    return Way(words, {"chunk_factor": 1 / times})


def fewer_threads(worker: WorkerShape, wanted: float) -> Way | None:
    if worker.threads < 2:
        return None
    threads = max(1, min(worker.threads - 1, math.floor(worker.room / wanted)))
    return Way(f"Run fewer tasks at once, with `threads_per_worker={threads}`", {"threads_per_worker": threads})


def more_memory(worker: WorkerShape, wanted: float, least: float, at_once: int, all_workers: bool = True) -> Way | None:
    """For ``at_once`` tasks. Unless ``all_workers`` need it at the same time, they may promise more than there is."""
    limit = fixes.round_up(max((worker.baseline + wanted * at_once) / PAUSE_SHARE, _LEAST_RAISE * worker.limit))
    usable = int(USABLE_SHARE * worker.machine)
    if 0 < usable < limit:
        if worker.baseline + least * at_once > PAUSE_SHARE * usable:
            return Way(f"Move to machines with more than their {size(worker.machine)}, at least {size(limit)}")
        limit = usable // 2**29 * 2**29 or usable
    change: Change = {"memory_limit": limit}
    words = f'Give each worker `memory_limit="{size(limit)}"`'
    if all_workers and at_once < worker.threads:
        change["threads_per_worker"] = at_once
        words += f" and `threads_per_worker={at_once}`"
    if all_workers and 0 < usable < limit * worker.beside:
        change["n_workers"] = workers = max(1, usable // limit)
        words += f", with only {count(workers, 'worker')} on this machine"
    return Way(words, change)


def advice(*ways: Way | None) -> tuple[str, tuple[Change, ...]]:
    """The sentences and the changes, the best first."""
    first, *others = (way for way in ways if way is not None)
    words = f"{first.words}." + "".join(f" Or {way.words[:1].lower()}{way.words[1:]}." for way in others)
    return words, tuple(way.change for way in (first, *others) if way.change)


def settings(change: Change) -> str:
    """As the arguments of a cluster."""
    order = ("n_workers", "threads_per_worker", "memory_limit")
    values = change | (
        {"memory_limit": f'"{size(limit)}"'} if isinstance(limit := change.get("memory_limit"), int) else {}
    )
    return "`" + ", ".join(f"{name}={values[name]}" for name in order if name in values) + "`"
