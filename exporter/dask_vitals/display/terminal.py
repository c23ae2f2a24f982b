"""Incidents as text. Everything goes through ``Text``, so that no name is read as markup."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.console import Console, Group, RenderableType
from rich.text import Text

from dask_vitals.common.text import clock, count, printable
from dask_vitals.display import jobs
from dask_vitals.model import NO_CHANGE, Dismissal, Incident, JobReport, Kind
from dask_vitals.reader.policy import Delivery

MOST_LAID_OUT = 100  # Rich takes a millisecond for each, so those that scroll out of sight stay plain.
_MOST_JOBS = 5
COLOURS = {"info": "cyan", "warning": "yellow", "critical": "red"}
OUTCOMES: dict[str, str] = {
    Delivery.SENT: "Worth a message",  # A recording does not say whether a stack was there to send it.
    Delivery.WAITING: "Not sent yet",
    Delivery.MINOR: "Not sent",
    Delivery.COVERED: "Not sent on its own",
    Delivery.SUMMED_UP: "Not sent on its own",
}


def _lines(incident: Incident) -> list[tuple[str, str, str]]:
    """Each has a heading, a text and a style."""
    tags = [
        clock(incident.started, "%Y-%m-%d %H:%M:%S UTC"),
        incident.kind,
        incident.cause,
        incident.severity,
        *(f"{name.replace('_', ' ')} {printable(value, 80)}" for name, value in incident.labels.items()),
    ]
    if incident.ongoing:
        tags.append("ongoing")
    if incident.recovered:
        tags.append("moves again")
    return [
        ("", f"{printable(incident.cluster)}: {incident.headline}", f"bold {COLOURS[incident.severity]}"),
        ("", " · ".join(tags), "dim"),
        ("", incident.evidence, ""),
        ("Fix: ", incident.advice, ""),
        *([(f"{OUTCOMES[incident.outcome]}: ", incident.reason, "")] if incident.outcome else []),
        *(("", f"  {printable(line, 120)}", "dim") for line in incident.stack[-6:]),
    ]


def render(incident: Incident) -> RenderableType:
    return Group(
        *(Text.assemble((heading, "bold"), (text, style)) for heading, text, style in _lines(incident)), Text()
    )


def _print(incidents: Sequence[Incident], console: Console) -> None:
    for incident in incidents[:-MOST_LAID_OUT]:
        console.file.write("".join(f"{heading}{text}\n" for heading, text, _ in _lines(incident)) + "\n")
    for incident in incidents[-MOST_LAID_OUT:]:
        console.print(render(incident))


def show(incidents: Sequence[Incident], console: Console, accounts: Sequence[JobReport] = ()) -> None:
    """What is serious, then jobs that did not finish, then what is minor. What needs no change gets one line."""
    _print([incident for incident in incidents if incident.is_serious], console)
    told = {incident.job for incident in incidents if incident.kind == Kind.JOB_FAILURE}
    unfinished = [account for account in accounts if account.reason and account.id not in told]
    for account in unfinished[-_MOST_JOBS:]:
        console.print(Text(f"{printable(account.cluster)}: {jobs.title(account.job)}", style="bold yellow"))
        console.print(Text("\n".join(line.strip() for line in jobs.reason_lines(account)) + "\n"))
    if earlier := unfinished[:-_MOST_JOBS]:
        console.print(f"`dask-vitals jobs` lists {count(len(earlier), 'earlier job')} that did not finish.\n")
    minor = [incident for incident in incidents if not incident.is_serious]
    _print([incident for incident in minor if not incident.advice.startswith(NO_CHANGE)], console)
    harmless = Counter(incident.headline for incident in minor if incident.advice.startswith(NO_CHANGE))
    for headline, times in harmless.items():
        console.print(Text(f"Harmless, {count(times, 'time')}: {headline}.", style="dim"))


def show_dismissed(dismissed: Sequence[Dismissal], console: Console) -> None:
    by_reason: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for dismissal in dismissed:
        by_reason[dismissal.kind, dismissal.reason].append(dismissal.started)
    for (kind, reason), times in by_reason.items():
        when = f"{count(len(times), 'time')}, last at {clock(max(times), '%Y-%m-%d %H:%M:%S UTC')}"
        console.print(Text(f"Recorded, but no {kind} incident ({when}): {reason}", style="dim"))
