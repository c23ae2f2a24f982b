"""Attaching to a running scheduler, and detaching."""

from __future__ import annotations

from typing import Any

from distributed import Client

from dask_vitals.client import link, reporter
from dask_vitals.model import VitalsError
from dask_vitals.probe import remote


def checked(client: Any) -> Any:
    if not isinstance(client, Client):
        raise TypeError(f"Expected a distributed.Client, not {type(client).__name__}. Pass Client(cluster).")
    if client.status != "running":
        raise VitalsError(f"The client is {client.status}, not running. Connect it first.")
    return client


async def attach(scheduler: Any, cluster: str | None) -> dict[str, Any]:
    outcome: dict[str, Any] | str = await link.call(scheduler, remote.attach, cluster=cluster)
    if isinstance(outcome, str):
        raise VitalsError(f"On the scheduler: {outcome}")
    return outcome


async def watch(client: Any, cluster: str | None) -> str:
    probe = await attach(client.scheduler, cluster)
    reporter.install(client, probe.get("allowance"))
    return str(probe["cluster"])


async def unwatch(client: Any) -> bool:
    reporter.remove(client)
    return bool(await link.call(client.scheduler, remote.detach))
