"""What the commands that read recordings share: where to look, what to pick, and showing progress."""

from __future__ import annotations

import gc
import math
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dask_vitals.commands.cli.common import NO_RECORDINGS, load_settings

if TYPE_CHECKING:
    from dask_vitals.reader.observe.survey import SurveyResult

_QUIET_SECONDS = 1.0


class _Place(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from dask_vitals.common.recording.archive import is_url

        return value if is_url(str(value)) else super().convert(value, param, ctx)


def _time(typed: str) -> float:
    from dask_vitals.common.units import parse_time

    text = typed.strip().removesuffix("UTC").removesuffix("Z").removesuffix("ago").strip()
    try:
        if text[:1].isdigit() and text[-1].isalpha():
            return time.time() - parse_time(text, 0, math.inf)
        when = datetime.fromisoformat(text)
    except ValueError:
        fix = "Write an age such as 2h or 3d, or a time in UTC such as 2026-05-01 or '2026-05-01 14:30'."
        raise click.BadParameter(fix) from None
    return when.replace(tzinfo=when.tzinfo or timezone.utc).timestamp()


def choice_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--until", type=_time, metavar="TIME", help="Only what began before then."),
        click.option(
            "--since", type=_time, metavar="TIME", help="Only from then on: an age such as 2h, or a UTC time."
        ),
        click.option("--cluster", "clusters", multiple=True, help="Only this cluster; * matches anything. May repeat."),
        click.argument("path", required=False, type=_Place(exists=True, path_type=Path)),
    ):
        command = option(command)
    return command


def _with_progress(files: Sequence[Any]) -> Iterator[Any]:
    """Only work that takes a while shows it, on standard error."""
    from rich.console import Console
    from rich.progress import track

    deadline, done = time.monotonic() + _QUIET_SECONDS, 0
    while done < len(files) and time.monotonic() < deadline:
        yield files[done]
        done += 1
    if (console := Console(stderr=True)).is_terminal:
        yield from track(files[done:], "Reading recordings", console=console, transient=True)
        return
    if done < len(files):
        click.echo(f"Reading {len(files):,} recordings. --cluster and --since pick fewer.", err=True)
    yield from files[done:]


def read(
    path: Path | str | None, clusters: tuple[str, ...], since: float | None, until: float | None, **wanted: Any
) -> tuple[SurveyResult, str]:
    """The findings, whose problems have been printed, and what to say if they hold no run."""
    from dask_vitals.common.masking import without_login
    from dask_vitals.common.text import count, printable
    from dask_vitals.reader.observe.survey import Choice, SurveyResult, survey

    choice = Choice(clusters, -math.inf if since is None else since, math.inf if until is None else until)
    if choice.since > choice.until:
        raise click.UsageError("--since is later than --until. Swap them.")
    path = path or load_settings().directory
    missing = isinstance(path, Path) and not path.exists()
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)  # It makes millions of objects, and no cycles.
    try:
        findings = SurveyResult() if missing else survey(path, choice=choice, progress=_with_progress, **wanted)
    finally:
        gc.set_threshold(*thresholds)
    for problem in findings.problems:
        click.echo(printable(problem, 1000), err=True)
    place = path if isinstance(path, Path) else without_login(path)
    if findings.passed_over:
        return findings, f"None of the {count(findings.passed_over, 'recording')} in {place} has that cluster and time."
    return findings, NO_RECORDINGS.format(place)
