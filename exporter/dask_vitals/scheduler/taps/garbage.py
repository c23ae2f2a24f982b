"""Times garbage collections, and announces those that may be long before they begin."""

from __future__ import annotations

import gc
import time
from bisect import bisect_left
from functools import partial
from time import monotonic

from dask_vitals.common.recording import layout
from dask_vitals.model import GC_BUCKETS, Collection, Histogram, Status
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.core.writer_thread import WriterThread

_SLOW_SECONDS = 0.02


class Generation:
    def __init__(self, oldest: bool) -> None:
        self.counts = [0] * (len(GC_BUCKETS) + 1)
        self.seconds = 0.0
        self.oldest = oldest
        self.announce = oldest


class Garbage(Signal):
    """The callback runs on any thread, even inside that thread's locks, so it must take none."""

    name, provides = "gc", "garbage collections"

    def __init__(self, writer_thread: WriterThread) -> None:
        super().__init__()
        self._generations = [Generation(oldest=number == 2) for number in range(3)]
        self._publish = partial(writer_thread.write_now, layout.COLLECTION)
        self._started = 0.0
        self._stats_before = gc.get_stats()

    def install(self) -> None:
        callback = self._on_collection
        gc.callbacks.append(callback)
        self.hook.on_removal(lambda: gc.callbacks.remove(callback))

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        try:
            generation = self._generations[info["generation"]]
            if phase == "start":
                if generation.announce:
                    self._publish(Collection(time.time(), info["generation"], running=True))
                self._started = monotonic()
            elif self._started:
                pause, self._started = monotonic() - self._started, 0.0
                generation.seconds += pause
                generation.counts[bisect_left(GC_BUCKETS, pause)] += 1
                if generation.announce:
                    self._publish(Collection(time.time() - pause, info["generation"], running=False))
                # Python 3.14.0 calls every automatic collection generation 1, so go by duration too.
                generation.announce = generation.oldest or pause > _SLOW_SECONDS
        except Exception as error:
            self.hook.fail(error)

    def seconds(self) -> float:
        started = self._started
        young, middle, old = self._generations
        return young.seconds + middle.seconds + old.seconds + (monotonic() - started if started else 0.0)

    def report(self, status: Status) -> None:
        status.values["gc_seconds_total"] = self.seconds()
        status.histograms["gc_pause_seconds"] = {
            str(number): Histogram(tuple(generation.counts), generation.seconds)
            for number, generation in enumerate(self._generations)
        }
        stats = list(zip(self._stats_before, gc.get_stats(), strict=True))
        for name, key in (
            ("gc_collections_total", "collections"),
            ("gc_objects_collected_total", "collected"),
            ("gc_objects_uncollectable_total", "uncollectable"),
        ):
            status.tables[name] = {str(n): now[key] - before[key] for n, (before, now) in enumerate(stats)}
