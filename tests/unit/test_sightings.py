"""Whether a run lives, and what it is called, where its process cannot be seen."""

import shutil
import time
from types import SimpleNamespace

import pytest

from dask_vitals.host import files
from dask_vitals.metrics import service
from dask_vitals.metrics.collector import FleetCollector
from dask_vitals.model import Status
from dask_vitals.observe.fleet import Fleet
from dask_vitals.observe.survey import survey
from dask_vitals.recording import layout
from dask_vitals.settings import Settings
from tests.harness.recordings import WrittenRun, metrics_of
from tests.harness.waiting import wait_for


@pytest.fixture
def locks_stay_local(monkeypatch):
    monkeypatch.setattr(files, "is_locked", lambda *_, **__: False)


def silent_for(directory, seconds):
    run = WrittenRun(directory, "far", started=time.time() - 10**5)
    run.speak(time.time() - seconds)
    return run


def exporter(directory):
    collector = FleetCollector(Fleet(lambda: [directory]))

    def look():
        metrics = metrics_of(collector)
        states = [sample.value for sample in metrics.all("scheduler_state")]
        return states, [sample.labels["kind"] for sample in metrics.all("incident_message")]

    return look


def test_a_long_silence_is_not_called_a_death_and_ends_when_the_scheduler_speaks(tmp_path, locks_stay_local):
    run, look = silent_for(tmp_path, 300), exporter(tmp_path)
    assert look() == ([4], ["silence"])
    assert [incident.kind for incident in survey(tmp_path).incidents] == ["silence"]
    wait_for(lambda: run.speak() or look() == ([1], []))
    assert survey(tmp_path).incidents == []


def test_one_that_was_presumed_dead_comes_back(tmp_path, locks_stay_local):
    run, look = silent_for(tmp_path, 7200), exporter(tmp_path)
    assert look() == ([3], ["death"])
    wait_for(lambda: run.speak() or look() == ([1], []))
    run.speak(time.time() - 300)
    assert exporter(tmp_path)() == ([4], ["silence"]), "the old witness must not count"


def test_a_lock_that_was_seen_and_is_gone_is_a_death(tmp_path):
    run, look = silent_for(tmp_path, 300), exporter(tmp_path)
    assert look() == ([1], [])
    run.writer.close()
    assert look() == ([3], ["death"])


def test_a_copy_that_was_left_open_is_a_death(tmp_path):
    copy = shutil.copy(silent_for(tmp_path / "own", 300).writer.path, tmp_path)
    assert [incident.kind for incident in survey(tmp_path / copy).incidents] == ["death"]


def test_a_restarted_exporter_renames_no_cluster(tmp_path):
    def names():
        metrics = metrics_of(FleetCollector(Fleet(lambda: [tmp_path])))
        return {sample.labels["run"]: sample.labels["dask_cluster"] for sample in metrics.all("run_up")}

    first = WrittenRun(tmp_path, "zzzzzz", cluster="etl", started=time.time() - 9)
    WrittenRun(tmp_path, "aaaaaa", cluster="etl", started=time.time() - 5)
    assert names() == {"zzzzzz": "etl", "aaaaaa": "etl-aaaaaa"}
    first.writer.write(layout.STATUS, Status(time.time(), closed=True))
    WrittenRun(tmp_path, "mmmmmm", cluster="etl", started=time.time() + 1)
    assert names() == {"zzzzzz": "etl", "aaaaaa": "etl-aaaaaa", "mmmmmm": "etl"}


@pytest.mark.parametrize(
    ("idle", "scraped", "has_messages", "linger", "leaves"),
    [
        (100, None, False, 90, True),
        (100, "since", True, 90, True),
        (1800, "before", False, 90, False),
        (1800, None, True, 90, False),
        (2200, "before", True, 90, True),
        (100, "before", True, 5, True),
    ],
)
def test_a_spawned_exporter_waits_for_prometheus_to_take_its_last_word(idle, scraped, has_messages, linger, leaves):
    needed = time.monotonic() - idle
    member = SimpleNamespace(board=SimpleNamespace(outbox=SimpleNamespace(is_empty=not has_messages)))
    serving = SimpleNamespace(
        fleet=SimpleNamespace(members={1: member}),
        was_scraped=scraped is not None,
        scraped_at=needed + (1 if scraped == "since" else -1),
    )
    running = service._Service(serving, Settings(linger=linger))
    running.needed = needed
    assert running.may_leave() is leaves
