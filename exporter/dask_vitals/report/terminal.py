"""Incidents as text. Everything goes through ``Text``, so that no name is read as markup."""

from __future__ import annotations

from rich.console import Group, RenderableType
from rich.text import Text

from dask_vitals.model import Incident
from dask_vitals.policy import Delivery
from dask_vitals.text import clock, printable

COLOURS = {"info": "cyan", "warning": "yellow", "critical": "red"}
OUTCOMES: dict[str, str] = {
    Delivery.SENT: "Sent",
    Delivery.WAITING: "Not sent yet",
    Delivery.MINOR: "Not sent",
    Delivery.COVERED: "Not sent on its own",
    Delivery.SUMMED_UP: "Not sent on its own",
}


def render(incident: Incident) -> RenderableType:
    title = Text(f"{printable(incident.cluster)}: {incident.headline}", style=f"bold {COLOURS[incident.severity]}")
    tags = [
        clock(incident.started, "%Y-%m-%d %H:%M:%S UTC"),
        incident.kind,
        incident.cause,
        incident.severity,
        *(f"{name.replace('_', ' ')} {printable(value, 80)}" for name, value in incident.labels.items()),
    ]
    body = [
        Text(" · ".join([*tags, *["ongoing"] * incident.ongoing, *["moves again"] * incident.recovered]), style="dim"),
        Text(incident.evidence),
        Text.assemble(("Fix: ", "bold"), incident.advice),
        *([Text.assemble((f"{OUTCOMES[incident.outcome]}: ", "bold"), incident.reason)] if incident.outcome else []),
        *(Text(f"  {printable(line, 120)}", style="dim") for line in incident.stack[-6:]),
    ]
    return Group(title, *body, Text())
