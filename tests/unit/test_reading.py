"""Files and folders that are newer, hostile or incomplete."""

import importlib.util
import json
import os
import sys
import time
import types
import zlib

import pytest

from dask_vitals.common.host import files
from dask_vitals.common.recording import codec, exporters, folder, layout
from dask_vitals.exporter import service
from dask_vitals.exporter.collector import FleetCollector
from dask_vitals.model import LiveState, MiB, OpenEpisodes, Status, VitalsError
from dask_vitals.reader.observe.fleet import Fleet
from dask_vitals.reader.observe.survey import survey
from tests.harness.recordings import closed_recording, explain, metrics_of, rise, writer_in
from tests.harness.waiting import wait_for

FROM_THE_FUTURE = {"type": "Eclipse", "id": 9, "started": 1.0, "duration": 1.0, "ongoing": True}


def plant(path, track, sequence, body):
    with open(path, "r+b") as file:
        file.seek(track.position(sequence))
        file.write(layout.frame(sequence, body))


@pytest.mark.parametrize("stranger", [FROM_THE_FUTURE, {"type": "Rise", "id": "wrong"}, 7])
def test_an_open_episode_that_is_not_understood_hides_no_other(tmp_path, stranger):
    path = closed_recording(tmp_path, rises=0)
    slot = {"episodes": [stranger, json.loads(codec.encode(rise(1))) | {"ongoing": True}]}
    plant(path, layout.OPEN, 1, json.dumps(slot).encode())
    assert [incident.client for incident in survey(path).incidents] == ["client-1"]


def test_an_ended_episode_of_a_newer_type_is_no_damage(tmp_path):
    path = closed_recording(tmp_path, rises=3)
    plant(path, layout.EPISODES, 1, json.dumps(FROM_THE_FUTURE).encode())
    findings = survey(path)
    assert ([incident.client for incident in findings.incidents], findings.problems) == (["client-0", "client-2"], [])


def test_a_file_that_inflates_past_the_limit_is_refused_by_name_and_the_rest_is_read(tmp_path, caplog):
    closed_recording(tmp_path, "good")
    bomb = closed_recording(tmp_path, "bomb")
    body = zlib.compress(json.dumps(json.loads(codec.encode(rise(1))) | {"more": "x" * (MiB - 1000)}).encode())
    for sequence in range(40):
        plant(bomb, layout.EPISODES, sequence, body)
    result = explain(tmp_path, "--json")
    assert {incident["cluster"] for incident in json.loads(result.stdout)["incidents"]} == {"good"}
    assert f"{bomb} is refused, since its records inflate to more than the limit of 16 MiB" in result.stderr
    metrics = metrics_of(FleetCollector(Fleet(lambda: [tmp_path])))
    assert (metrics("exporter_unreadable_recordings"), metrics("incidents_total", dask_cluster="good")) == (1, 5)
    assert "limit of 16 MiB" in caplog.text


def test_a_death_does_not_count_old_spikes_again(tmp_path):
    writer = writer_in(tmp_path)
    writer.write(layout.EPISODES, rise(1))
    writer.write(layout.OPEN, OpenEpisodes(ended=1))
    writer.write(layout.LIVE_STATE, LiveState(time.time() - 5, MiB))
    writer.write(layout.STATUS, Status(time.time() - 5))
    collector = FleetCollector(Fleet(lambda: [tmp_path]))
    assert metrics_of(collector)("incidents_total") == 1
    writer.close()
    wait_for(lambda: metrics_of(collector)("incidents_total", kind="death"))
    assert metrics_of(collector)("incidents_total", kind="memory_spike") == 1


def test_a_recording_without_a_status_is_not_shown_as_dead(tmp_path):
    writer_in(tmp_path).close()
    metrics = metrics_of(FleetCollector(Fleet(lambda: [tmp_path])))
    assert (metrics("scheduler_up"), metrics.all("scheduler_state"), metrics("incidents_total")) == (0, [], 0)


@pytest.mark.posix
@pytest.mark.parametrize("mode", [0o777, 0o1777, 0o703, 0o770])
def test_a_folder_that_others_can_write_to_is_refused(tmp_path, mode, monkeypatch):
    monkeypatch.setattr("grp.getgrgid", lambda _: types.SimpleNamespace(gr_name="staff", gr_mem=["colleague"]))
    tmp_path.chmod(mode)
    with pytest.raises(VitalsError, match="chmod go-w"):
        folder.prepare(tmp_path)


def test_a_folder_that_only_its_owners_private_group_can_write_to_is_accepted(tmp_path, monkeypatch):
    monkeypatch.setattr("grp.getgrgid", lambda _: types.SimpleNamespace(gr_name="me", gr_mem=[]))
    monkeypatch.setattr("pwd.getpwuid", lambda _: types.SimpleNamespace(pw_name="me"))
    tmp_path.chmod(0o775)
    assert folder.prepare(tmp_path) is None


def test_the_lock_file_stays_small_on_windows(tmp_path, monkeypatch):
    with monkeypatch.context() as windows:
        windows.setattr(sys, "platform", "win32")
        windows.setitem(sys.modules, "msvcrt", types.SimpleNamespace(locking=lambda *_: None, LK_NBLCK=2))
        as_on_windows = importlib.util.module_from_spec(files.__spec__)
        files.__spec__.loader.exec_module(as_on_windows)
    monkeypatch.setattr(service, "files", as_on_windows)
    assert service._claim(tmp_path / exporters.LOCK, alone=True)
    assert (tmp_path / exporters.LOCK).stat().st_size == len(f"{os.getpid()}\n")
