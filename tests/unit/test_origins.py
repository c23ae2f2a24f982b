"""Each task is known by the line that built it, and noting that changes nothing."""

import gc
import random
import sys
import weakref

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask._task_spec import convert_legacy_graph
from dask.utils import key_split

from dask_vitals.client.origins import ORIGINS
from dask_vitals.model import Built
from dask_vitals.scheduler.core.built import BuiltLines, steps_of


class Reader:
    def lines(self):
        (lines := BuiltLines()).add("client", ORIGINS.take(self))
        return lines


@pytest.fixture
def reader():
    ORIGINS.add_reader(made := Reader())
    yield made
    ORIGINS.remove_reader(made)


def here(lines_later=0):
    return f"test_origins.py:{sys._getframe(1).f_lineno + lines_later}"


def computed(collection):
    """The result, and the graph as a scheduler gets it."""
    graphs = []
    result = collection.compute(scheduler=lambda graph, keys, **_: graphs.append(graph) or dask.get(graph, keys))
    return result, convert_legacy_graph(graphs[0].__dask_graph__())


def built_by_step(reader, collection):
    steps = {step for task in computed(collection)[1].values() for step in steps_of(task)}
    lines = reader.lines()
    return {(key_split(step), lines.of("client", step)) for step in steps}


def table(part):
    return pd.DataFrame({"store": np.arange(50) % 7, "amount": np.arange(50.0) + part, "other": 1})


def test_a_tables_steps_keep_their_lines_through_the_optimiser(reader):
    sales, start = dd.from_map(table, range(4)), here()
    other, options = dd.from_map(table, range(3)), {"shuffle_method": "tasks", "broadcast": False}
    joined, merge = sales.merge(other, on="store", **options), here()
    large, keep = joined[joined.amount_x > joined.amount_y], here()
    mean, average = large.groupby("store").amount_y.mean(), here()
    found = built_by_step(reader, mean)

    def sites(word):
        return {built and built.site for step, built in found if word in step}

    assert sites("merge") == sites("shuffle") - {average} == {merge}
    assert sites("gt") == {keep} and average in sites("mean") | sites("chunk") and start in sites("table")


def test_the_steps_of_a_fused_array_task_have_their_own_lines(reader):
    field = da.ones((8, 8), chunks=4)
    waves, sine = np.sin(field), here()
    total, add = waves.sum(), here()
    found = built_by_step(reader, total)
    assert {("sin", Built(sine, "ufunc")), ("sum-aggregate", Built(add, "sum"))} <= found


def test_the_line_that_cut_the_chunks_is_carried_along(reader):
    tiny, cut = da.ones((40, 40), chunks=40).rechunk(2), here()
    assert reader.lines().cut_of("client", "") is None
    spread = (tiny - 1).std(axis=0)
    assert reader.lines().cut_of("client", spread.name) == Built(cut, "rechunk")


def test_an_array_that_is_read_from_a_store_has_its_line(reader):
    class Store:
        shape, dtype, ndim = (8,), np.dtype(float), 1
        __getitem__ = staticmethod(np.ones(8).__getitem__)

    field, opened = da.from_array(Store(), chunks=2), here()
    total, lines = (field + 1).sum(), reader.lines()
    assert lines.of("client", field.name) == lines.cut_of("client", total.name) == Built(opened, "from_array")


@pytest.mark.parametrize(("chunks", "reads"), [((10, 40), 1), ((20, 40), 1), ((15, 40), 1), ((-1, 5), 8), ((5, 10), 8)])
def test_it_is_known_how_often_each_stored_chunk_is_read(reader, chunks, reads):
    class Store:
        shape, dtype, ndim, chunks = (60, 40), np.dtype(float), 2, (10, 40)
        __getitem__ = staticmethod(np.ones(shape).__getitem__)

    field = da.from_array(Store(), chunks=chunks)
    assert reader.lines().of("client", field.name).reads == reads


def test_a_csv_file_is_cut_by_read_csv_and_never_by_persist(reader, tmp_path):
    table(0).to_csv(tmp_path / "sales.csv")
    sales, opened = dd.read_csv(tmp_path / "sales.csv", blocksize=200), here()
    read, kept, lines = sales.amount, sales.persist().amount, reader.lines()
    assert [lines.cut_of("client", one._name) for one in (read, kept)] == [Built(opened, "read_csv"), None]


def test_a_group_and_a_join_have_the_names_of_their_keys(reader):
    sales = dd.from_map(table, range(4))
    joined = sales.merge(table(0), on=["store", "other"])
    grouped = sales.groupby("store").apply(len, meta=("rows", int))
    lines = reader.lines()
    assert [lines.of("client", one._name).by for one in (joined, grouped, sales)] == ["store, other", "store", None]


def test_what_was_built_before_has_no_line():
    early = da.ones(8, chunks=4).sum()
    ORIGINS.add_reader(reader := Reader())
    late = da.zeros(8, chunks=4).sum()
    lines = reader.lines()
    ORIGINS.remove_reader(reader)
    assert lines.of("client", early.name) is None and lines.of("client", late.name)


def test_many_delayed_calls_are_sent_in_few_words_and_not_kept_alive(reader):
    calls, line = [dask.delayed(abs)(number) for number in range(5000)], here()
    key, first, said = calls[0].key, weakref.ref(calls[0].dask), ORIGINS.take(reader)
    (lines := BuiltLines()).add("client", said)
    assert len(said["tasks"]) < 2500 and lines.of("client", key) == Built(line, "abs")
    del calls
    gc.collect()
    assert first() is None


STEPS = {
    "array": (lambda x: x + 1, lambda x: x.T, lambda x: x.rechunk(3), lambda x: x.cumsum(0), lambda x: x - x.mean(0)),
    "table": (
        *(lambda x: x[x.amount > 2], lambda x: x.assign(other=x.amount * 2), lambda x: x.repartition(npartitions=2)),
        *(lambda x: x.merge(table(0)[["store"]].drop_duplicates(), on="store"), lambda x: x.fillna(0)),
    ),
    "bag": (lambda x: x.map(abs), lambda x: x.filter(bool), lambda x: x.repartition(2), lambda x: x.distinct()),
}
SOURCES = {
    "array": lambda: da.arange(36, chunks=12).reshape(6, 6),
    "table": lambda: dd.from_map(table, range(3)),
    "bag": lambda: db.from_sequence(range(-5, 5), npartitions=3),
}


@pytest.mark.parametrize("seed", range(18))
def test_keys_and_results_are_as_without_it(seed):
    def run():
        choose = random.Random(seed)
        collection = SOURCES[kind := list(STEPS)[seed % 3]]()
        for step in choose.choices(STEPS[kind], k=5):
            collection = step(collection)
        result, graph = computed(collection)
        # Dask gives the last task of each call a random name.
        return {key for key in graph if "finalize" not in str(key)}, repr(result)

    plain = run()
    ORIGINS.add_reader(reader := Reader())
    watched, said = run(), ORIGINS.take(reader)
    ORIGINS.remove_reader(reader)
    assert watched == plain and said["tasks"]
