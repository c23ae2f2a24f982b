"""A comparison of runs, as text, as Markdown and as JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import asdict

from dask_vitals.common.text import count, printable, size, span
from dask_vitals.reader.diagnosis.jobs.comparison import Comparison, JobChange

_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "seconds": ("Time", span),
    "task_seconds": ("In tasks", span),
    "tasks": ("Tasks", "{:,.0f}".format),
    "bytes_out": ("Produced", size),
    "peak_bytes": ("Largest task", size),
    "core_hours": ("Core-hours", "{:,.4f}".format),
}


def _rows(job: JobChange) -> list[list[str]]:
    cells = [say(job.now[n]) + (f" ({say(job.usual[n])})" if job.usual else "") for n, (_, say) in _COLUMNS.items()]
    rows = [[printable(job.site or job.name, 60) + ("" if job.usual else ", new"), *cells]]
    for line in job.lines:
        seconds, peak = (
            f"{span(line.seconds)} ({span(line.usual_seconds)})",
            f"{size(line.peak_bytes)} ({size(line.usual_peak_bytes)})",
        )
        rows.append([f"- {printable(line.site, 60)} {printable(line.function)}", "", seconds, "", "", peak, ""])
    return rows


def _table(found: Comparison) -> list[list[str]]:
    return [["Job", *(heading for heading, _ in _COLUMNS.values())], *(row for job in found.jobs for row in _rows(job))]


def _title(found: Comparison) -> str:
    if not found.earlier_runs:
        return f"{printable(found.script)} has no earlier run that finished."
    return f"{printable(found.script)}, with the median of {count(found.earlier_runs, 'earlier run')} in brackets."


def verdicts(found: Comparison) -> list[str]:
    changed = [
        f"{printable(name)} went from {printable(old)} to {printable(new)}."
        for name, (old, new) in found.packages.items()
    ]
    worse = [f"The job at {printable(job.site or job.name, 60)} got worse. {job.summary}" for job in found.regressions]
    if found.earlier_runs and not worse:
        return ["No job got worse.", *changed]
    return worse + changed


def as_text(found: Comparison) -> str:
    rows = _table(found)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    laid_out = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([_title(found), "", *laid_out, "", *verdicts(found)])


def as_markdown(found: Comparison) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\|*_<>\[\]#@!`])", r"\\\1", text)

    heading, *rows = (f"| {' | '.join(map(plain, row))} |" for row in _table(found))
    said = [plain(verdict.replace("`", "")) for verdict in verdicts(found)]
    return "\n".join([plain(_title(found)), "", heading, "|---" * (len(_COLUMNS) + 1) + "|", *rows, "", *said])


def as_json(found: Comparison) -> str:
    return json.dumps(asdict(found), indent=2)
