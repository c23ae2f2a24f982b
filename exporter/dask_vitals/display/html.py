"""One page that needs no network, to attach to a bug report."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markupsafe import Markup
from plotly.offline import get_plotlyjs

from dask_vitals.display import templates
from dask_vitals.display.chart import figure
from dask_vitals.display.terminal import OUTCOMES
from dask_vitals.display.thinning import MOST_CHARTS, thinned
from dask_vitals.model import SEVERITY_RANKS, Incident, Job, JobReport, Kind, Recording, VitalsError
from dask_vitals.reader.diagnosis.jobs.history import accounts
from dask_vitals.reader.policy import Delivery

MOST_BYTES = 10**7
_MOST_INCIDENTS, _MOST_JOBS, _MOST_RUNS = 1000, 400, 2000
Runs = Sequence[tuple[Recording, Sequence[Incident]]]


@dataclass(frozen=True)
class Section:
    recording: Recording
    incidents: list[Incident]
    accounts: list[JobReport]
    figure: dict[str, Any] | None
    peak: int


def _gravity(incident: Incident) -> tuple[int, int, float]:
    return SEVERITY_RANKS[incident.severity], incident.peak_bytes or 0, incident.started


def _only_repeats_its_job(incident: Incident) -> bool:
    return incident.kind == Kind.JOB_FAILURE and incident.outcome == Delivery.COVERED


def _sections(runs: Runs, found: list[JobReport], share: float) -> list[Section]:
    """The gravest incidents, the jobs with findings and the longest, and charts for the runs that had the worst."""
    every = (incident for _, incidents in runs for incident in incidents)
    shown = set(map(id, heapq.nlargest(int(_MOST_INCIDENTS * share), every, key=_gravity)))
    jobs: defaultdict[str, list[JobReport]] = defaultdict(list)
    chosen = heapq.nlargest(
        int(_MOST_JOBS * share), found, key=lambda a: (bool(a.findings or a.reason), a.job.duration)
    )
    for account in sorted(chosen, key=lambda account: account.job.started):
        jobs[account.run].append(account)
    ranked = sorted(runs, key=lambda run: (max(map(_gravity, run[1]), default=()), run[0].run.started), reverse=True)
    sections = []
    for rank, (recording, incidents) in enumerate(ranked[: int(_MOST_RUNS * share)]):
        listed, own = [incident for incident in incidents if id(incident) in shown], jobs.pop(recording.run.id, [])
        chart = figure(thinned(recording, len(runs)), listed, own) if rank < MOST_CHARTS * min(1, 4 * share) else None
        sections.append(Section(recording, listed, own, chart, max((p.rss for p in recording.timeline), default=0)))
    return sorted(sections, key=lambda section: -section.recording.run.started)


def _render(runs: Runs, found: list[JobReport], share: float, shows_code: bool) -> bytes:
    sections = _sections(runs, found, share)
    left_out = {
        "run": len(runs) - len(sections),
        "incident": sum(len(incidents) for _, incidents in runs) - sum(len(s.incidents) for s in sections),
        "job": len(found) - sum(len(section.accounts) for section in sections),
        "chart": sum(bool(section.peak and not section.figure) for section in sections),
    }
    page = templates.render(
        "page.html",
        plotly=Markup(get_plotlyjs()),
        sections=sections,
        left_out=left_out,
        outcomes=OUTCOMES,
        shows_code=shows_code,
    )
    return page.encode(errors="replace")


def write(path: Path, runs: Runs, shows_code: bool = False, earlier: Sequence[Job] = ()) -> None:
    """The ``earlier`` jobs count only for the trends. A page is passed around, so it holds code only when asked."""
    runs = [(recording, [one for one in incidents if not _only_repeats_its_job(one)]) for recording, incidents in runs]
    every_job = [(recording.run.id, recording.run.cluster, job) for recording, _ in runs for job in recording.jobs]
    struck = (incident for _, incidents in runs for incident in incidents)
    found = [one for one in accounts([*(("", "", job) for job in earlier), *every_job], struck) if one.run]
    share = 1.0
    while len(page := _render(runs, found, share, shows_code)) > MOST_BYTES and share > 0.01:
        share /= 2
    try:
        path.write_bytes(page)
    except OSError as error:
        raise VitalsError(f"Cannot write {path}: {error.strerror}. Give --html a file in a writable folder.") from None
