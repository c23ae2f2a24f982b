"""The signature picture: memory coloured by phase, above the task count and the event loop's lag."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from dask_vitals.model import PHASE_COLOURS, GiB, Incident, MiB, Pulse, Recording
from dask_vitals.text import clock

_LIMIT_IN_VIEW = 4  # A limit further above the peak than this would flatten the picture.


def _utc(time: float) -> str:
    """As text, since Plotly would show a number in the reader's time zone, unlike the incidents."""
    return clock(time, "%Y-%m-%d %H:%M:%S.%f")[:-4]


def _phase_traces(pulses: Sequence[Pulse], unit: int) -> list[dict[str, Any]]:
    """A pulse gives the highest memory since the one before, so each is drawn back to that one."""
    outlines: dict[str, list[tuple[float, float]]] = {}
    previous = pulses[0]
    for phase, stretch in groupby(pulses, key=lambda pulse: pulse.phase):
        points, first = outlines.setdefault(phase, []), next(stretch)
        # A quiet timeline has few pulses, and a phase begins only just before its first.
        start = max(previous.time, first.time - 0.15)
        share = (start - previous.time) / max(first.time - previous.time, 0.001)
        level = previous.rss + (first.rss - previous.rss) * share
        if earlier := outlines.get(previous.phase):
            earlier[-1:] = [(start, level), (start, 0)]
        points += [(start, 0), (start, level)]
        for previous in (first, *stretch):
            points.append((previous.time, previous.rss))
        points.append((previous.time, 0))
    return [
        {
            "name": phase,
            "x": [_utc(time) for time, _ in outlines[phase]],
            "y": [round(rss / unit, 3) for _, rss in outlines[phase]],
            "fill": "toself",
            "fillcolor": colour,
            "mode": "none",
            "hoverinfo": "skip",
        }
        for phase, colour in PHASE_COLOURS.items()
        if phase in outlines
    ]


def figure(recording: Recording, incidents: Sequence[Incident]) -> dict[str, Any] | None:
    """A Plotly figure. No name from a user goes into it, since Plotly reads its labels as HTML."""
    pulses, limit = recording.pulses, recording.run.memory_limit
    if not pulses:
        return None
    peak = max(pulse.rss for pulse in pulses)
    unit, unit_name = (GiB, "GiB") if peak > 4 * GiB else (MiB, "MiB")
    times = [_utc(pulse.time) for pulse in pulses]

    def line(name: str, axis: str, values: list[float], form: str, **more: Any) -> dict[str, Any]:
        style = {"mode": "lines", "line": {"color": "#333", "width": 1.2}, "showlegend": False}
        hover = f"{name}: {form}<extra></extra>"
        return {"name": name, "x": times, "y": values, "yaxis": axis, "hovertemplate": hover, **style, **more}

    phases = [pulse.phase if pulse.phase in PHASE_COLOURS else "" for pulse in pulses]
    traces = [
        *_phase_traces(pulses, unit),
        line(
            "memory", "y", [round(p.rss / unit, 3) for p in pulses], f"%{{y:,.4~r}} {unit_name}, %{{text}}", text=phases
        ),
        line("tasks", "y2", [p.tasks for p in pulses], "%{y:,}", fill="tozeroy", fillcolor="#ddd"),
        line("lag", "y3", [p.lag for p in pulses], "%{y} s", fill="tozeroy", fillcolor="#ddd"),
    ]
    traces[-2]["line"] = traces[-2]["line"] | {"shape": "hv"}
    if limit <= peak * _LIMIT_IN_VIEW:
        dashed = {"mode": "lines", "line": {"color": "#000", "dash": "dash"}, "hoverinfo": "skip"}
        traces.append({"name": "limit", "x": [times[0], times[-1]], "y": [limit / unit] * 2, **dashed})
    badge = {"yref": "paper", "y": 1, "yanchor": "bottom", "showarrow": False, "bgcolor": "#333"}
    layout = {
        "height": 560,
        "margin": {"l": 70, "r": 20, "t": 30, "b": 40},
        "hovermode": "x",
        "hoversubplots": "axis",
        "grid": {"rows": 3, "columns": 1},
        "legend": {"orientation": "h", "y": -0.1},
        "xaxis": {"type": "date", "anchor": "y3", "showspikes": True, "spikemode": "across", "spikethickness": 1},
        "yaxis": {
            "domain": [0.45, 1],
            "title": {"text": f"memory, {unit_name}"},
            "rangemode": "tozero",
            "fixedrange": True,
        },
        "yaxis2": {"domain": [0.2, 0.4], "title": {"text": "tasks"}, "rangemode": "nonnegative", "fixedrange": True},
        "yaxis3": {
            "domain": [0, 0.15],
            "title": {"text": "loop lag, s"},
            "rangemode": "nonnegative",
            "fixedrange": True,
        },
        "annotations": [
            {"x": _utc(incident.started), "text": f" {number} ", "font": {"color": "#fff"}, **badge}
            for number, incident in enumerate(incidents, 1)
            if incident.started >= pulses[0].time - 1
        ],
    }
    return {"data": traces, "layout": layout}
