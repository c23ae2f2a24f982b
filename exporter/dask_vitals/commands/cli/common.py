"""What the commands share: errors, settings and stopping."""

from __future__ import annotations

import io
import logging
import signal
import sys
import threading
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


def log_to_terminal() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.WARNING)
    logging.getLogger("dask_vitals").setLevel(logging.INFO)


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # Under nohup, SIGHUP is ignored on purpose.
        if hasattr(signal, name) and (name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN):
            # From a thread, since the main one may hold the event's lock when the signal lands.
            signal.signal(getattr(signal, name), lambda *_: threading.Thread(target=stop.set).start())
    return stop
