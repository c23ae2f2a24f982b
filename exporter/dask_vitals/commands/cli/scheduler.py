"""Commands that talk to a running scheduler."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import Any

import click


def tls_options(command: Callable[..., None]) -> Callable[..., None]:
    file = click.Path(exists=True, dir_okay=False)
    for flag, name, text in (
        ("--tls-key", "tls_client_key", "The client's private key."),
        ("--tls-cert", "tls_client_cert", "The client's certificate."),
        ("--tls-ca-file", "tls_ca_file", "The CA's certificate, for a tls:// scheduler."),
    ):
        command = click.option(flag, name, type=file, help=text)(command)
    return command


@click.command()
@click.argument("address")
@click.option("--cluster", help="A name for the scheduler [its own vitals.cluster].")
@tls_options
def attach(address: str, cluster: str | None, **tls: str | None) -> None:
    """Start watching a running scheduler, without a restart."""
    from dask_vitals.client import link, watching
    from dask_vitals.common.text import printable

    probe = link.with_scheduler(address, tls, lambda scheduler: watching.attach(scheduler, cluster))
    click.echo(printable(f"Watching cluster {probe['cluster']}. It records to {probe['recording']}.", 500))
    if complaint := watching.about_an_ignored_name(cluster, probe):
        click.echo(f"Warning: {complaint}", err=True)
    for name, provides in probe["hooks_off"].items():
        click.echo(printable(f"Warning: the {name} hook is off, so it does not report {provides}.", 500), err=True)


@click.command()
@click.argument("address")
@tls_options
def detach(address: str, **tls: str | None) -> None:
    """Stop watching a scheduler, and restore everything that was hooked."""
    from dask_vitals.client import link
    from dask_vitals.scheduler import remote

    watched = link.with_scheduler(address, tls, lambda scheduler: link.call(scheduler, remote.detach))
    click.echo("Detached." if watched else "That scheduler was not being watched.")


@click.command()
@click.argument("address")
@click.option("--top", type=click.IntRange(1), default=20, show_default=True, help="How many types to list.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@tls_options
def census(address: str, top: int, yes: bool, as_json: bool, **tls: str | None) -> None:
    """List the scheduler's objects by generation and type. This pauses the scheduler."""
    from dask_vitals.client import link
    from dask_vitals.common.text import printable, span
    from dask_vitals.scheduler import remote

    def ask(function: Callable[..., Any], **arguments: Any) -> Any:
        answer = link.with_scheduler(address, tls, lambda scheduler: link.call(scheduler, function, **arguments))
        if answer is None:
            raise click.ClickException("That scheduler is not watched. Run `dask-vitals attach` first.")
        return answer

    click.echo(f"Counting will pause the scheduler for up to about {span(ask(remote.census_pause))}.", err=True)
    if not yes and sys.stdin.isatty():
        click.confirm("Go on?", default=True, abort=True, err=True)
    found = ask(remote.take_census, top=top)
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    rows = {f"generation {number}": total for number, total in enumerate(found["generations"])}
    rows |= {"frozen, and not counted by type": found["frozen"], "tasks": found["tasks"]}
    for table in (rows, found["types"]):
        click.echo("".join(f"{total:>14,}  {printable(name, 100)}\n" for name, total in table.items()))
    click.echo(f"The pause was {span(found['pause_seconds'])}.")


@click.command()
@click.argument("address", required=False)
@tls_options
def doctor(address: str | None, **tls: str | None) -> None:
    """Check a set-up from the scheduler to Slack. Exits with 1 on a fault."""
    from dask_vitals.commands.doctor.checkup import checkup
    from dask_vitals.commands.doctor.findings import CheckResult
    from dask_vitals.common import settings
    from dask_vitals.common.text import printable

    loaded, problems = settings.load()
    findings = [CheckResult("fault", "A setting is wrong.", problem) for problem in problems]
    findings += checkup(address, tls, loaded)
    for finding in findings:
        level = click.style(
            f"{finding.level:<7}", fg={"ok": "green", "advice": "yellow", "fault": "red"}[finding.level]
        )
        click.echo(level + printable(finding.text, 500))
        if finding.fix:
            click.echo(f"       Fix: {printable(finding.fix, 500)}")
    if any(finding.level == "fault" for finding in findings):
        raise SystemExit(1)
