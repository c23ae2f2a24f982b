"""One scheduler: the verdict, then the picture that tells a graph spike from a result spike."""

from __future__ import annotations

from dashboards import common as c
from dashboards.common import now, peak, rate, series
from dashboards.grafana import (
    About,
    Json,
    Query,
    Row,
    chart,
    colours,
    override,
    plain_line,
    stat,
    table,
    timeline,
    words,
)
from dask_vitals.model import PHASE_COLOURS, PHASES

_BY_PHASE = colours(PHASE_COLOURS)
_DESCRIPTION = series("last_incident_description")


def _numbered(number: int, phase: str) -> str:
    """Its number while it is under way, or took a noticeable part of the time between two scrapes."""
    only = f'phase="{phase}"'
    between = f"max by (phase) {c.per_second(series('phase_seconds_total', only), 'irate')}"
    return f"({peak('phase_active', 'phase', only)} > 0 or {between} > 0.1) * 0 + {number}"


_NUMBERED_PHASES = " or ".join(_numbered(number, phase) for number, phase in enumerate(PHASES))
_PEAK_IN_TRANSFER = peak("phase_memory_peak_bytes", "phase", 'phase=~"graph_.*|result_gather|scatter"')
_PEAK_BY_PHASE = peak("phase_memory_peak_bytes", "phase")
_HIGHEST_IN_RANGE = f"max(max_over_time({series('memory_peak_bytes')}[$__range] @ end()))"
# A row of its own, so that it is said only of a scheduler that was seen.
_ALL_WELL = (
    f"label_replace(max(max_over_time({series('scheduler_up')}[$__range])) * 0 + time() * 1000, "
    '"headline", "Nothing went wrong in this time range", "", "")'
)

VERDICT = table(
    About(
        "Verdict",
        "The latest incident in the range that was worth a message, or else the latest minor one. Bad: any.",
        "none",
    ),
    [
        Query(
            "topk(1, "
            + c.incidents(
                series("last_incident_description", 'severity!="info"'), "headline, evidence, advice", "dask_cluster"
            )
            + f") or on () {c.incidents(_DESCRIPTION, 'headline, evidence, advice', 'dask_cluster')}"
            + f" or on () {_ALL_WELL}"
        )
    ],
    {"Value": "When", "headline": "What happened", "evidence": "Evidence", "advice": "Fix"},
    [c.when(), override("What happened", {"custom.width": 340})],
)
MEMORY = chart(
    About(
        "Peak memory by phase, against the limit",
        "Bad: a peak near the dashed limit. Orange before the tasks below is a graph coming in; blue after them is a "
        "result going out. The limit is drawn once memory has passed a quarter of it.",
        "bytes",
    ),
    # The phase that raised memory keeps its colour against one that merely inherits the level. The others
    # are zero, so that even a single step is drawn as a spike.
    Query(
        f"({_PEAK_BY_PHASE} and topk(1, {_PEAK_IN_TRANSFER} * 1.1 or {_PEAK_BY_PHASE})) or {_PEAK_BY_PHASE} * 0",
        "{{phase}}",
    ),
    Query(
        f"{peak('memory_limit_bytes')} < 4 * scalar({_HIGHEST_IN_RANGE})",
        "limit",
    ),
    fill=70,
    styles=[*_BY_PHASE, plain_line("limit", "text", dashed=True)],
)
TASKS = chart(
    About(
        "Tasks",
        "Bad: hundreds of thousands. Each costs the scheduler about 4 kB, and time in every full collection.",
        "short",
    ),
    Query(peak("tasks", "state"), "{{state}}"),
    stacked=True,
    styles=colours(
        {"waiting": c.SLATE, "queued": c.LILAC, "processing": c.INDIGO, "memory": c.TEAL}
        | {"released": c.PALE, "no-worker": c.SAND, "erred": c.WINE}
    ),
)


def build() -> Json:
    stats = {
        2: stat(About("State", "Bad: frozen or dead.", "none"), Query(now("scheduler_state")), mappings=c.STATES),
        3: stat(
            About("Memory, of the limit", "Bad: above 85%.", "percentunit"),
            Query(f"{now('memory_resident_bytes')} / {now('memory_limit_bytes')}"),
            c.FULLNESS,
        ),
        4: stat(
            About("Limit", "Bad: more than the job really has.", "bytes"),
            Query(now("memory_limit_bytes")),
        ),
        5: stat(About("Workers", "Bad: none while tasks wait.", "short"), Query(now("workers"))),
        6: stat(About("Clients", "Bad: a number that only grows.", "short"), Query(now("clients"))),
        7: stat(
            About("Last graph, tasks", "Bad: hundreds of thousands.", "short"),
            Query(now("graph_last_tasks")),
        ),
    }
    phases = timeline(
        About(
            "Phases", "What the scheduler was busy with. Bad: long stretches of anything but compute or idle.", "none"
        ),
        Query(_NUMBERED_PHASES, "{{phase}}"),
        words({number: (phase, PHASE_COLOURS[phase]) for number, phase in enumerate(PHASES)}),
    )
    traffic = chart(
        About(
            "Bytes through the scheduler",
            "In: graph_receive and scatter. Out: result_gather. Bad: a sizeable part of the memory limit at once.",
            "bytes",
        ),
        Query(c.added("phase_bytes_total", "phase"), "{{phase}}"),
        fill=40,
        styles=_BY_PHASE,
    )
    steps = chart(
        About(
            "Submission steps, share of time",
            "Bad: long in deserialize (data in the graph), or in materialize, order and task_states (too many tasks).",
            "percentunit",
        ),
        Query(rate("graph_step_seconds_total", "step"), "{{step}}"),
        stacked=True,
        styles=colours(
            {"receive": PHASE_COLOURS["graph_receive"], "deserialize": c.LILAC, "materialize": c.INDIGO}
            | {"order": c.TEAL, "task_states": c.WINE}
        ),
    )
    held = chart(
        About("Memory that the scheduler keeps", "Estimates. Bad: a line that only rises, which is a leak.", "bytes"),
        Query(peak("memory_held_bytes", "holder"), "{{holder}}"),
        styles=colours(
            {
                "published_data": c.INDIGO,
                "task_errors": c.WINE,
                "task_history": c.SAND,
                "logs": c.TEAL,
                "message_log": c.LILAC,
                "plugin_upload": c.SLATE,
            }
        ),
    )
    collecting = chart(
        About("Garbage collection, share of time", "Bad: above 30%.", "percentunit"),
        Query(rate("gc_seconds_total"), "collecting"),
        fill=40,
        styles=colours({"collecting": c.INDIGO}),
    )
    lag = chart(
        About("Event loop lag", "Bad: seconds. Workers and clients get no answer meanwhile.", "s"),
        Query(peak("event_loop_lag_seconds"), "lag"),
        fill=40,
        styles=colours({"lag": c.WINE}),
    )
    rows = [
        Row(7, {1: VERDICT}),
        Row(3, stats),
        Row(9, {10: MEMORY}),
        Row(6, {11: TASKS}),
        Row(6, {12: phases}),
        Row(7, {13: traffic, 14: steps, 15: held}),
        Row(6, {16: collecting, 17: lag}),
        Row(8, {18: c.incident_table("Incidents", ".+")}),
    ]
    return c.cluster_dashboard("scheduler", "Scheduler", rows)
