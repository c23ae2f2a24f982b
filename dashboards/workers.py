"""Workers and the queue."""

from __future__ import annotations

from dashboards import common as c
from dashboards.common import peak, rate
from dashboards.grafana import About, Json, Query, Row, chart, colours, plain_line
from dask_vitals.model import MemoryPart, Shape

_MEMORY = [*colours({"managed": c.INDIGO, "unmanaged": c.SAND}), plain_line("limit", "text", dashed=True)]
_SHAPES = {
    Shape.LONG_TASK: "a long task",
    Shape.NO_WORKER_FITS: "no worker fits",
    Shape.NOT_STARTED: "assigned, but not started",
    Shape.SILENT_WORKER: "a silent worker",
    Shape.PAUSED_WORKERS: "paused workers",
    Shape.CHILDREN_WAIT: "waiting for child tasks",
    Shape.LOCK_WAIT: "waiting for a lock",
    Shape.GATHER_WAIT: "waiting for a download",
    Shape.RESTARTS: "started again and again",
}
_PARTS = {
    MemoryPart.BASELINE: ("Python and libraries", c.PALE),
    MemoryPart.KEPT: ("unexplained", c.WINE),
    MemoryPart.RESULTS: ("stored results", c.INDIGO),
    MemoryPart.SHUFFLE: ("shuffle buffers", c.TEAL),
    MemoryPart.TRANSFERS: ("transfers", "#B4A7F5"),
    MemoryPart.TASKS: ("running tasks", c.SAND),
}


def _at_the_peak(part: str) -> str:
    return peak("worker_peak_memory_bytes", matcher=f'part="{part}"')


def _memory(title: str, description: str, used: str, limit: str) -> Json:
    return chart(
        About(title, description, "bytes"),
        Query(peak(used, "type", 'type!="spilled"'), "{{type}}"),
        Query(peak(limit), "limit"),
        stacked=True,
        styles=_MEMORY,
    )


def build() -> Json:
    everyone = _memory(
        "Memory of all workers",
        "Bad: near the limit. Unmanaged memory is what running tasks and libraries use, and cannot be spilled.",
        "worker_memory_bytes",
        "worker_memory_limit_bytes",
    )
    worst = _memory(
        "Memory of the fullest worker, at its heartbeats",
        "Bad: near its limit. Brief peaks fall between heartbeats, and show only in the chart above.",
        "worker_worst_memory_bytes",
        "worker_worst_memory_limit_bytes",
    )
    true_peak = chart(
        About(
            "True peak of the fullest worker",
            "Bad: near the limit. By default a worker pauses at 80% and is killed at 95%. Over a long range, each part "
            "shows its own highest, so they may add up to more.",
            "bytes",
        ),
        *(Query(_at_the_peak(part), words) for part, (words, _) in _PARTS.items()),
        Query(peak("worker_peak_memory_limit_bytes"), "limit"),
        stacked=True,
        styles=[*colours(dict(_PARTS.values())), plain_line("limit", "text", dashed=True)],
    )
    spilled = chart(
        About("Spilled to disk", "Bad: rising for minutes.", "bytes"),
        Query(peak("worker_memory_bytes", matcher='type="spilled"'), "on disk"),
        fill=40,
        styles=colours({"on disk": c.WINE}),
    )
    skew = chart(
        About(
            "Memory skew", "The fullest worker over the mean. Bad: well above 2, from uneven partitions.", "suffix:x"
        ),
        Query(peak("worker_memory_skew_ratio"), "largest / mean"),
        styles=colours({"largest / mean": c.TEAL}),
    )
    counts = chart(
        About("Workers", "Bad: fewer than requested, or any paused.", "short"),
        Query(peak("workers"), "connected"),
        Query(peak("workers_paused"), "paused"),
        Query(peak("workers_requested"), "requested"),
        styles=[*colours({"connected": c.INDIGO, "paused": c.WINE}), plain_line("requested", "text", dashed=True)],
    )
    losses = chart(
        About("Workers that left, by reason", "Retired and closed are planned. Bad: any other reason.", "short"),
        Query(c.added("worker_removals_total", "reason"), "{{reason}}"),
        stacked=True,
        styles=colours(
            {
                "retired": c.PALE,
                "error": c.LILAC,
                "closed": c.SLATE,
                "memory": c.WINE,
                "signal": c.SAND,
                "timeout": c.TEAL,
                "unknown": c.INDIGO,
            }
        ),
    )
    starved = chart(
        About(
            "Queue starved, share of time", "Urgent tasks wait behind others. Bad: near 100% for long.", "percentunit"
        ),
        Query(rate("queue_starved_seconds_total"), "starved"),
        fill=40,
        styles=colours({"starved": c.WINE}),
    )
    progress = chart(
        About(
            "Progress by task prefix",
            "The five largest. Bad: a line that stays flat below 100%.",
            "percentunit",
            "No data",
        ),
        Query(f"{c.now('prefix_done_tasks', 'prefix')} / ({c.now('prefix_tasks', 'prefix')} > 0)", "{{prefix}}"),
        fill=0,
    )
    compute = chart(
        About(
            "Compute time by task prefix",
            "Bad: one prefix that takes far more than you expect.",
            "s",
            "No data",
        ),
        Query(f"{peak('prefix_compute_seconds', 'prefix')} > 0", "{{prefix}}"),
        fill=0,
    )
    pending = chart(
        About(
            "Work that is not moving",
            "How long the oldest work of each sort has waited. A long task is often fine. Bad: "
            "any other that keeps rising.",
            "s",
        ),
        *(Query(peak("pending_seconds", matcher=f'shape="{shape}"'), words) for shape, words in _SHAPES.items()),
        fill=0,
    )
    rows = [
        Row(6, {1: c.incident_table("Worker and queue incidents", "stuck|worker_loss|starvation|task_failure")}),
        Row(6, {11: pending}),
        Row(8, {12: true_peak}),
        Row(8, {2: everyone, 3: worst}),
        Row(7, {4: spilled, 5: skew, 6: counts}),
        Row(7, {7: losses, 8: starved}),
        Row(7, {9: progress, 10: compute}),
    ]
    return c.cluster_dashboard("workers", "Workers and queue", rows)
