"""Follows results on their way through the scheduler, and works out who asked for them."""

from __future__ import annotations

import inspect
from functools import partial
from itertools import islice
from typing import Any

from dask_vitals.common.text import type_name
from dask_vitals.model import Contents, ObjectSummary, Phase, Source, Stage
from dask_vitals.model.costs import LARGE_MESSAGE
from dask_vitals.scheduler.core.built import BuiltLines, last_step_of
from dask_vitals.scheduler.core.bus import Bus, DownloadFailed, DownloadStarted, ResultRequested
from dask_vitals.scheduler.core.ledger import Ledger, Work, brief, current_work
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.core.sizes import serialized_bytes
from dask_vitals.scheduler.taps.wire import Wire

_KEYS_TO_ASK = 16
_GATHER = Source.RESULT_GATHER, Stage.RESULT_GATHER, Phase.RESULT_GATHER
_PLUMBING = ("finalize", "repartition", "concatenate", "to_string_dtype")


def _host(address: str) -> str:
    return address.rpartition(":")[0]


class Gathers(Signal):
    name, provides = "gather", "result downloads"

    def __init__(self, scheduler: Any, ledger: Ledger, wire: Wire, lines: BuiltLines, bus: Bus) -> None:
        super().__init__()
        self._scheduler, self._ledger, self._wire, self._bus = scheduler, ledger, wire, bus
        self._lines = lines

    def install(self) -> None:
        hook, original = self.hook, self._scheduler.handlers["gather"]
        entered, left = hook.safe(self._entered), hook.always(self._left)

        # Dask looks at the signature to decide whether to pass comm and serializers.
        async def gather(comm: Any, serializers: Any = None, **kwargs: Any) -> Any:
            work, reply = entered(comm, kwargs), None
            if serializers is not None:
                kwargs["serializers"] = serializers
            try:
                if not (work and work.refusal):
                    reply = await original(**kwargs)
                if work and work.refusal:
                    reply = None  # The log keeps the traceback, and with it this frame.
                    raise MemoryError(work.refusal)
                return reply
            finally:
                if work is not None:
                    left(work, comm, reply)
                    current_work.set(None)  # Or a task that Dask starts on this connection would keep it for an hour.

        parameters = inspect.signature(original).parameters
        if "comm" in parameters or not {"keys", "serializers"} <= parameters.keys():
            raise TypeError(f"the gather handler takes {', '.join(parameters)}")
        hook.put(self._scheduler.handlers, "gather", gather)

    def _entered(self, comm: Any, message: dict[str, Any]) -> Work:
        identifier = partial(self._identify, comm, message["keys"])
        work = self._ledger.begin_light(*_GATHER)
        work.identifier = identifier
        current_work.set(work)
        self._bus.emit(DownloadStarted(next(iter(message["keys"]), None), work, len(message["keys"])))
        if ResultRequested in self._bus.listeners:
            self._bus.refusal(ResultRequested(work, message["keys"]))
        return work

    def _identify(self, comm: Any, keys: Any, work: Work) -> None:
        tasks = self._scheduler.tasks
        wanted = [task for key in islice(keys, _KEYS_TO_ASK) if (task := tasks.get(key))]
        if wanted:
            work.client, work.subject = self._asker(comm, wanted), _meaningful(wanted[0]).prefix.name
            largest = max(wanted, key=lambda task: task.nbytes)
            kind, maker = type_name(largest.type) if largest.type else None, _meaningful(largest)
            nbytes = sum(task.nbytes for task in wanted) * len(keys) // len(wanted)
            made = self._lines.size_of(work.client, last_step_of(maker.run_spec), nbytes)
            work.contents = Contents((ObjectSummary(kind, len(keys), task=brief(maker.prefix.name, 60)),), made=made)

    def _asker(self, comm: Any, wanted: list[Any]) -> str | None:
        """A gather names no client. It is one that wants all the keys, and unknown if several do."""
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
        if type(reply) is dict and "keys" in reply:
            for key in islice(reply["keys"], _KEYS_TO_ASK):
                self._bus.emit(DownloadFailed(key))
        tap = self._wire.tap_of(comm)
        if tap is not None and reply and work.identifier:
            # The wire would have identified it, had it been large.
            if results := reply.get("data"):
                work.small_bytes = serialized_bytes(next(iter(results.values()))) * len(results)
            self._ledger.end_light(work)
            return
        if tap is not None and work.nbytes >= LARGE_MESSAGE and not work.refusal:
            self._wire.hold(tap, work)
            return
        try:
            if tap is None and reply:
                self._measure(work, reply.get("data", {}))
            elif reply and (results := reply.get("data")):
                work.small_bytes = serialized_bytes(next(iter(results.values()))) * len(results)
        finally:
            self._ledger.end(work)

    def _measure(self, work: Work, results: dict[Any, Any]) -> None:
        sample = [serialized_bytes(value) for value in islice(results.values(), 500)]
        work.nbytes = sum(sample) * len(results) // max(1, len(sample))
        if work.nbytes >= LARGE_MESSAGE:
            work.identify()
        if work.notable:
            self._ledger.mark(work)


def _meaningful(task: Any) -> Any:
    """Look past the tasks that compute() adds to join the pieces."""
    for _ in range(4):
        if not (task.prefix.name.startswith(_PLUMBING) and task.dependencies):
            break
        task = next(iter(task.dependencies))
    return task
