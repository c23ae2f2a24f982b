"""Sees large messages as they begin. Their memory arrives before any handler runs."""

from __future__ import annotations

import inspect
import sys
import weakref
from typing import Any

from tornado.iostream import IOStream

from dask_vitals.model import OFF_LOOP_STEPS, Source, Stage
from dask_vitals.model.costs import LARGE_MESSAGE
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.bus import Bus, ResultArriving
from dask_vitals.scheduler.core.ledger import NOTABLE_BYTES, Ledger, Work, current_work
from dask_vitals.scheduler.core.owners import only_client
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.taps.preview import HEAD_BYTES, Preview, preview

# op: (source, step)
ROUTES: dict[str, tuple[str, str]] = {
    "update-graph": (Source.GRAPH, Stage.RECEIVE),
    "scatter": (Source.SCATTER, Stage.SCATTER),
    "publish_put": (Source.PUBLISHED_DATA, ""),
    "queue_put": (Source.PUBLISHED_DATA, ""),
    "variable_set": (Source.PUBLISHED_DATA, ""),
    "register_scheduler_plugin": (Source.PLUGIN, ""),
    "register_worker_plugin": (Source.PLUGIN, ""),
    "register_nanny_plugin": (Source.PLUGIN, ""),
    "task-erred": (Source.TASK_ERRORS, ""),
}
_ONLY_FROM_CLIENTS = (Source.PLUGIN, Source.PUBLISHED_DATA)


class Tap:
    """Stands in for one stream's read methods. It refers to the stream weakly, to make no cycle."""

    def __init__(self, wire: Wire, comm: Any) -> None:
        self.wire = wire
        self.hook = wire.hook
        self.comm = weakref.ref(comm)
        self.stream: Any = weakref.ref(comm.stream)
        self.client: str | None = None
        self.work: Work | None = None
        self.received = 0  # Of the present message, including the read under way.
        self.expected = 0
        self.counted = 0
        self.head: Any = None  # The present message's first read, if that was small.
        self._allocates_early = wire.allocates_early
        self._read_bytes = type(comm.stream).read_bytes
        self._read_into = type(comm.stream).read_into

    def read_bytes(self, count: int, partial: bool = False) -> Any:
        """Dask waits for the next message, so the last one has been handled and answered."""
        self.head = None
        if self.expected or self.work is not None:
            self.expected = self.counted = 0
            if self.work is not None:
                current_work.set(None)
            with self.hook.guarded():
                self.wire.release(self)
        header = self._read_bytes(self.stream(), count, partial)
        if self._allocates_early:
            if header.done():
                self._on_header(header)
            else:
                header.add_done_callback(self._on_header)
        return header

    def _on_header(self, header: Any) -> None:
        with self.hook.guarded():
            if not header.cancelled() and header.exception() is None and self.hook.active:
                announced = int.from_bytes(header.result(), sys.byteorder)
                if announced >= NOTABLE_BYTES:
                    self.expected = announced
                    self.grew(preview(bytes(internals.read_buffer(self.stream())[:HEAD_BYTES])))

    def read_into(self, buffer: Any, partial: bool = False) -> Any:
        if self.head is None and len(buffer) < LARGE_MESSAGE:
            self.head = buffer  # Nearly every message is one small read. If more follow, this one gives their sum.
        elif refusal := self._measure(len(buffer)):
            raise MemoryError(refusal)
        return self._read_into(self.stream(), buffer, partial)

    def _measure(self, nbytes: int) -> str | None:
        head, self.head = self.head, b""
        if head is None or len(head):
            self.received = 0
        if self.hook.active:
            with self.hook.guarded():
                if head is None:
                    head = internals.read_buffer(self.stream())[:HEAD_BYTES]
                self.received += nbytes
                seen = preview(bytes(head))
                self.expected = max(self.expected, self.received, seen.nbytes)
                if self.expected >= LARGE_MESSAGE:
                    return self.grew(seen)
        return None

    def grew(self, seen: Preview) -> str | None:
        work = self.work or self.wire.open(self, seen)
        current_work.set(work)
        self.wire.add(work, self.expected - work.nbytes)
        return None


class ReplyTap(Tap):
    """On a connection to a worker, where a large message is part of someone's gather."""

    def grew(self, seen: Preview) -> str | None:
        work = current_work.get()
        if work is None or work.source != Source.RESULT_GATHER or work.ended is not None:
            return None
        work.identify()
        more, self.counted = self.expected - self.counted, self.expected
        refusal = self.wire.bus.refusal(ResultArriving(work, work.nbytes + more))
        if not refusal:
            self.wire.add(work, more)
        return refusal


class Wire(Signal):
    name, provides = "wire", "large messages before their handler runs"

    def __init__(self, scheduler: Any, ledger: Ledger, bus: Bus) -> None:
        super().__init__()
        self.allocates_early = False
        self.bus = bus
        self._scheduler = scheduler
        self._ledger = ledger
        self._taps: weakref.WeakKeyDictionary[Any, Tap] = weakref.WeakKeyDictionary()
        self._holding: dict[Work, Tap] = {}

    def install(self) -> None:
        scheduler, pool = self._scheduler, self._scheduler.rpc
        handle_comm, connect = getattr(scheduler, internals.HANDLE_COMM), getattr(pool, internals.POOL_CONNECT)
        tap = self.hook.always(self._tap)

        def _handle_comm(comm: Any, *args: Any, **kwargs: Any) -> Any:
            tap(comm, Tap)
            return handle_comm(comm, *args, **kwargs)

        async def _connect(*args: Any, **kwargs: Any) -> Any:
            comm = await connect(*args, **kwargs)
            tap(comm, ReplyTap)
            return comm

        # Without NumPy, Dask fills its buffer with zeros, and can be killed for that before it reads into it.
        self.allocates_early = isinstance(internals.host_array(1).obj, bytearray)
        for name in ("read_bytes", "read_into"):
            if list(inspect.signature(getattr(IOStream, name)).parameters)[2:] != ["partial"]:
                raise TypeError(f"Tornado's {name} has changed")
        self.hook.on_removal(self._untap)
        self.hook.set(scheduler, internals.HANDLE_COMM, _handle_comm)
        self.hook.set(pool, internals.POOL_CONNECT, _connect)
        for comm in internals.connections(scheduler):
            self._tap(comm, Tap)
        for comms in (*pool.available.values(), *pool.occupied.values()):
            for comm in comms:
                self._tap(comm, ReplyTap)

    def _tap(self, comm: Any, kind: type[Tap]) -> None:
        stream: Any = getattr(comm, "stream", None)
        if hasattr(stream, "read_into"):  # Not inproc:// or ws://.
            self._taps[comm] = tap = kind(self, comm)
            stream.read_bytes, stream.read_into = tap.read_bytes, tap.read_into

    def _untap(self) -> None:
        for tap in list(self._taps.values()):
            if (stream := tap.stream()) is not None:
                del stream.read_bytes, stream.read_into

    def progress_of(self, work: Work) -> object:
        """It changes while the bytes of a client's message, or of its reply, move."""
        stream = tap.stream() if (tap := self._holding.get(work)) else None
        return None if stream is None else (work.nbytes, internals.bytes_moved(stream))

    def tap_of(self, comm: Any) -> Tap | None:
        return self._taps.get(comm) if self.hook.active else None

    def open(self, tap: Tap, seen: Preview) -> Work:
        comm = tap.comm()
        from_client = internals.connections(self._scheduler).get(comm) == "register-client"
        if from_client and tap.client is None:
            streams = self._scheduler.client_comms.items()
            tap.client = next((client for client, batched in streams if batched.comm is comm), None)
        op = next((op for op in seen.ops if op in ROUTES), next(iter(seen.ops), None))
        if op is None and from_client:
            op = "update-graph"  # The only message in which a client's stream carries data.
        if seen.client in self._scheduler.client_comms:
            tap.client = seen.client
        work = self._ledger.begin(*ROUTES.get(op or "", (Source.OTHER, "")), client=tap.client)
        if work.client is None and work.source in _ONLY_FROM_CLIENTS:
            work.client = only_client(self._scheduler)  # A slow upload may be told before its handler runs.
        work.subject = op if work.source == Source.OTHER else None
        self.hold(tap, work)
        return work

    def add(self, work: Work, nbytes: int) -> None:
        before = work.nbytes
        work.nbytes += nbytes
        if work.nbytes // NOTABLE_BYTES > before // NOTABLE_BYTES:
            self._ledger.mark(work)

    def hold(self, tap: Tap, work: Work) -> None:
        """Keep work open until its connection has answered, since a reply holds memory until it is sent."""
        if tap.work is not None:
            self.release(tap)
        tap.work = work
        self._holding[work] = tap

    def release(self, tap: Tap) -> None:
        work, tap.work, stream = tap.work, None, tap.stream()
        if work is None:
            return
        if work.source == Source.RESULT_GATHER and stream is not None and not stream.closed() and stream.writing():
            if work.notable:
                self._ledger.mark(work)
            end = self.hook.always(self._end)
            stream.write(b"").add_done_callback(lambda _: end(work))
        else:
            self._end(work)

    def _end(self, work: Work) -> None:
        self._holding.pop(work, None)
        self._ledger.end(work)

    def on_beat(self, now: float) -> None:
        """End work whose connection has gone."""
        for work, tap in list(self._holding.items()):
            stream = tap.stream()
            if stream is None or stream.closed():
                tap.work = None
                # A graph that has arrived is built even if its client has gone.
                if work.step not in OFF_LOOP_STEPS:
                    self._end(work)
