"""The ``dask-vitals`` command. Every ``dask`` command imports this, so commands import lazily."""

from __future__ import annotations

import click

from dask_vitals.commands.cli import explain, jobs, run, scheduler, serve, stack
from dask_vitals.commands.cli.common import Commands
from dask_vitals.version import __version__


@click.group(name="vitals", cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Say why Dask work was slow, failed or ran out of memory.

    Try it with: dask-vitals run script.py. Watch a cluster with: dask scheduler --preload dask_vitals
    """


for command in (serve.serve, explain.explain, jobs.jobs, stack.up, stack.compose, stack.demo, stack.test_alert):
    main.add_command(command)
for command in (run.run, run.compare, scheduler.attach, scheduler.detach, scheduler.census, scheduler.doctor):
    main.add_command(command)
