import gzip
import json
import os
import stat
import time
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from dask_vitals.common.masking import masked
from dask_vitals.common.recording import codec, folder, layout
from dask_vitals.common.recording.reader import Reader
from dask_vitals.common.recording.writer import Writer
from dask_vitals.exporter.collector import FleetCollector
from dask_vitals.model import Contribution, Episode, MemorySpike, OpenEpisodes, Run, Status, TimelinePoint, VitalsError
from dask_vitals.reader.observe.fleet import Fleet
from dask_vitals.reader.observe.survey import survey
from tests.harness.cluster import MiB
from tests.harness.recordings import SAMPLES, closed_recording, explain, rise, writer_in

properties = settings(max_examples=150, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow])


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = closed_recording(tmp_path_factory.mktemp("whole"))
    return path, path.read_bytes(), survey(path).incidents


def test_format_1_opens_whole(tmp_path):
    path = tmp_path / "sample.vitals"
    path.write_bytes(gzip.decompress((SAMPLES / "format-1.vitals.gz").read_bytes()))
    result = explain(path, "--json")
    assert result.stderr == ""
    expected = json.loads((SAMPLES / "format-1.json").read_text())
    found = json.loads(result.stdout)["incidents"]
    assert [{name: incident[name] for name in expected[0]} for incident in found] == expected
    assert len(survey(path, timeline=True).runs[0][0].timeline) > 20


def test_it_stays_within_16_mib_and_keeps_incidents_when_samples_roll_off(tmp_path):
    writer = writer_in(tmp_path)
    writer.write(layout.EPISODES, rise(1))
    written = layout.TIMELINE.cell_count * 2 + 7
    for number in range(written):
        writer.write(layout.TIMELINE, TimelinePoint(1.8e9 + number, 2**40, "graph_receive", 10**8, 12345.67))
    ((recording, incidents),) = survey(writer.path, timeline=True).runs
    assert writer.path.stat().st_size <= layout.TIMELINE.end <= 16 * MiB
    assert [point.time - 1.8e9 for point in recording.timeline] == list(
        range(written - layout.TIMELINE.cell_count, written)
    )
    assert [incident.client for incident in incidents] == ["client-1"]
    assert stat.S_IMODE(writer.path.stat().st_mode) == 0o600


def test_a_follower_gets_each_episode_once_across_the_rings_end(tmp_path):
    writer = writer_in(tmp_path)
    reader, seen, total = Reader(writer.path), [], layout.EPISODES.cell_count + 300
    for number in range(total):
        writer.write(layout.EPISODES, rise(number))
        writer.write(layout.OPEN, OpenEpisodes(ended=number + 1))
        if number % 97 == 0 or number == total - 1:
            seen += [episode.id for episode in reader.read().episodes]
    assert seen == list(range(total))


@seed(1)
@properties
@given(client=st.text(max_size=200), subject=st.text(max_size=80), nbytes=st.integers(0, 2**50))
def test_records_survive_any_name(client, subject, nbytes):
    record = MemorySpike(
        1, 2.5, 1.0, True, 0, nbytes, nbytes, contributions=(Contribution("graph", 1.0, client, subject=subject),) * 6
    )
    written = replace(record, contributions=(Contribution("graph", 1.0, masked(client), subject=masked(subject)),) * 6)
    assert codec.decode(codec.encode(record, layout.EPISODES.cell_size), Episode) == written


@seed(2)
@properties
@given(data=st.data())
def test_damage_loses_records_but_never_invents_or_hides_them(whole, data):
    path, content, incidents = whole
    damaged = bytearray(content)
    tracks = (layout.RUN, layout.STATUS, layout.OPEN, layout.EPISODES)
    cells = [0, *(track.position(n) for track in tracks for n in range(5))]
    for cell, offset, noise in data.draw(
        st.lists(st.tuples(st.sampled_from(cells), st.integers(0, 60), st.binary(min_size=1, max_size=9)))
    ):
        damaged[cell + offset : cell + offset + len(noise)] = noise
    path.write_bytes(damaged[: data.draw(st.just(len(damaged)) | st.integers(0, len(damaged)))])
    findings = survey(path, timeline=True)
    assert set(findings.incidents) <= set(incidents)
    assert findings.incidents == incidents or findings.problems


def test_a_file_cut_off_before_its_status_is_no_death(tmp_path):
    writer = Writer(tmp_path, Run("old", "old", "tcp://here", time.time() - 600, 2**32, 128 * MiB, 3.0), pytest.fail)
    writer.write(layout.STATUS, Status(time.time() - 500, closed=True))
    writer.close()
    os.truncate(writer.path, layout.STATUS.offset)
    findings = survey(writer.path)
    assert findings.incidents == []
    assert "truncated" in findings.problems[0]


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
)


@seed(3)
@properties
@given(field=st.sampled_from(sorted(vars(rise(1)))), value=JSON)
def test_a_well_framed_record_with_a_wrong_field_spoils_no_other(whole, field, value):
    path, content, incidents = whole
    body = json.dumps(json.loads(codec.encode(rise(5))) | {field: value}).encode()
    path.write_bytes(content.ljust(layout.EPISODES.position(5), b"\0") + layout.frame(5, body))
    assert set(incidents) <= set(survey(path).incidents)


def test_bad_files_get_clear_messages_and_disturb_no_other_cluster(tmp_path):
    good = closed_recording(tmp_path).read_bytes()
    files = {
        "foreign": (b"PK\3\4 an archive", "not a dask-vitals recording"),
        "empty": (b"", "truncated"),
        "newer": (layout.PREAMBLE.pack(layout.MAGIC, layout.VERSION + 1) + good[16:], "Upgrade dask-vitals"),
    }
    for name, (content, _) in files.items():
        (tmp_path / f"{name}.vitals").write_bytes(content)
        os.utime(tmp_path / f"{name}.vitals", (0, 0))
    os.mkfifo(tmp_path / "pipe.vitals")
    result = explain(tmp_path, "--json")
    assert len(json.loads(result.stdout)["incidents"]) == 5
    for name, (_, words) in files.items():
        assert [line for line in result.stderr.splitlines() if f"{name}.vitals" in line and words in line]
        assert explain(tmp_path / f"{name}.vitals").exit_code == 1

    collector = FleetCollector(Fleet(lambda: [tmp_path]))
    collector.refresh()
    values = {family.name: [sample.value for sample in family.samples] for family in collector.collect()}
    assert values["dask_vitals_exporter_unreadable_recordings"] == [3]
    assert sum(values["dask_vitals_incidents"]) == 5


def test_old_runs_expire_by_age_and_count_but_live_and_foreign_files_stay(tmp_path):
    live, foreign = writer_in(tmp_path, "live").path, tmp_path / "notes.vitals"
    foreign.write_text("mine")
    ended = {hours: closed_recording(tmp_path, f"run-{hours}") for hours in (1, 2, 3, 100)}
    for hours, path in (*ended.items(), (999, live), (999, foreign)):
        os.utime(path, (time.time() - hours * 3600,) * 2)
    folder.expire(tmp_path, keep_runs=10, keep_age=50 * 3600)
    assert set(tmp_path.iterdir()) == {live, foreign, ended[1], ended[2], ended[3]}
    folder.expire(tmp_path, keep_runs=2, keep_age=50 * 3600)
    assert set(tmp_path.iterdir()) == {live, foreign, ended[1], ended[2]}


@pytest.mark.posix
def test_the_folder_is_private_and_a_linked_or_foreign_one_is_refused(tmp_path):
    folder.prepare(own := tmp_path / "own")
    assert stat.S_IMODE(own.stat().st_mode) == 0o700
    (tmp_path / "link").symlink_to(own)
    with pytest.raises(VitalsError, match="is a link"):
        folder.prepare(tmp_path / "link")
    if os.geteuid() == 0:
        os.chown(own, 12345, 12345)
    with pytest.raises(VitalsError, match="belongs to another user"):
        folder.prepare(own if os.geteuid() == 0 else Path("/usr"))
