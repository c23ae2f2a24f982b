"""A spike in the scheduler names the line that made the data so large, and not only the line that computed it."""

import inspect

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dask_vitals


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster(spike_threshold="48MiB", spawn_exporter="false").start(workers=1)


def broadcast_result():
    axis = da.ones(3500, chunks=1000)
    grid = axis[:, None] * axis[None, :]  # built
    return np.sqrt(grid + 1)


def joined_result():
    sales = dd.from_map(lambda _: pd.DataFrame({"store": np.arange(1200) % 5, "amount": 1.0}), range(4))
    priced = sales.merge(pd.DataFrame({"store": np.arange(3000) % 5, "rate": 2.0}), on="store")  # built
    return priced.assign(paid=priced.amount * priced.rate)


def loaded_array():
    field = da.from_array(np.random.default_rng(0).random((3500, 3500)), chunks=1000)  # built
    return (field + 1).sum()


def large_argument():
    total = dask.delayed(np.sum)(np.random.default_rng(0).random((3500, 3500)))  # built
    return dask.delayed(abs)(total)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (broadcast_result, "result_gather"),
        (joined_result, "result_gather"),
        (loaded_array, "graph_data"),
        (large_argument, "graph_data"),
    ],
)
def test_a_spike_names_the_line_that_built_its_cause(cluster, build, cause):
    dask_vitals.watch(client := cluster.client(build.__name__))
    build().compute(scheduler=client)
    spike, (source, first) = cluster.wait_for_spike_of(build.__name__), inspect.getsourcelines(build)
    line = next(number for number, text in enumerate(source, first) if text.endswith("# built\n"))
    assert (spike.cause, spike.built_at) == (cause, f"test_built_lines.py:{line}")
