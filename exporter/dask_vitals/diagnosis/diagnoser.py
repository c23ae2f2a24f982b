"""What a diagnosis module declares about its kind. The rules and the tables in the docs are made from this."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from dask_vitals.model import Cause, Episode, Incident, Kind, Run

SETTLING_SECONDS = 4.0  # For the figures to settle.
SEARCHING_SECONDS = 10.0  # For a cause to emerge.


@dataclass(frozen=True)
class Alert:
    """It has a runbook of the same name."""

    name: str
    when: str
    dashboard: Literal["scheduler", "stalls", "workers"]
    causes: tuple[Cause, ...] = ()  # Without any, it takes those that the kind's other alerts leave.
    slow: bool = False  # Its dashboard link shows hours rather than minutes.


def usual_patience(incident: Incident) -> float:
    return SEARCHING_SECONDS if incident.cause == Cause.UNKNOWN else SETTLING_SECONDS


@dataclass(frozen=True)
class Diagnoser:
    kind: Kind
    advice: Mapping[Cause, str]  # Its keys are the kind's causes.
    alerts: tuple[Alert, ...]
    sent: str  # Which of its incidents reach Slack, for the manual.
    episodes: Mapping[type[Episode], Callable[[Run, Any], list[Incident]]]
    patience: Callable[[Incident], float] = usual_patience  # How long one that has not settled is held back.
