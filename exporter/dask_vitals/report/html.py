"""One page that needs no network, to attach to a bug report."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs

from dask_vitals import text
from dask_vitals.model import Incident, Recording, VitalsError
from dask_vitals.report.chart import figure


def _with_code(sentence: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))


def write(path: Path, runs: Sequence[tuple[Recording, Sequence[Incident]]]) -> None:
    environment = Environment(loader=PackageLoader("dask_vitals.report", "."), autoescape=True)
    environment.filters.update(with_code=_with_code, size=text.size, clock=text.clock, printable=text.printable)
    newest_first = sorted(runs, key=lambda run: -run[0].run.started)
    page = environment.get_template("page.html").render(
        plotly=Markup(get_plotlyjs()),
        runs=[(recording, incidents, figure(recording, incidents)) for recording, incidents in newest_first],
    )
    try:
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise VitalsError(f"Cannot write {path}: {error.strerror}. Give --html a file in a writable folder.") from None
