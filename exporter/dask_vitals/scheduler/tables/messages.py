"""Estimates what Dask's log of the last messages to each worker keeps alive."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

from dask_vitals.scheduler.core.slicing import batches


class _Log:
    """A message's objects have no size to read, so this goes by the bytes that the stream sent."""

    def __init__(self, stream: Any) -> None:
        self._seen = stream.batch_count, stream.byte_count
        self._stretches: deque[tuple[int, int]] = deque()  # Batches, and their bytes.
        self._batches = self.nbytes = 0

    def update(self, stream: Any) -> None:
        batches, nbytes = stream.batch_count - self._seen[0], stream.byte_count - self._seen[1]
        self._seen, log = (stream.batch_count, stream.byte_count), stream.recent_message_log
        if not batches:
            return
        room = len(log) if log.maxlen is None else log.maxlen
        # Large messages are not kept, and their bytes cannot be told from the others'.
        kept = 0 if "large-message" in islice(reversed(log), batches) else nbytes * min(room, batches) // batches
        self._stretches.append((batches, kept))
        self._batches, self.nbytes = self._batches + batches, self.nbytes + kept
        while self._stretches and self._batches - self._stretches[0][0] >= room:
            batches, kept = self._stretches.popleft()
            self._batches, self.nbytes = self._batches - batches, self.nbytes - kept


class MessageLogs:
    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._logs: WeakKeyDictionary[Any, _Log] = WeakKeyDictionary()

    def weigh(self) -> Generator[None, None, int]:
        total = 0
        for streams in batches(list(self._scheduler.stream_comms.values()), 10):
            for stream in streams:
                log = self._logs.get(stream) or self._logs.setdefault(stream, _Log(stream))
                log.update(stream)
                total += log.nbytes
            yield
        return total
