"""What fills a worker's memory. Both ``stuck`` and ``worker_loss`` have these causes."""

from __future__ import annotations

import re
from collections import Counter

from dask_vitals.common.text import size
from dask_vitals.model import PART_OF_MEMORY_WORDS, Cause, Change, Footprint, MemoryPart, MemorySplit, MiB, costs

_LEAST_STEPS = 3

ADVICE = {
    Cause.WORKER_LEAK: (
        "Find what the task keeps, such as a cache, an open file or a library's own buffers. Until then, restart the "
        "workers in turn with `--lifetime` and `--lifetime-restart`."
    ),
    Cause.SHUFFLE_BUFFERS: "Keep `distributed.p2p.storage.disk` on, and lower the sizes of the P2P buffers.",
    Cause.TASK_PAYLOAD: (
        "Send the shared object once, with `client.scatter(obj, broadcast=True)` or `dask.delayed(obj)`, and pass that "
        "as an argument instead of closing over it."
    ),
}


def largest_part(split: MemorySplit) -> str:
    """A running task's inputs count as its own, and so does what it had asked for."""
    parts = Counter({part: nbytes for part, nbytes in split.parts.items() if part != MemoryPart.BASELINE})
    inputs = min(parts[MemoryPart.RESULTS], sum(task.inputs for task in split.tasks if not task.inputs_on_disk))
    parts[MemoryPart.RESULTS] -= inputs
    parts[MemoryPart.TASKS] += inputs + sum(task.asked for task in split.tasks)
    return parts.most_common(1)[0][0]


def measured(footprint: Footprint) -> MemorySplit | None:
    """What the worker's own probe said, unless that was before the worker filled."""
    if (split := footprint.split) is None:
        return None
    wanted = split.rss + sum(task.asked for task in split.tasks)
    return split if wanted >= 0.6 * min(split.fatal, footprint.limit or split.fatal) else None


def grew_with_each_task(footprint: Footprint, prefix: str | None = None) -> Cause | None:
    """A fat task takes its memory in one step and gives it back. Both of these add a little under each."""
    if split := measured(footprint):
        grown, steps = split.parts.get(MemoryPart.KEPT, 0), max(split.steps, footprint.steps)
        # A shuffle's buffers are only estimated, so what is left over may be theirs.
        if largest_part(split) != MemoryPart.KEPT or split.shuffle:
            return None
    elif footprint.shuffling or re.search("shuffle|rechunk", prefix or "") or footprint.carried < footprint.managed:
        return None  # From outside, a shuffle's buffers look like a leak.
    else:
        grown, steps = footprint.carried, footprint.steps
    if grown < footprint.limit / 4:
        return None
    if costs.payload_explains(footprint.sent_bytes, footprint.sent_messages, grown):
        return Cause.TASK_PAYLOAD
    return Cause.WORKER_LEAK if steps >= _LEAST_STEPS else None


def growth(footprint: Footprint) -> str:
    sent = f"Meanwhile the scheduler sent it {size(footprint.sent_bytes)}."
    if split := measured(footprint):
        kept = size(split.parts.get(MemoryPart.KEPT, 0))
        return f"In one worker, {kept} stayed behind after its tasks had ended, and is no result or buffer. {sent}"
    return f"One worker's unmanaged memory grew by {size(footprint.carried)} from task to task. {sent}"


def contents(split: MemorySplit) -> str:
    """Completes "the worker held"."""
    ranked = sorted(split.parts.items(), key=lambda item: -item[1])
    *most, last = [
        f"{size(nbytes)} of {PART_OF_MEMORY_WORDS.get(part, 'other memory')}"
        for part, nbytes in ranked
        if nbytes >= split.rss / 20
    ] or [size(split.rss)]
    return f"{', '.join(most)} and {last}" if most else last


def shuffle_filled(split: MemorySplit | None) -> bool:
    return split is not None and split.shuffle is not None and largest_part(split) == MemoryPart.SHUFFLE


def shuffle_advice(split: MemorySplit, limit: int) -> tuple[str, tuple[Change, ...]]:
    change: Change = {"distributed.p2p.storage.disk": True} if split.shuffle_in_memory else {}
    # A rechunk joins small chunks up to this size before it sends them, and holds several copies of each.
    if split.shuffle == "rechunk" and (chunk := max(1, limit // 28 // MiB)) < 128:
        change["array.chunk-size"] = f"{chunk} MiB"
    where = "where you build the graph"
    if not change:
        buffers = "distributed.p2p.storage.buffer", "distributed.p2p.comm.buffer"
        change, where = dict.fromkeys(buffers, f"{max(1, limit // 16 // MiB)} MiB"), "where the workers start"
    settings = " and ".join(f"`{name}: {str(value).replace('True', 'true')}`" for name, value in change.items())
    advice = f"Set {settings} {where}, so that fewer shards stay in memory."
    if split.shuffle == "rechunk":
        advice += " If that is set already, or you give the chunks yourself, make the new chunks smaller."
    return advice, (change,)


def leak_advice(cause: Cause, footprint: Footprint) -> str:
    """Whoever has set the allocator's threshold suspects it already, and must hear why that did not help."""
    split = measured(footprint)
    return allocator_advice(split) if cause == Cause.WORKER_LEAK and split and split.trims_at_once else ""


def for_kept_memory(trims_at_once: bool) -> str:
    if trims_at_once:
        return (
            "The allocator's trim threshold is 0 already, but each thread's arena keeps its freed pages. If "
            "`client.run(lambda: ctypes.CDLL(None).malloc_trim(0))` gives that memory back, call `malloc_trim(0)` at "
            "the end of each task. Otherwise, look for a cache that the tasks fill."
        )
    return (
        "If `client.run(lambda: ctypes.CDLL(None).malloc_trim(0))` gives that memory back, the allocator held it: "
        "start the workers with `MALLOC_TRIM_THRESHOLD_=0`. Otherwise, look for a cache that the tasks fill."
    )


def allocator_advice(split: MemorySplit) -> str:
    if (part := largest_part(split)) == MemoryPart.KEPT:
        return for_kept_memory(split.trims_at_once)
    if part != MemoryPart.ALLOCATOR:
        return ""
    return (
        "Start the workers with `MALLOC_TRIM_THRESHOLD_=0`. On running ones, "
        "`client.run(lambda: ctypes.CDLL(None).malloc_trim(0))` gives that memory back."
    )
