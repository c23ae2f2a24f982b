from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from dask_vitals.commands.cli import reading

_MOST_IN_FULL = 5


@click.command()
@reading.choice_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--full", is_flag=True, help="Print the breakdown of every job, and not only of those that failed or have findings."
)
def jobs(path: Path | str | None, as_json: bool, full: bool, **choice: Any) -> None:
    """List the jobs in a recording, a folder of them or an archive's URL [vitals.directory]."""
    from rich.console import Console

    from dask_vitals.common.text import count
    from dask_vitals.display import data
    from dask_vitals.display import jobs as words
    from dask_vitals.display.terminal import MOST_LAID_OUT

    findings, message = reading.read(path, **choice, jobs=True)
    accounts = findings.accounts
    if as_json:
        click.echo(data.jobs_as_json(accounts))
    if findings.problems and not findings.runs:
        raise SystemExit(1)
    if not findings.runs:
        click.echo(message, err=as_json)
    elif not as_json:
        if len(accounts) > MOST_LAID_OUT:
            click.echo(words.plain_table(accounts))
        elif accounts:
            console = Console(highlight=False, markup=False, emoji=False)
            console.width = console.width if console.is_terminal else 250
            console.print(words.table(accounts))
        flawed = [account for account in accounts if account.findings or account.reason]
        shown = accounts if full else flawed[-_MOST_IN_FULL:] or accounts[-1:]
        for account in shown:
            click.echo("\n" + "\n".join(words.lines(account)))
        recordings = count(len(findings.runs), "recording")
        click.echo(f"\n{count(len(accounts), 'job')} in {recordings}, {len(flawed):,} with a reason or findings.")
