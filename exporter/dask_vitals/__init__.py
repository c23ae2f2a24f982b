"""Monitoring for the Dask scheduler: ``dask scheduler --preload dask_vitals``, or ``watch(client)``.

Every ``dask`` command imports this module, so it imports the rest only when asked.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from dask_vitals.version import __version__

__all__ = ["VitalsWarning", "__version__", "dask_setup", "dask_teardown", "job", "report", "unwatch", "watch"]


class VitalsWarning(UserWarning):
    """Tells a watched client of an incident that it caused."""


def dask_setup(server: Any) -> None:
    """Dask's preload entry point, for a scheduler or a client. It never raises."""
    from dask_vitals.model import VitalsError

    try:
        from distributed import Client, Scheduler

        if isinstance(server, Scheduler):
            from dask_vitals.scheduler import lifecycle

            lifecycle.start(server)
        elif isinstance(server, Client):
            from dask_vitals.client import reporter

            reporter.install(server)
    except Exception as error:
        log = logging.getLogger("distributed.vitals")
        log.warning("dask-vitals is off, and Dask carries on. %s", error, exc_info=not isinstance(error, VitalsError))


def dask_teardown(server: Any) -> None:
    from distributed import Scheduler

    if isinstance(server, Scheduler):
        from dask_vitals.scheduler import lifecycle

        lifecycle.stop(server)


def watch(client: Any = None, cluster: str | None = None) -> Any:
    """Start watching the client's scheduler, and this client's own graph building. Twice is harmless.

    Without a client, it watches the computations of this process that have no cluster.

    Returns the cluster's name; with an asynchronous client, await it. ``cluster`` sets that name, unless
    the scheduler is watched already. Raises ``dask_vitals.model.VitalsError`` if the probe cannot start.
    """
    from dask_vitals.client import watching

    if client is None:
        from dask_vitals.local import recorder

        return recorder.start(cluster).run.cluster
    return watching.checked(client).sync(watching.watch, client, cluster)


def unwatch(client: Any = None) -> Any:
    """Undo everything that ``watch`` or the preload hooked. Returns whether the scheduler was watched."""
    from dask_vitals.client import watching

    if client is None:
        from dask_vitals.local import recorder

        return recorder.stop()
    return watching.checked(client).sync(watching.unwatch, client)


def report(client: Any = None, last: int = 10) -> Any:
    """The ``last`` jobs on a watched cluster, or of this process: where their time went, and what to set.

    The result draws itself in a notebook, and prints as plain text. With an asynchronous client, await it.
    """
    from dask_vitals.display import notebook

    return notebook.ask(client, last)


@contextlib.contextmanager
def job(name: str) -> Iterator[None]:
    """Name the jobs that begin inside this block, so that they are compared with earlier ones of that name."""
    from dask_vitals.client import names

    token = names.given.set(str(name))
    try:
        yield
    finally:
        names.given.reset(token)
