"""Looking at objects runs none of their code, and keeps none of them."""

import gc
import weakref

import numpy as np
import pytest
from dask._task_spec import DataNode, Task

from dask_vitals.model import ClientWait, MiB
from dask_vitals.reader.diagnosis import clients, fixes
from dask_vitals.scheduler.core.graph_inspector import in_graph
from dask_vitals.scheduler.core.weighing import weigh
from tests.unit.facts import RUN

ASKED = []


def refuse(*args, **kwargs):
    ASKED.append(args)
    raise RuntimeError("user code ran")


class Touchy(type):
    __getattr__ = __repr__ = __eq__ = refuse
    __hash__ = type.__hash__


def trapped(base):
    traps = dict.fromkeys(("__repr__", "__len__", "__sizeof__", "__iter__", "__getattribute__", "__eq__"), refuse)
    traps |= dict.fromkeys(("shape", "dtype", "nbytes", "size", "flat"), property(refuse))
    return Touchy("Trapped", (base,), traps)


def holding(value):
    holder = trapped(object)()
    object.__setattr__(holder, "value", value)
    return holder


@pytest.mark.parametrize(
    "make",
    [
        lambda: holding(bytes(MiB)),
        lambda: trapped(list)([bytes(MiB)]),
        lambda: trapped(dict)(key=bytes(MiB)),
        lambda: trapped(bytes)(MiB),
        lambda: np.zeros(MiB, "u1").view(trapped(np.ndarray)),
    ],
)
def test_no_code_of_an_object_is_run(make):
    node = Task("work", id, 0)
    node.args = (make(),)
    ASKED.clear()
    (thing,), *_ = in_graph({"work": node}, heavy=True)
    assert (len(ASKED), thing.bytes) == (0, pytest.approx(MiB, rel=0.01))


def test_nothing_is_kept():
    array = np.zeros(MiB)
    gc.disable()
    try:
        found, alive = in_graph({("a-1", 0): DataNode(("a-1", 0), array)}, heavy=True), weakref.ref(array)
        del array
        assert (alive(), found[0][0].bytes) == (None, 8 * MiB)
    finally:
        gc.enable()


def test_one_heavy_task_is_found_among_many():
    graph = {("add-1", n): Task(("add-1", n), abs, n) for n in range(20_000)}
    graph["fit-1", 0] = Task(("fit-1", 0), abs, np.zeros(MiB))
    graph |= {("sum-1", n): Task(("sum-1", n), abs, n) for n in range(5000)}
    (thing,), operations, *_ = in_graph(graph, heavy=True)
    assert (thing.task, thing.count) == ("fit", 1)
    assert (operations["add"], operations["sum"]) == pytest.approx((20_000, 5000), rel=0.02)


def test_a_structure_that_holds_itself_is_weighed_once():
    loop = [bytes(MiB)]
    loop.append(loop)
    assert weigh(loop).nbytes == pytest.approx(MiB, rel=0.01)


@pytest.mark.parametrize(("have", "factor"), [(50, 2), (201, 5), (999, 10), (1001, 20), (49_000, 500)])
def test_a_factor_is_rounded_up(have, factor):
    assert fixes.times_fewer(have, 100) == factor


@pytest.mark.parametrize(("graph", "told"), [({"graph_bytes": 900 * MiB, "graph_tasks": 20}, False), ({}, True)])
def test_serialising_a_heavy_graph_is_no_slow_client(graph, told):
    wait = ClientWait(1, 100.0, 60.0, False, client="A", **graph)
    assert bool(clients.diagnose(RUN, wait)) is told


def test_the_keys_of_a_dict_that_is_an_argument_stay_in_the_process():
    graph = {"total-1": Task("total-1", len, {("first-last@example.com", 2024): np.zeros(MiB)})}
    (thing,), *_ = in_graph(graph, heavy=True)
    assert (thing.task, thing.role) == ("total", "argument")
