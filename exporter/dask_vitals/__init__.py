"""Monitoring for the Dask scheduler: ``dask scheduler --preload dask_vitals``.

Every ``dask`` command imports this module, so it imports the rest only when asked.
"""

from __future__ import annotations

import logging
from typing import Any

__all__ = ["dask_setup", "dask_teardown"]


def dask_setup(server: Any) -> None:
    """Dask's preload entry point. It never raises: monitoring must not stop a cluster."""
    try:
        from distributed import Scheduler

        if isinstance(server, Scheduler):
            from dask_vitals.probe import lifecycle

            lifecycle.start(server)
    except Exception as error:
        logging.getLogger("distributed.vitals").warning("dask-vitals is off, and Dask carries on. %s", error)


def dask_teardown(server: Any) -> None:
    from distributed import Scheduler

    if isinstance(server, Scheduler):
        from dask_vitals.probe import lifecycle

        lifecycle.stop(server)
