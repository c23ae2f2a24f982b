"""Follows results on their way through the scheduler, and works out who asked for them."""

from __future__ import annotations

from itertools import islice
from typing import Any

from dask_vitals.probe.hooks import Hook
from dask_vitals.probe.ledger import Ledger, Work, current_work
from dask_vitals.probe.sizes import serialized_bytes
from dask_vitals.probe.wire import LARGE_MESSAGE, Wire

_KEYS_TO_ASK = 16
_PLUMBING = ("finalize", "repartition", "concatenate", "to_string_dtype")


def _host(address: str) -> str:
    return address.rpartition(":")[0]


class Gathers:
    def __init__(self, scheduler: Any, ledger: Ledger, wire: Wire) -> None:
        self._scheduler = scheduler
        self._ledger = ledger
        self._wire = wire

    def install(self, hook: Hook) -> None:
        original = self._scheduler.handlers["gather"]
        entered, left = hook.safe(self._entered), self._left

        # Dask looks at the signature to decide whether to pass comm and serializers.
        async def gather(comm: Any, serializers: Any = None, **kwargs: Any) -> Any:
            work, reply = entered(comm, kwargs), None
            if serializers is not None:
                kwargs["serializers"] = serializers
            try:
                reply = await original(**kwargs)
                return reply
            finally:
                if work is not None:
                    try:
                        left(work, comm, reply)
                    except Exception as error:
                        hook.fail(error)

        if original != self._scheduler.gather and not hasattr(original, "__wrapped__"):
            raise TypeError("another extension has replaced the gather handler")
        hook.put(self._scheduler.handlers, "gather", gather)

    def _entered(self, comm: Any, message: dict[str, Any]) -> Work:
        tasks = self._scheduler.tasks
        wanted = [task for key in islice(message["keys"], _KEYS_TO_ASK) if (task := tasks.get(key))]
        client = self._asker(comm, wanted)
        work = self._ledger.begin("result_gather", "result_gather", client)
        if wanted:
            work.subject = _meaningful_prefix(wanted[0])
        work.tasks_running = not self._scheduler.is_idle
        current_work.set(work)
        return work

    def _asker(self, comm: Any, wanted: list[Any]) -> str | None:
        """A gather names no client. It is one that wants all the keys, and unknown if several do."""
        if not wanted:
            return None
        streams = self._scheduler.client_comms
        clients = wanted[0].who_wants or ()
        if len(clients) > 1:
            clients = clients.intersection(*(task.who_wants or () for task in wanted))  # type: ignore[union-attr]
        names: list[str] = [client.client_key for client in clients if client.client_key in streams]
        if len(names) > 1:
            peer = _host(comm.peer_address)
            names = [name for name in names if _host(getattr(streams[name].comm, "peer_address", "")) == peer]
        tap = self._wire.tap_of(comm)
        if tap is None:
            return names[0] if len(names) == 1 else None
        if len(names) == 1:
            tap.client = names[0]
        # A connection belongs to one client, so what it showed before still holds.
        return tap.client if tap.client in names else None

    def _left(self, work: Work, comm: Any, reply: Any) -> None:
        tap = self._wire.tap_of(comm)
        if tap is None and reply:
            results = reply.get("data", {})
            sample = [serialized_bytes(value) for value in islice(results.values(), 500)]
            work.nbytes = sum(sample) * len(results) // max(1, len(sample))
            if work.notable:
                self._ledger.mark(work)
        if tap is not None and work.nbytes >= LARGE_MESSAGE:
            self._wire.hold(tap, work)
        else:
            self._ledger.end(work)


def _meaningful_prefix(task: Any) -> str:
    """Look past the tasks that compute() adds to join the pieces."""
    name: str = task.prefix.name
    for _ in range(4):
        if not (name.startswith(_PLUMBING) and task.dependencies):
            break
        task = next(iter(task.dependencies))
        name = task.prefix.name
    return name
