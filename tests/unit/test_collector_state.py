"""The probe leaves the garbage collector as it found it."""

import gc
import sys
import sysconfig
from types import SimpleNamespace

import pytest

from dask_vitals.scheduler.core import stacks
from dask_vitals.scheduler.tables import census


@pytest.fixture(autouse=True)
def collector_is_restored():
    yield
    sys.setprofile(None)
    gc.enable()


@pytest.mark.parametrize("look", [stacks.stacks, lambda: census.take(1)], ids=["stacks", "census"])
@pytest.mark.parametrize("live_state", range(1, 26, 2))
def test_the_users_own_disable_is_never_undone(look, live_state, monkeypatch):
    """A profile function runs wherever another thread could, and so stands in for one."""
    monkeypatch.setattr(gc, "get_objects", [].__mul__)
    monkeypatch.setattr(census, "_type_names", dict)
    chances = iter(range(1, 10**9))
    sys.setprofile(lambda *_: next(chances) == live_state and gc.disable())
    look()
    sys.setprofile(None)
    assert gc.isenabled() is (next(chances) <= live_state)


@pytest.fixture
def free_threaded(monkeypatch):
    monkeypatch.setattr(sysconfig, "get_config_var", {"Py_GIL_DISABLED": 1}.get)


def test_a_free_threaded_census_counts_each_object_once(free_threaded, monkeypatch):
    monkeypatch.setattr(gc, "get_objects", lambda generation: [[], [], {}])
    assert census.take(5)["types"] == {"list": 2, "dict": 1}


def test_relief_stands_down_on_free_threaded_python(free_threaded, monkeypatch, caplog):
    from dask_vitals.scheduler.remedies.relief import Relief

    monkeypatch.setattr(gc, "freeze", pytest.fail)
    monkeypatch.setattr("dask_vitals.scheduler.remedies.relief.logger.propagate", True)
    monkeypatch.setattr("dask_vitals.scheduler.remedies.relief.logger.handlers", [caplog.handler])
    caplog.set_level("WARNING", "distributed.vitals")
    relief = Relief(SimpleNamespace(tasks=range(10**6)), SimpleNamespace(shared_process=False), None, None, None)
    relief._on_collection("stop", {"generation": 1})
    relief.on_beat(0.0)
    assert "free-threaded" in caplog.text


@pytest.mark.parametrize("does_its_work", [False, True])
def test_relief_freezes_only_after_a_collection_that_freed_the_young_garbage(does_its_work, monkeypatch):
    """Python 3.14.1 to 3.14.4 call the callbacks around collections that they leave at once."""
    from dask_vitals.scheduler.remedies.relief import Relief

    monkeypatch.setattr(gc, "freeze", lambda: freezes.append(1))
    scheduler, graphs, freezes = SimpleNamespace(tasks=range(10**6)), SimpleNamespace(building=0), []
    relief = Relief(scheduler, SimpleNamespace(shared_process=False), graphs, None, None)
    gc.disable()
    relief._on_collection("start", {"generation": 1})
    if does_its_work:
        gc.collect(0)
    relief._on_collection("stop", {"generation": 1})
    assert len(freezes) == does_its_work
