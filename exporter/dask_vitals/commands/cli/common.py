"""What the commands share: errors, settings and stopping."""

from __future__ import annotations

import io
import sys
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from dask_vitals.common.settings import Settings

NO_RECORDINGS = "No recordings in {}. Start one with: dask scheduler --preload dask_vitals"


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        from dask_vitals.model import VitalsError

        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # Batch jobs often have an ASCII locale.
        try:
            return super().invoke(ctx)
        except VitalsError as error:
            raise click.ClickException(str(error)) from None


def load_settings(strict: bool = False) -> Settings:
    """Wrong settings are reported. They stop the command only if it is ``strict``."""
    from dask_vitals.common import settings

    loaded, problems = settings.load()
    if problems and strict:
        raise click.ClickException("\n".join(problems))
    for problem in problems:
        click.echo(f"Warning: {problem}", err=True)
    return loaded


code_option = click.option(
    "--code", "shows_code", is_flag=True, help="With --html, put the code of your costliest lines into the page."
)
