"""How much of a pipeline's worker time is on the right line.

The same pipeline runs whole, and then with each step persisted, on one thread. A step's own time is its tasks' time
in that second run. The figure is what the two divisions have in common. xarray needs flox and zarr, and LSDB itself.
"""

from __future__ import annotations

import importlib.util
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd  # type: ignore[import-untyped]
from dask.callbacks import Callback
from distributed import futures_of, wait

import dask_vitals
from benchmarks.common import Row, cluster

Step = Callable[[Any], Any]


def _write_table(folder: Path) -> None:
    for part in range(12):
        random = np.random.default_rng(part)
        names = pd.Series(random.integers(0, 9000, 400_000)).map("sku-{}".format)
        columns = {"store": random.integers(0, 500, 400_000), "sku": names, "amount": random.random(400_000)}
        pd.DataFrame(columns).to_parquet(folder / f"{part}.parquet")


def _table(folder: Path, step: Step) -> Any:
    stores = pd.DataFrame({"store": range(500), "rate": np.linspace(1, 2, 500)})
    sales = step(dd.read_parquet(folder, columns=["store", "sku", "amount"]))
    coded = step(sales.assign(sku=sales.sku.str.replace("sku-", "").astype(int)))
    priced = step(coded.merge(stores, on="store"))
    paid = step(priced.assign(paid=np.exp(priced.amount * priced.rate)))
    single = step(paid.drop_duplicates(subset=["store", "sku", "amount"], split_out=4))
    ordered = step(single.sort_values("paid"))
    ranked = step(ordered.assign(running=ordered.paid.cumsum()))
    grouped = ranked.groupby(["store", "sku"])
    means = step(grouped.agg({"paid": "mean", "running": "max", "amount": "std", "rate": "sum"}))
    return step(means.sum())


def _write_cube(folder: Path) -> None:
    import xarray as xr

    cube = da.random.default_rng(0).random((730, 140, 280), chunks=(73, -1, -1))
    times = pd.date_range("2000", periods=730)
    xr.DataArray(cube, {"time": times}, ("time", "lat", "lon"), "heat").to_zarr(folder / "heat.zarr")


def _cube(folder: Path, step: Step) -> Any:
    import xarray as xr

    heat = step(xr.open_zarr(folder / "heat.zarr").heat)
    celsius = step(heat * 40 - 10)
    usual = step(celsius.groupby("time.month").mean())
    anomaly = step(celsius - usual.mean("month"))
    smooth = step(anomaly.rolling(time=5, center=True).mean())
    stress = step(np.exp(np.sin(smooth / 10)))
    hot = step(stress.where(stress > 1))
    yearly = step(hot.resample(time="YS").std())
    zonal = step(yearly.mean("lon"))
    return step(zonal.max())


def _write_catalogs(folder: Path) -> None:
    import lsdb  # type: ignore[import-not-found]

    for name, seed in (("stars", 0), ("sources", 1)):
        random, rows = np.random.default_rng(seed), 2_000_000
        columns = {"ra": random.uniform(0, 40, rows), "dec": random.uniform(0, 20, rows), "flux": random.random(rows)}
        lsdb.from_dataframe(pd.DataFrame(columns), catalog_name=name, partition_rows=300_000).write_catalog(
            folder / name
        )


def _catalog(folder: Path, step: Step) -> Any:
    import lsdb

    stars = step(lsdb.open_catalog(folder / "stars"))
    sources = step(lsdb.open_catalog(folder / "sources"))
    bright = step(stars.query("flux > 0.1"))
    steady = step(sources.query("flux < 0.9 and dec > 0.1"))
    matched = step(bright.crossmatch(steady, radius_arcsec=5, suffix_method="all_columns"))
    return step(matched.query("flux_sources > 0.5"))


PIPELINES = {
    "dask.dataframe": ((), _write_table, _table),
    "xarray": (("flox", "zarr"), _write_cube, _cube),
    "LSDB": (("lsdb",), _write_catalogs, _catalog),
}


def _worker_seconds(client: Any) -> float:
    return float(sum(account.job.busy_seconds for account in dask_vitals.report(client, last=100).accounts))


def _last_operations_seconds(catalog: Any) -> float:
    """A catalog cannot be persisted, so it is computed here, and only the tasks of its last step are timed."""
    marks: list[float] = []

    def mark(key: Any, *_: Any) -> None:
        if key[0] == catalog._operation.key_name:
            marks.append(time.perf_counter())

    with dask.config.set(scheduler="synchronous"), Callback(pretask=mark, posttask=mark):
        catalog.compute(progress_bar=False)
    return sum(marks[1::2]) - sum(marks[::2])


def _one_by_one(client: Any, pipeline: Callable[[Path, Step], Any], folder: Path) -> Counter[str]:
    found = Counter[str]()

    def step(lazy: Any) -> Any:
        if hasattr(lazy, "persist"):
            before = _worker_seconds(client)
            wait(futures_of(lazy := lazy.persist()))
            seconds = _worker_seconds(client) - before
        else:
            seconds = _last_operations_seconds(lazy)
        found[f"lines.py:{sys._getframe(1).f_lineno}"] = seconds  # type: ignore[assignment]
        return lazy

    pipeline(folder, step)
    return found


def _whole(client: Any, pipeline: Callable[[Path, Step], Any], folder: Path) -> tuple[Counter[str], float]:
    known = {account.id for account in dask_vitals.report(client, last=100).accounts}
    pipeline(folder, lambda lazy: lazy).compute()
    jobs = [account.job for account in dask_vitals.report(client, last=100).accounts if account.id not in known]
    found = Counter[str]()
    for line in (line for job in jobs for line in job.lines):
        found[line.site] += line.seconds
    return found, sum(job.busy_seconds for job in jobs)


def run() -> Iterator[Row]:
    for name, (packages, write, pipeline) in PIPELINES.items():
        if not all(map(importlib.util.find_spec, packages)):
            yield Row(f"Time on the right line: {name}", f"not measured: install {' and '.join(packages)}")
            continue
        with tempfile.TemporaryDirectory() as scratch, cluster(spawn_exporter="false") as made:
            write(folder := Path(scratch))
            client = made.start(1, worker_options=("--memory-limit", "0")).client(set_as_default=True)
            dask_vitals.watch(client)
            _whole(client, pipeline, folder)  # The worker imports what it needs.
            (ours, total), right = _whole(client, pipeline, folder), _one_by_one(client, pipeline, folder)
        shared = sum(min(ours[site] / total, seconds / right.total()) for site, seconds in right.items())
        yield Row(f"Time on the right line: {name}", f"{shared:.0%} of {total:.1f} s", target="90%")
