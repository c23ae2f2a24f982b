"""Every kind of incident."""

from __future__ import annotations

from dask_vitals.diagnosis import clients, deaths, failures, leaks, refusals, spikes, stalls, starvation, workers

KINDS = {
    diagnoser.kind: diagnoser
    for diagnoser in (
        spikes.DIAGNOSER,
        leaks.DIAGNOSER,
        stalls.DIAGNOSER,
        deaths.OOM_DIAGNOSER,
        deaths.DIAGNOSER,
        deaths.SILENCE_DIAGNOSER,
        refusals.DIAGNOSER,
        workers.DIAGNOSER,
        failures.DIAGNOSER,
        starvation.DIAGNOSER,
        clients.DIAGNOSER,
    )
}
