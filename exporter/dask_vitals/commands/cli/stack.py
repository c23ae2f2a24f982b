from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dask_vitals.commands.cli.common import load_settings
from dask_vitals.commands.cli.scheduler import tls_options
from dask_vitals.common.stopping import log_to_terminal, run_until, stop_on_signals

if TYPE_CHECKING:
    from dask_vitals.commands.stack.inbox import ReceivedMessage


def _default_data_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "dask-vitals")


def _show(message: ReceivedMessage) -> None:
    from dask_vitals.common.text import printable

    click.echo("\n".join(printable(line, 1000) for line in ["", *"\n".join(message.plain()).splitlines()]))


@click.command()
@click.option(
    "--scheduler",
    "addresses",
    multiple=True,
    metavar="ADDRESS",
    help="A scheduler's address or file, to watch with nothing installed there; repeat as needed.",
)
@tls_options
@click.option("--target", "listed", multiple=True, metavar="HOST:PORT", help="A remote exporter; repeat as needed.")
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=_default_data_folder,
    help="Where history, silences and logs are kept [~/.local/share/dask-vitals].",
)
def up(listed: tuple[str, ...], data_dir: Path, addresses: tuple[str, ...] = (), **tls: str | None) -> None:
    """Run the stack without Docker, from programs on PATH. Ctrl-C stops it."""
    from dask_vitals.commands.stack import schedulers, targets
    from dask_vitals.commands.stack.environment import Environment
    from dask_vitals.commands.stack.native import NativeStack
    from dask_vitals.commands.stack.processes import Interrupted

    environment, settings, stop = Environment.load(), load_settings(strict=True), stop_on_signals()
    given, wrong = targets.parse("\n".join(listed), "--target")
    wrong += (
        problem
        for address in addresses
        if not Path(address).exists()
        for problem in schedulers.parse(address, "--scheduler")[1]
    )
    if wrong:
        raise click.UsageError("\n".join(problem.replace("Skipping", "Cannot use", 1) for problem in wrong))
    configured, problems = targets.parse(environment.get("VITALS_TARGETS"), "VITALS_TARGETS")
    entries, skipped = schedulers.parse(environment.get("VITALS_SCHEDULERS"), "VITALS_SCHEDULERS")
    for address in addresses:  # A file's name may hold spaces.
        entries += [address] if address.endswith(".json") else schedulers.parse(address, "--scheduler")[0]
    for problem in problems + skipped:
        click.echo(problem, err=True)
    log_to_terminal()
    stack = NativeStack(environment, settings, data_dir, stop)
    with contextlib.closing(stack), contextlib.suppress(Interrupted):
        stack.start(given | configured, data_dir / "targets", _show)
        stack.make_findable()
        stack.services.watch(
            entries, schedulers.tls_from(environment) | {name: path for name, path in tls.items() if path}
        )
        for name, url in stack.links().items():
            click.echo(f"{name:<13}{url}")
        click.echo("\n".join(stack.services.access.greeting(stack.links().get("Messages"))))
        if not stack.has_grafana_program:
            click.echo("Grafana is not on PATH. For charts, run: dask-vitals explain --html report.html")
        if not stack.webhook_is_set:
            click.echo("SLACK_WEBHOOK_URL is not set, so messages appear here and on the Messages page.")
        click.echo(f"Watching {settings.directory}. Press Ctrl-C to stop.")
        run_until(stop, stack.tick)


@click.command(hidden=True)
@click.option("--alertmanager", is_flag=True, help="Write Alertmanager's configuration instead, and exit.")
def compose(alertmanager: bool = False) -> None:
    """The exporter service of docker-compose.yml."""
    from dask_vitals.commands.stack import compose

    log_to_terminal()
    if alertmanager:
        compose.configure_alertmanager()
    else:
        compose.run(stop_on_signals())


@click.command()
@click.option("--endless", is_flag=True, help="Keep provoking incidents, for a stack that is already running.")
def demo(endless: bool) -> None:
    """Start a small cluster, provoke three incidents and show the verdicts."""
    from rich.console import Console

    from dask_vitals.commands.demo import show
    from dask_vitals.commands.stack.processes import Interrupted

    console = Console(highlight=False, markup=False)
    with contextlib.suppress(Interrupted):
        if endless:
            show.endlessly(console, stop_on_signals(), load_settings().directory)
        else:
            show.once(console, stop_on_signals())


@click.command("test-alert")
def test_alert() -> None:
    """Send a test message through the running stack to Slack."""
    from dask_vitals.commands.stack import delivery
    from dask_vitals.commands.stack.environment import Environment
    from dask_vitals.commands.stack.running import RunningStack

    stack = RunningStack(Environment.load())
    delivery.send_test(stack, stack.environment.url("SLACK_WEBHOOK_URL"))
    if delivery.has_webhook(stack):
        click.echo("The webhook accepted the test message.")
    else:
        page = stack.url("VITALS_INBOX_PORT")
        click.echo(f"The test message is on the Messages page, {page}. SLACK_WEBHOOK_URL is not set, so not in Slack.")
