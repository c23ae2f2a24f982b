from __future__ import annotations

from pathlib import Path

import click

from dask_vitals.commands.cli.common import load_settings
from dask_vitals.common.stopping import log_to_terminal, stop_on_signals


@click.command()
@click.option("--directory", type=click.Path(path_type=Path), help="Folder of recordings [vitals.directory].")
@click.option("--host", help="Address to listen on [vitals.host, or 127.0.0.1].")
@click.option("--port", type=click.IntRange(1, 65535), help="Port to listen on [vitals.port, or 9786].")
def serve(directory: Path | None, host: str | None, port: int | None) -> None:
    """Serve /metrics for the schedulers that record to a folder."""
    from dataclasses import replace

    from dask_vitals.exporter import service

    settings = load_settings(strict=True)
    settings = replace(
        settings,
        directory=directory.expanduser().absolute() if directory else settings.directory,
        host=host or settings.host,
        port=port or settings.port,
    )
    log_to_terminal()
    service.serve(settings, stop_on_signals())
