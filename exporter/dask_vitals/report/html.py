"""One page that needs no network, to attach to a bug report."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from markupsafe import Markup
from plotly.offline import get_plotlyjs

from dask_vitals.diagnosis.history import accounts
from dask_vitals.model import Incident, Recording, VitalsError
from dask_vitals.report import templates
from dask_vitals.report.chart import figure


def write(path: Path, runs: Sequence[tuple[Recording, Sequence[Incident]]]) -> None:
    found = accounts((recording.run.id, recording.run.cluster, job) for recording, _ in runs for job in recording.jobs)
    sections = []
    for recording, incidents in sorted(runs, key=lambda run: -run[0].run.started):
        own = [account for account in found if account.run == recording.run.id]
        sections.append((recording, incidents, own, figure(recording, incidents, own)))
    page = templates.render("page.html", plotly=Markup(get_plotlyjs()), runs=sections)
    try:
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise VitalsError(f"Cannot write {path}: {error.strerror}. Give --html a file in a writable folder.") from None
