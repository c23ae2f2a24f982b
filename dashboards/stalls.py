"""Freezes, garbage collection and a saturated event loop."""

from __future__ import annotations

from dashboards import common as c
from dashboards.common import peak, rate
from dashboards.grafana import About, Json, Query, Row, chart, colours, override, plain_line
from dask_vitals.model import PHASE_COLOURS

_GENERATIONS = colours({"generation 0": c.PALE, "generation 1": c.LILAC, "generation 2": c.INDIGO})
_CAUSES = {"gc": c.INDIGO, "graph_build": PHASE_COLOURS["graph_build"], "handler": c.TEAL, "dashboard": c.SAND}
_CAUSES |= {"not_running": c.WINE, "imports": c.LILAC, "other_thread": c.SLATE, "unknown": c.PALE}


def build() -> Json:
    blocked = chart(
        About(
            "Blocked time by cause",
            "The share of time that the loop was frozen. Bad: near 100% for seconds.",
            "percentunit",
        ),
        Query(rate("event_loop_blocked_by_cause_seconds_total", "cause"), "{{cause}}"),
        stacked=True,
        styles=colours(_CAUSES),
    )
    lag = chart(
        About("Freeze in progress", "Bad: seconds. Where the two lines meet, one collection is the whole freeze.", "s"),
        Query(peak("event_loop_lag_seconds"), "event loop lag"),
        Query(peak("gc_in_progress_seconds"), "collection"),
        styles=colours({"event loop lag": c.WINE, "collection": c.INDIGO}),
    )
    pauses = chart(
        About("Mean GC pause by generation", "Generation 2 visits every object. Bad: above a second.", "s"),
        Query(
            f"{rate('gc_pause_seconds_sum', 'generation')} / "
            f"clamp_min({rate('gc_pause_seconds_count', 'generation')}, 1e-9)",
            "generation {{generation}}",
        ),
        styles=_GENERATIONS,
    )
    share = chart(
        About("Share of time in GC", "Bad: above 30%.", "percentunit"),
        Query(rate("gc_seconds_total"), "collecting"),
        fill=40,
        styles=colours({"collecting": c.INDIGO}),
    )
    objects = chart(
        About(
            "Objects against tasks", "Tasks are on the right axis. Bad: objects that rise while tasks do not.", "short"
        ),
        Query(peak("objects"), "objects"),
        Query(f"sum({peak('tasks', 'state')})", "tasks"),
        styles=[*colours({"objects": c.INDIGO, "tasks": c.SAND}), override("tasks", {"custom.axisPlacement": "right"})],
    )
    handlers = chart(
        About(
            "Loop time by handler",
            "Bad: a CPU line near 100%, when more workers will not help. The gap below it is mostly network I/O.",
            "percentunit",
        ),
        Query(
            f"{rate('handler_seconds_total', 'handler')} and topk(5, max by (handler) "
            f"(increase({c.series('handler_seconds_total')}[$__range] @ end())))",
            "{{handler}}",
        ),
        Query(rate("event_loop_cpu_seconds_total"), "loop CPU"),
        stacked=True,
        styles=[plain_line("loop CPU", "text")],
    )
    descriptors = chart(
        About("File descriptors, of the limit", "Bad: above 80%. At the limit nobody can connect.", "percentunit"),
        Query(f"{peak('open_fds')} / {peak('max_fds')}", "open"),
        styles=colours({"open": c.TEAL}),
    )
    busy = chart(
        About(
            "Event loop busy", "The share of time that it had work to do. Bad: above 85% for minutes.", "percentunit"
        ),
        Query(rate("event_loop_busy_seconds_total"), "busy"),
        fill=40,
        styles=colours({"busy": c.WINE}),
    )
    rows = [
        Row(5, {1: c.incident_table("Stalls and overloads", "stall|overload")}),
        Row(8, {2: blocked, 3: lag}),
        Row(7, {4: pauses, 5: share, 6: objects}),
        Row(8, {9: busy, 7: handlers, 8: descriptors}),
    ]
    return c.cluster_dashboard("stalls", "Stalls and GC", rows)
