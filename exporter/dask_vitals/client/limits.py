"""Stops a graph that is too large for the scheduler, before a byte of it is sent."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from dask_vitals.client.calls import own_origin
from dask_vitals.common.text import size
from dask_vitals.model import Cause, Contents, MiB, Refusal
from dask_vitals.reader.diagnosis import fixes, objects
from dask_vitals.scheduler.core.graph_inspector import in_expression
from dask_vitals.scheduler.core.sizes import frame_bytes


def check(message: dict[str, Any], expression: Any, allowance: dict[str, Any]) -> Refusal | None:
    nbytes = frame_bytes(message["expr_ser"].frames if "expr_ser" in message else message["graph_frames"])
    if nbytes <= allowance["bytes"] and not (allowance["auto"] and nbytes > MiB):
        return None
    things = in_expression(expression)
    if allowance["auto"]:  # Python objects take many times their pickled size.
        nbytes = max(nbytes, sum(thing.bytes or 0 for thing in things))
    if nbytes <= allowance["bytes"]:
        return None
    origin = own_origin()
    contents = Contents(things, library=origin.library, collection=origin.collection)
    refusal = Refusal(0, 0.0, 0.0, False, Cause.GRAPH_DATA, nbytes, allowance["bytes"], allowance["refuse"])
    return replace(refusal, site=origin.site, contents=contents)


def submit_or_forget(method: Any, client: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Dask makes a graph's futures before it sends it. Left behind, they would make the same call wait for ever."""
    with getattr(client, "_refcount_lock", nullcontext()):
        known = len(client.futures)
        try:
            return method(client, *args, **kwargs)
        except MemoryError:
            while len(client.futures) > known:
                client.futures.popitem()
            raise


def explain(refusal: Refusal) -> str:
    what = objects.in_a_graph(refusal.contents)
    return (
        f"This graph holds {size(refusal.wanted)}, more than the {size(refusal.allowed)} allowed "
        f"(vitals.guard.max-graph-size).{what} {fixes.for_data(refusal.contents)}"
    )
