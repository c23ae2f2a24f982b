from __future__ import annotations

from pathlib import Path

import click

from dask_vitals.cli.common import NO_RECORDINGS, load_settings

_MOST_IN_FULL = 5


@click.command()
@click.argument("path", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--full", is_flag=True, help="Print the breakdown of every job, and not only of those with findings.")
def jobs(path: Path | None, as_json: bool, full: bool) -> None:
    """List the jobs in a recording, or in a folder of them [vitals.directory]."""
    from rich.console import Console

    from dask_vitals.observe.survey import Findings, survey
    from dask_vitals.report import data
    from dask_vitals.report import jobs as words
    from dask_vitals.text import count, printable

    path = path or load_settings().directory
    findings = survey(path, jobs=True) if path.exists() else Findings()
    for problem in findings.problems:
        click.echo(printable(problem, 1000), err=True)
    accounts = findings.accounts
    if as_json:
        click.echo(data.jobs_as_json(accounts))
    if findings.problems and not findings.runs:
        raise SystemExit(1)
    if not findings.runs:
        click.echo(NO_RECORDINGS.format(path), err=as_json)
    elif not as_json:
        if accounts:
            console = Console(highlight=False, markup=False, emoji=False)
            console.width = console.width if console.is_terminal else 250
            console.print(words.table(accounts))
        flawed = [account for account in accounts if account.findings]
        for account in accounts if full else flawed[-_MOST_IN_FULL:] or accounts[-1:]:
            click.echo("\n" + "\n".join(words.lines(account)))
        recordings = count(len(findings.runs), "recording")
        click.echo(f"\n{count(len(accounts), 'job')} in {recordings}, {len(flawed):,} with findings.")
