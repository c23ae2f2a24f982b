"""What Compose runs from our image: the exporter, the targets and the inbox, and Alertmanager's configuration."""

from __future__ import annotations

import logging
import threading
from contextlib import closing
from pathlib import Path

from dask_vitals.commands.stack import alertmanager, schedulers, targets
from dask_vitals.commands.stack.environment import DEFAULT_PORTS, Environment
from dask_vitals.commands.stack.places import Places
from dask_vitals.commands.stack.services import Services
from dask_vitals.common.settings import FOLDER_PREFIX, Settings
from dask_vitals.common.stopping import run_until

logger = logging.getLogger(__name__)

_MOUNTS = (Path("/recordings/host"), Path("/recordings/demo"))
_STATE, _SITE = Path("/state"), Path("/site")
_COPIES = _STATE / "recordings"
_HOST = "host.docker.internal"


def _folders() -> list[Path]:
    """Each mount, and every user's folder in it."""
    per_user = [path for mount in _MOUNTS for path in mount.glob(f"{FOLDER_PREFIX}*") if not path.is_symlink()]
    return [*_MOUNTS, *per_user, _COPIES]


def configure_alertmanager() -> None:
    environment = Environment.load()
    environment.retention()  # Prometheus starts only after this has passed.
    folders = Path("/config/alerts"), Path("/config/routes"), Path("/settings"), _SITE
    alertmanager.configure(environment, *folders, host_name=_HOST)


def run(stop: threading.Event) -> None:
    given = Environment.load()
    # Inside the container every server has its usual port, and Docker decides who can reach that.
    environment = Environment({**given.values, "VITALS_BIND": "0.0.0.0", "VITALS_PUSH_BIND": "0.0.0.0"})
    remote, problems = targets.parse(environment.get("VITALS_TARGETS"), "VITALS_TARGETS")
    entries, skipped = schedulers.parse(environment.get("VITALS_SCHEDULERS"), "VITALS_SCHEDULERS")
    for problem in problems + skipped:
        logger.warning("%s", problem)
    servers = f"exporter:{DEFAULT_PORTS['VITALS_DOCS_PORT']}", "prometheus:9090", "alertmanager:9093"
    places = Places(_folders, _COPIES, _STATE, _SITE, Path("/targets"), *servers, own_host=_HOST)
    # Where the mount is empty, as it can be on Docker Desktop, this is another way to the host's schedulers.
    host = targets.Target(f"{_HOST}:{environment.port('VITALS_HOST_PORT', Settings.port)}")
    with closing(Services(environment, places, remote, [host], notes=_STATE)) as services:
        services.watch(entries, schedulers.tls_from(environment))
        logger.info("Watching this host's schedulers, and %d remote exporters from VITALS_TARGETS.", len(remote))
        for line in services.access.greeting(environment.url("VITALS_MESSAGES_URL")):
            logger.info("%s", line)
        run_until(stop, services.tick)
