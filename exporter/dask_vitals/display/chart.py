"""The signature picture: jobs, the scheduler's memory coloured by phase, and the workers below it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from html import escape
from itertools import groupby
from typing import Any

from dask_vitals.common.text import clock, printable
from dask_vitals.display import jobs
from dask_vitals.model import (
    DEATHS,
    LOCAL,
    PART_WORDS,
    PHASE_COLOURS,
    Departures,
    GiB,
    Incident,
    JobReport,
    Kind,
    MiB,
    Phase,
    Recording,
    TimelinePoint,
)

_MOST_LANES = 6
_GAP, _TALL, _LOW = 22, 220, 80  # Pixels.
_SPIKES = {"showspikes": True, "spikemode": "across", "spikethickness": 1}
_LIMIT_IN_VIEW = 4  # A limit further above the peak than this would flatten the picture.
_ABOUT_THE_SCHEDULER = (Kind.MEMORY_SPIKE, Kind.MEMORY_LEAK, *DEATHS)
_NO_THREAD_WORKS = "no thread at work"
_SHORTEST_STANDSTILL_SECONDS = 3.0  # Heartbeats miss short tasks, but not for this long.
_DASHED = {"mode": "lines", "line": {"color": "#000", "dash": "dash", "width": 1}, "hoverinfo": "skip"}
_COLOURS = PHASE_COLOURS | {_NO_THREAD_WORKS: "#C9D3DC"}


def _utc(time: float) -> str:
    """As text, since Plotly would show a number in the reader's time zone, unlike the incidents."""
    return clock(time, "%Y-%m-%d %H:%M:%S.%f")[:-4]


def _with_standstills(points: Sequence[TimelinePoint]) -> list[TimelinePoint]:
    """The scheduler calls it computing as long as tasks are handed out, even to workers that never start them."""
    marked: list[TimelinePoint] = []
    for stands, together in groupby(points, key=lambda point: point.phase == Phase.COMPUTE and not point.busy):
        stretch = list(together)
        is_long = stretch[-1].time - stretch[0].time >= _SHORTEST_STANDSTILL_SECONDS
        if stands and is_long and len({point.tasks for point in stretch}) == 1:
            stretch = [replace(point, phase=_NO_THREAD_WORKS) for point in stretch]
        marked += stretch
    return marked


def _worker_traces(recording: Recording, times: list[str]) -> list[dict[str, Any]]:
    """The fullest and the median worker against their limit, with each worker that left unasked."""
    shared = {"yaxis": "y4", "mode": "lines"}
    traces: list[dict[str, Any]] = [
        {
            "name": name,
            "x": times,
            "y": [point.full[place] if len(point.full) > place else None for point in recording.timeline],
            "line": {"color": colour, "width": 1.5},
            "hovertemplate": f"{name}: %{{y}}% of its limit<extra></extra>",
            **shared,
        }
        for place, (name, colour) in enumerate((("fullest worker", "#A3244F"), ("median worker", "#5B5BD6")))
    ]
    traces.append({"name": "a worker's limit", "x": [times[0], times[-1]], "y": [100, 100], **_DASHED, **shared})
    losses = (episode for episode in recording.episodes if isinstance(episode, Departures))
    if deaths := [_utc(loss.started + offset) for loss in losses for offset in loss.times or (0.0,)]:
        cross = {"mode": "markers", "marker": {"symbol": "x", "size": 10, "color": "#D55E00"}, "hoverinfo": "name"}
        traces.append({"name": "a worker was lost", "x": deaths, "y": [100] * len(deaths), **shared, **cross})
    return traces


def _phase_traces(points: Sequence[TimelinePoint], unit: int) -> list[dict[str, Any]]:
    """A point gives the highest memory since the one before, so each is drawn back to that one."""
    outlines: dict[str, list[tuple[float, float]]] = {}
    previous = points[0]
    for phase, stretch in groupby(points, key=lambda point: point.phase):
        corners, first = outlines.setdefault(phase, []), next(stretch)
        # A quiet timeline has few points, and a phase begins only just before its first.
        start = max(previous.time, first.time - 0.15)
        share = (start - previous.time) / max(first.time - previous.time, 0.001)
        level = previous.rss + (first.rss - previous.rss) * share
        if earlier := outlines.get(previous.phase):
            earlier[-1:] = [(start, level), (start, 0)]
        corners += [(start, 0), (start, level)]
        for previous in (first, *stretch):
            corners.append((previous.time, previous.rss))
        corners.append((previous.time, 0))
    return [
        {
            "name": PART_WORDS.get(phase, phase),
            "x": [_utc(time) for time, _ in outlines[phase]],
            "y": [round(rss / unit, 3) for _, rss in outlines[phase]],
            "fill": "toself",
            "fillcolor": colour,
            "mode": "none",
            "hoverinfo": "skip",
        }
        for phase, colour in _COLOURS.items()
        if phase in outlines
    ]


def _job_colour(account: JobReport) -> str:
    if account.reason:
        return "#F0A982"
    return "#F5CF7A" if account.findings else "#C9D3DC"


def _job_bars(accounts: Sequence[JobReport]) -> tuple[dict[str, Any], int]:
    """Jobs that overlap get lanes of their own. Plotly reads labels as HTML, so names are escaped."""
    lane_ends: list[float] = []
    lanes = []
    for job in (account.job for account in accounts):
        lane = next((n for n, end in enumerate(lane_ends) if end <= job.started + 0.15), len(lane_ends)) % _MOST_LANES
        lane_ends[lane : lane + 1] = [job.started + job.duration]
        lanes.append(lane)
    bars = {
        "type": "bar",
        "orientation": "h",
        "name": "jobs",
        "yaxis": "y6",
        "base": [_utc(account.job.started) for account in accounts],
        "x": [round(max(account.job.duration, 0.05) * 1000) for account in accounts],
        "y": lanes,
        "text": [escape(jobs.name(account.job), quote=False) for account in accounts],
        "hovertext": [escape(jobs.title(account.job), quote=False) for account in accounts],
        "customdata": [f"job-{printable(account.run)}-{account.job.id}" for account in accounts],
        "marker": {"color": list(map(_job_colour, accounts)), "line": {"width": 0.5}},
    }
    style = {"textposition": "inside", "insidetextanchor": "start", "textangle": 0, "hoverinfo": "text"}
    return bars | style | {"showlegend": False}, len(lane_ends)


def _unit(peak: int) -> tuple[int, str]:
    return (GiB, "GiB") if peak > 4 * GiB else (MiB, "MiB")


def _axes(rows: Sequence[tuple[str, str, int]]) -> dict[str, Any]:
    """Each row is an axis, its title and its height in pixels, from the top."""
    total = sum(height + _GAP for *_, height in rows) - _GAP
    axes: dict[str, Any] = {"height": total + 110}
    top = total
    for axis, title, height in rows:
        axes[axis] = {"domain": [(top - height) / total, top / total], "title": {"text": title, "font": {"size": 12}}}
        axes[axis] |= {"rangemode": "nonnegative" if axis in ("yaxis2", "yaxis3") else "tozero", "fixedrange": True}
        top -= height + _GAP
    return axes


def figure(
    recording: Recording, incidents: Sequence[Incident], accounts: Sequence[JobReport] = ()
) -> dict[str, Any] | None:
    """A Plotly figure."""
    points, limit = recording.timeline, recording.run.memory_limit
    if not points:
        return None
    is_local, has_limits = recording.run.address == LOCAL, any(point.full for point in points)
    peak, worker_peak = max(point.rss for point in points), max(point.worker_rss for point in points)
    (unit, unit_name), (worker_unit, worker_unit_name) = _unit(peak), _unit(worker_peak)
    times = [_utc(point.time) for point in points]

    def line(name: str, axis: str, values: list[float], form: str, shape: str = "linear") -> dict[str, Any]:
        style = {"mode": "lines", "line": {"color": "#333", "width": 1.2, "shape": shape}, "showlegend": False}
        style |= {} if axis == "y" else {"fill": "tozeroy", "fillcolor": "#ddd"}
        hover = f"{name}: {form}<extra></extra>"
        return {"name": name, "x": times, "y": values, "yaxis": axis, "hovertemplate": hover, **style}

    traces = [
        *_phase_traces(_with_standstills(points) if has_limits or worker_peak else points, unit),
        line("memory", "y", [round(p.rss / unit, 3) for p in points], f"%{{y:,.4~r}} {unit_name}, %{{text}}")
        | {"text": [escape(PART_WORDS.get(point.phase, point.phase)) for point in points]},
    ]
    rows = [("yaxis", f"{'process' if is_local else 'scheduler'}'s<br>memory, {unit_name}", _TALL)]
    if has_limits:
        traces += _worker_traces(recording, times)
        workers = "yaxis4", "workers' memory,<br>% of limit"
        if any(incident.kind in _ABOUT_THE_SCHEDULER for incident in incidents):
            rows.append((*workers, _LOW))
        else:
            rows = [(*workers, _TALL), (*rows[0][:2], _LOW)]
    elif worker_peak:
        held = [round(point.worker_rss / worker_unit, 2) for point in points]
        traces.append(line("workers' memory", "y4", held, f"%{{y:,.4~r}} {worker_unit_name}"))
        rows.append(("yaxis4", f"workers'<br>memory, {worker_unit_name}", _LOW))
    if has_limits or worker_peak:
        traces.append(line("threads in use", "y5", [round(p.busy * 100) for p in points], "%{y}%", "hv"))
        rows.append(("yaxis5", "threads<br>in use, %", 60))
    if not is_local:
        traces.append(line("tasks", "y2", [p.tasks for p in points], "%{y:,}", "hv"))
        traces.append(line("lag", "y3", [p.lag for p in points], "%{y} s"))
        rows += [("yaxis2", "tasks", 60), ("yaxis3", "scheduler<br>blocked, s", 60)]
    if shown := [account for account in accounts if account.job.started + account.job.duration >= points[0].time]:
        bars, lanes = _job_bars(shown)
        traces.append(bars)
        rows.insert(0, ("yaxis6", "jobs", 26 * lanes))
    if limit <= peak * _LIMIT_IN_VIEW:
        traces.append({"name": "limit", "x": [times[0], times[-1]], "y": [limit / unit] * 2, **_DASHED})
    badge = {"yref": "paper", "y": 1, "yanchor": "bottom", "showarrow": False, "bgcolor": "#333"}
    layout: dict[str, Any] = _axes(rows) | {
        "margin": {"l": 80, "r": 20, "t": 30, "b": 40},
        "hovermode": "closest" if shown else "x",
        "hoverdistance": 60,
        "legend": {"orientation": "h", "y": -0.08},
        "xaxis": {"type": "date", "anchor": rows[-1][0].replace("axis", ""), **_SPIKES},
        "annotations": [
            {"x": _utc(incident.started), "text": f" {number} ", "font": {"color": "#fff"}, **badge}
            for number, incident in enumerate(incidents, 1)
            if incident.started >= points[0].time - 1
        ],
    }
    if shown:
        layout["yaxis6"] |= {"showticklabels": False, "showgrid": False, "zeroline": False, "rangemode": "normal"}
    return {"data": traces, "layout": layout}
