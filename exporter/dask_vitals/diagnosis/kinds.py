"""Every kind of incident."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dask_vitals.diagnosis import (
    clients,
    deaths,
    failures,
    interruptions,
    leaks,
    overloads,
    refusals,
    spikes,
    stalls,
    starvation,
    stuck,
    workers,
)

KINDS = {
    diagnoser.kind: diagnoser
    for diagnoser in (
        spikes.DIAGNOSER,
        leaks.DIAGNOSER,
        stalls.DIAGNOSER,
        overloads.DIAGNOSER,
        deaths.OOM_DIAGNOSER,
        deaths.DIAGNOSER,
        deaths.SILENCE_DIAGNOSER,
        interruptions.DIAGNOSER,
        refusals.DIAGNOSER,
        stuck.DIAGNOSER,
        workers.DIAGNOSER,
        failures.DIAGNOSER,
        starvation.DIAGNOSER,
        clients.DIAGNOSER,
    )
}
ADVICE: dict[Any, Mapping[Any, str]] = {kind: diagnoser.advice for kind, diagnoser in KINDS.items()}
