from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from dask_vitals.commands.cli import reading
from dask_vitals.commands.cli.common import code_option, load_settings
from dask_vitals.common.stopping import stop_on_signals


@click.command()
@reading.choice_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON; with --follow, one object a line.")
@click.option("--follow", is_flag=True, help="Keep watching, and print incidents as they happen.")
@click.option(
    "--html",
    "page",
    type=click.Path(dir_okay=False, path_type=Path),
    is_flag=False,
    flag_value="dask-vitals-report.html",
    help="Write a report to this file [dask-vitals-report.html].",
)
@code_option
def explain(
    path: Path | str | None, as_json: bool, follow: bool, page: Path | None, shows_code: bool, **choice: Any
) -> None:
    """Print the incidents in a recording, a folder of them or an archive's URL [vitals.directory]."""
    from rich.console import Console

    from dask_vitals.common.text import count
    from dask_vitals.display import data, terminal, thinning

    if page and page.suffix == ".vitals":
        raise click.UsageError("--html would overwrite that recording. Put the recording before --html.")
    if follow and page:
        raise click.UsageError("--html writes one report and --follow never ends. Use one of them.")
    if follow and (isinstance(path, str) or any(choice.values())):
        raise click.UsageError("--follow watches a whole folder. Leave out the URL, --cluster, --since and --until.")
    console = Console(highlight=False, markup=False, emoji=False)
    if follow:
        from dask_vitals.display import live

        live.follow(Path(path or load_settings().directory), console, as_json, stop_on_signals())
        return

    wanted: dict[str, Any] = {"timeline": True, "reduce": thinning.thinned} if page else {}
    findings, message = reading.read(path, **choice, **wanted, jobs=True)
    if as_json:
        click.echo(data.as_json(findings.incidents, findings.dismissed))
    if findings.problems and not findings.runs:
        raise SystemExit(1)
    if not findings.runs:
        if page:
            raise click.ClickException(message)
        click.echo(message, err=as_json)
    elif page:
        from dask_vitals.display import html

        html.write(page, findings.runs, shows_code)
        click.echo(f"Wrote {page}", err=as_json)
    elif not as_json:
        terminal.show(findings.incidents, console, findings.accounts)
        terminal.show_dismissed(findings.dismissed, console)
        console.print(f"{count(len(findings.incidents), 'incident')} in {count(len(findings.runs), 'recording')}.")
