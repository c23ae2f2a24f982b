from __future__ import annotations

from pathlib import Path

import click

from dask_vitals.cli.common import NO_RECORDINGS, load_settings, stop_on_signals


@click.command()
@click.argument("path", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print JSON; with --follow, one object a line.")
@click.option("--follow", is_flag=True, help="Keep watching, and print incidents as they happen.")
@click.option("--html", "page", type=click.Path(dir_okay=False, path_type=Path), help="Write a report to this file.")
def explain(path: Path | None, as_json: bool, follow: bool, page: Path | None) -> None:
    """Print the incidents in a recording, or in a folder of them [vitals.directory]."""
    from rich.console import Console

    from dask_vitals.observe.survey import Findings, survey
    from dask_vitals.report import data, terminal
    from dask_vitals.text import count, printable

    if follow and page:
        raise click.UsageError("--html writes one report and --follow never ends. Use one of them.")
    path = path or load_settings().directory
    console = Console(highlight=False, markup=False, emoji=False)
    if follow:
        from dask_vitals.report import live

        live.follow(path, console, as_json, stop_on_signals())
        return

    findings = survey(path, timeline=page is not None, jobs=page is not None) if path.exists() else Findings()
    for problem in findings.problems:
        click.echo(printable(problem, 1000), err=True)
    if as_json:
        click.echo(data.as_json(findings.incidents))
    if findings.problems and not findings.runs:
        raise SystemExit(1)
    if not findings.runs:
        message = NO_RECORDINGS.format(path)
        if page:
            raise click.ClickException(message)
        click.echo(message, err=as_json)
    elif page:
        from dask_vitals.report import html

        html.write(page, findings.runs)
        click.echo(f"Wrote {page}", err=as_json)
    elif not as_json:
        for incident in findings.incidents:
            console.print(terminal.render(incident))
        console.print(f"{count(len(findings.incidents), 'incident')} in {count(len(findings.runs), 'recording')}.")
