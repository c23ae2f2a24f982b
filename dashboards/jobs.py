"""Jobs: where their time went, and what to set."""

from __future__ import annotations

from dashboards import common as c
from dashboards import grafana
from dashboards.grafana import About, Json, Query, Row, chart, colours, override, plain_line
from dask_vitals.display.jobs import PART_COLOURS, USE_COLOURS
from dask_vitals.exporter.catalog import JOB_LABELS
from dask_vitals.model import PART_WORDS, USE_WORDS

_NONE = "No job has ended in this range, or no data"


def _each_job(name: str) -> str:
    return f"max by ({', '.join(JOB_LABELS)}) (last_over_time({c.series(name)}[$__range]))"


def _split(about: About, name: str, label: str, words: dict[str, str], hues: dict[str, str]) -> Json:
    """Running totals, since a job's time is known only when it ends."""
    totals = {legend: c.series(name, f'{label}="{value}"') for value, legend in words.items()}
    queries = [Query(f"max({total})", legend) for legend, total in totals.items()]
    return chart(about, *queries, stacked=True, styles=colours({words[value]: hues[value] for value in words}))


def build() -> Json:
    widths = {"Client": 130, "Line": 140, "State": 90, "Tasks": 70, "Main operation": 130}
    styles = [override(name, {"custom.width": width}) for name, width in widths.items()]
    listed = grafana.table(
        About(
            "Jobs",
            "Each job that failed or took 1 s. Bad: a reason or a finding, which comes with a fix.",
            "none",
            _NONE,
        ),
        [Query(f"{_each_job('job_start_timestamp_seconds')} * 1000"), Query(_each_job("job_duration_seconds"))],
        {"Value #A": "When", "Value #B": "Took", "client": "Client", "site": "Line", "state": "State"}
        | {
            "tasks": "Tasks",
            "operation": "Main operation",
            "line": "Costliest lines",
            "reason": "Reason",
            "findings": "Findings",
            "advice": "Fix",
        },
        [c.when(), override("Took", {"unit": "s", "custom.width": 80}), *styles],
        newest_first="When",
    )
    threads = chart(
        About("Threads in use", "Bad: far below all threads while a job runs.", "short"),
        Query(c.peak("worker_threads_busy"), "in use"),
        Query(c.peak("worker_threads"), "all threads"),
        fill=40,
        styles=[*colours({"in use": c.INDIGO}), plain_line("all threads", "text", dashed=True)],
    )
    running = chart(
        About("Jobs running", "Bad: rising for long, when jobs come faster than they end.", "short"),
        Query(c.peak("jobs_running"), "running"),
        fill=40,
        styles=colours({"running": c.TEAL}),
    )
    wall = _split(
        About("Wall time of all ended jobs", "Since the scheduler began. Bad: much that is not computing.", "s"),
        *("job_phase_seconds_total", "phase", PART_WORDS, PART_COLOURS),
    )
    workers = _split(
        About("Worker time of all ended jobs", "Since the scheduler began. Bad: mostly idle or spill.", "s"),
        *("job_worker_seconds_total", "use", USE_WORDS, USE_COLOURS),
    )
    rows = [Row(11, {1: listed}), Row(7, {2: threads, 3: running}), Row(8, {4: wall, 5: workers})]
    return c.cluster_dashboard("jobs", "Jobs", rows)
