"""What noting each operation's line costs a client. It is the median of turns in one process."""

from __future__ import annotations

import gc
import random
import time
from collections.abc import Iterator
from statistics import median

import dask
import dask.array as da
import dask.dataframe as dd
import pandas as pd  # type: ignore[import-untyped]

from benchmarks.common import Row, against_bare
from dask_vitals.client.origins import ORIGINS


class _Reader:
    pass


def _delayed() -> object:
    call = dask.delayed(abs)
    return [call(number) for number in range(10_000)]


def _arrays() -> object:
    field = da.random.random((100, 100), chunks=10)
    for _ in range(30):
        field = field - field.mean(axis=0)
    return field


def _tables() -> object:
    table = dd.from_pandas(pd.DataFrame({"a": range(100), "b": random.random()}), npartitions=4)
    for number in range(6):
        table = table[table.a > number].assign(**{f"c{number}": lambda part: part.b * 2})
    return table.groupby("a").b.mean().optimize()


def run() -> Iterator[Row]:
    for name, build in (("10,000 delayed calls", _delayed), ("arrays", _arrays), ("a table", _tables)):
        times: dict[str, list[float]] = {"bare": [], "bare again": [], "watched": []}
        for turn in [turn for _ in range(11) for turn in random.sample(list(times), 3)]:
            reader = _Reader()
            if turn == "watched":
                ORIGINS.add_reader(reader)
            gc.collect()
            started = time.thread_time()
            build()
            times[turn].append((time.thread_time() - started) * 1000)
            ORIGINS.remove_reader(reader)
        yield against_bare(f"Building {name}", [median(own) for own in times.values()], "ms", "3%")
