"""Every kind of incident."""

from __future__ import annotations

from dask_vitals.reader.diagnosis import (
    clients,
    deaths,
    failures,
    interruptions,
    job_failures,
    leaks,
    overloads,
    refusals,
    regressions,
    spikes,
    stalls,
    starvation,
    stuck,
    workers,
)

_ALL = (
    spikes.DIAGNOSER,
    leaks.DIAGNOSER,
    stalls.DIAGNOSER,
    overloads.DIAGNOSER,
    deaths.DIAGNOSER,
    deaths.OOM_DIAGNOSER,
    deaths.SILENCE_DIAGNOSER,
    interruptions.DIAGNOSER,
    stuck.DIAGNOSER,
    starvation.DIAGNOSER,
    workers.DIAGNOSER,
    failures.DIAGNOSER,
    job_failures.DIAGNOSER,
    regressions.DIAGNOSER,
    clients.DIAGNOSER,
    refusals.DIAGNOSER,
)
KINDS = {diagnoser.kind: diagnoser for diagnoser in _ALL}
