"""Whether a run lives, and what it is called, where its process cannot be seen."""

import os
import shutil
import time
from types import SimpleNamespace

import pytest

from dask_vitals.common.host import files
from dask_vitals.common.recording import folder, layout, steps
from dask_vitals.common.recording.exporters import ExporterNote
from dask_vitals.common.settings import Settings
from dask_vitals.exporter import service
from dask_vitals.exporter.collector import FleetCollector
from dask_vitals.model import Status
from dask_vitals.reader.observe.fleet import Fleet
from dask_vitals.reader.observe.survey import survey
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
        messages = [sample.labels for sample in metrics.all("incident_message")]
        return states, [("not " if "correction" in labels["headline"] else "") + labels["kind"] for labels in messages]

    return look


def test_a_long_silence_is_not_called_a_death_and_ends_when_the_scheduler_speaks(tmp_path, locks_stay_local):
    run, look = silent_for(tmp_path, 300), exporter(tmp_path)
    assert look() == ([4], ["silence"])
    assert [incident.kind for incident in survey(tmp_path).incidents] == ["silence"]
    wait_for(lambda: run.speak() or look() == ([1], ["not silence"]))
    assert survey(tmp_path).incidents == []


def test_one_that_was_presumed_dead_comes_back(tmp_path, locks_stay_local):
    run, look = silent_for(tmp_path, 7200), exporter(tmp_path)
    assert look() == ([3], ["death"])
    wait_for(lambda: run.speak() or look() == ([1], ["not death"]))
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
    running = service._Service(serving, Settings(linger=linger), ExporterNote())
    running.needed = needed
    assert running.may_leave() is leaves


def copy_of_a_run(directory, silent_for=0.0):
    run = WrittenRun(directory, "far", mirrored=True, started=time.time() - 10**5)
    run.speak(time.time() - silent_for)
    return run


def cut_off(run, seconds):
    steps.note_cut_off(run.writer.path)
    os.utime(folder.cut_off_path(run.writer.path), (time.time() - seconds,) * 2)


def test_a_copy_whose_script_has_ended_is_no_incident_however_long_ago(tmp_path):
    copy_of_a_run(tmp_path, silent_for=300).writer.close()
    assert survey(tmp_path).incidents == []
    assert exporter(tmp_path)() == ([0], [])


def test_a_lost_connection_is_sent_only_if_it_lasts_and_is_corrected_and_hides_no_later_death(tmp_path):
    run, look = copy_of_a_run(tmp_path), exporter(tmp_path)
    cut_off(run, 6)
    assert look() == ([1], [])
    cut_off(run, 40)
    assert look() == ([4], ["silence"])
    steps.note_contact(run.writer.path)
    wait_for(lambda: run.speak() or look() == ([1], ["not silence"]))
    steps.note_death(run.writer.path)
    assert look() == ([3], ["death", "not silence"])


def test_a_lost_connection_that_proves_a_death_is_not_corrected(tmp_path):
    run, fleet = copy_of_a_run(tmp_path), Fleet(lambda: [tmp_path])
    cut_off(run, 40)
    fleet.poll()
    steps.note_death(run.writer.path)
    (member,) = fleet.members.values()
    wait_for(lambda: fleet.poll() or [notice.incident.kind for notice in member.board.notices] == ["death"])
    wait_for(lambda: not fleet.poll() and len(member.board.notices) == 1)
    assert [offer.message.incident.kind for offer in member.board.outbox.offers.values()] == ["silence", "death"]


def test_a_copy_that_was_left_long_ago_is_watched_again_when_it_is_followed_again(tmp_path):
    copy_of_a_run(tmp_path, silent_for=7200).writer.close()
    look = exporter(tmp_path)
    assert look() == ([], [])
    again = copy_of_a_run(tmp_path)
    wait_for(lambda: again.speak() or look() == ([1], []))
