"""What Compose runs from our image: the exporter, the targets and the inbox, and Alertmanager's configuration."""

from __future__ import annotations

import logging
import threading
from contextlib import ExitStack, closing
from pathlib import Path

from dask_vitals.metrics.exporter import Exporter
from dask_vitals.observe.fleet import Fleet
from dask_vitals.settings import FOLDER_PREFIX, Settings
from dask_vitals.stack import alertmanager, pushes, schedulers, targets
from dask_vitals.stack.environment import DEFAULT_PORTS, Environment
from dask_vitals.stack.inbox import Inbox
from dask_vitals.stack.site import Site

logger = logging.getLogger(__name__)

_MOUNTS = (Path("/recordings/host"), Path("/recordings/demo"))
_COPIES = Path("/state/recordings")


def _folders() -> list[Path]:
    """Each mount, and every user's folder in it."""
    per_user = [path for mount in _MOUNTS for path in mount.glob(f"{FOLDER_PREFIX}*") if not path.is_symlink()]
    return [*_MOUNTS, *per_user, _COPIES]


def configure_alertmanager() -> None:
    folders = Path("/config/alerts"), Path("/config/routes"), Path("/settings")
    alertmanager.configure(Environment.load(), *folders, host_name="host.docker.internal")


def run(stop: threading.Event) -> None:
    environment = Environment.load()
    port = DEFAULT_PORTS["VITALS_DOCS_PORT"]
    remote, problems = targets.parse(environment.get("VITALS_TARGETS"), "VITALS_TARGETS")
    entries, skipped = schedulers.parse(environment.get("VITALS_SCHEDULERS"), "VITALS_SCHEDULERS")
    for problem in problems + skipped:
        logger.warning("%s", problem)
    own = targets.Target(f"exporter:{port}")
    relay = own if pushes.are_accepted(environment) else None
    # Where the mount is empty, as it can be on Docker Desktop, this is the only way to the host's schedulers.
    host = targets.Target(f"host.docker.internal:{environment.port('VITALS_HOST_PORT', Settings.port)}")
    site = Site(
        Path("/site"),
        "alertmanager:9093",
        environment.get("VITALS_TOKEN"),
        {own, *remote},
        Path("/targets"),
        host,
        relay,
    )
    fleet, tls = Fleet(_folders, state_folder=Path("/state")), schedulers.tls_from(environment)
    with (
        closing(Inbox("0.0.0.0", DEFAULT_PORTS["VITALS_INBOX_PORT"])),
        closing(Exporter(fleet, "0.0.0.0", port, Settings())) as exporter,
        closing(schedulers.Schedulers(entries, tls, _COPIES, _folders, "host.docker.internal")) as attached,
        ExitStack() as cleanup,
    ):
        if relay:
            pushes.accept(environment, exporter, "0.0.0.0", pushes.PORT, cleanup, "prometheus:9090")
        logger.info("Watching this host's schedulers, and %d remote exporters from VITALS_TARGETS.", len(remote))
        while not stop.wait(exporter.refresh()):
            site.refresh(attached.exporters())
