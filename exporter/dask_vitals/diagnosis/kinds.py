"""Every kind of incident."""

from __future__ import annotations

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
