"""Attaching to a running scheduler, and detaching."""

from __future__ import annotations

import logging
from typing import Any

from distributed import Client

from dask_vitals.client import following, link, reporter
from dask_vitals.client.news import warn
from dask_vitals.common.text import code, printable
from dask_vitals.model import VitalsError
from dask_vitals.scheduler import remote


def checked(client: Any) -> Any:
    if not isinstance(client, Client):
        raise TypeError(f"Expected a distributed.Client, not {type(client).__name__}. Pass Client(cluster).")
    if client.status != "running":
        raise VitalsError(f"The client is {client.status}, not running. Connect it first.")
    return client


async def attach(scheduler: Any, cluster: str | None) -> dict[str, Any]:
    cluster = await link.install(scheduler) or cluster
    outcome: dict[str, Any] | str = await link.call(scheduler, remote.attach, cluster=cluster)
    if isinstance(outcome, str):
        raise VitalsError(f"On the scheduler: {outcome}")
    return outcome


def about_an_ignored_name(wanted: str | None, probe: dict[str, Any]) -> str | None:
    if not wanted or printable(str(wanted)) == probe["cluster"]:
        return None
    return (
        f"The name {code(str(wanted))} is not used, since this scheduler is already watched as "
        f"{code(probe['cluster'])}. Set vitals.cluster where it starts, or stop watching it first."
    )


async def watch(client: Any, cluster: str | None) -> str:
    try:
        probe = await attach(client.scheduler, cluster)
    except link.OtherVersion as error:  # An upgrade on one side must not stop the user's program.
        warn(f"This client is not watched. {error}")
        return cluster or ""
    reporter.install(client, probe["allowance"])
    await following.start(client, probe)
    if complaint := about_an_ignored_name(cluster, probe):
        logging.getLogger("distributed.vitals").warning("dask-vitals: %s", complaint)
    return str(probe["cluster"])


async def unwatch(client: Any) -> bool:
    reporter.remove(client)
    await following.stop(client)
    return bool(await link.call(client.scheduler, remote.detach))
