"""Sizes for workloads that must take some CPU time, however fast the machine is."""

import time
from functools import cache

import dask.array as da
from dask.order import order


@cache
def _seconds_per_chunk():
    graph = dict(da.arange(2000, chunks=1).sum().dask)

    def once():
        started = time.thread_time()
        order(graph)
        return time.thread_time() - started

    return min(once() for _ in range(3)) / 2000


def chunks_for(seconds):
    """The chunks of a sum whose graph takes this long to order."""
    return round(seconds / _seconds_per_chunk())
