"""A recording that is copied in steps, and the schedulers that people list."""

import time
from dataclasses import replace

import pytest
from click.testing import CliRunner

from dask_vitals.commands.cli import main
from dask_vitals.commands.stack import schedulers
from dask_vitals.common.recording import folder, layout, steps
from dask_vitals.model import LiveState, OpenEpisodes, Status
from dask_vitals.reader.observe.survey import survey
from tests.harness.recordings import closed_recording, rise, run_named, writer_in


def copied(tmp_path, rises=1200, ahead=0):
    writer, mirror = writer_in(tmp_path / "far"), steps.Mirror(tmp_path / "home", run_named())
    for number in range(rises):
        writer.write(layout.EPISODES, rise(number))
    writer.write(layout.OPEN, OpenEpisodes(ended=rises))
    heard = time.time() + ahead
    writer.write(layout.LIVE_STATE, LiveState(heard, 100))
    writer.write(layout.STATUS, Status(heard))
    has_more, seen_early = True, []
    while has_more:
        seen_early += folder.recordings(tmp_path / "home")
        cells, has_more = steps.after(writer.path, writer.written(), mirror.cursor)
        assert sum(len(cell[2]) for cell in cells) < 140 * 1024
        mirror.add(cells, not has_more)
    assert seen_early == []
    return writer, mirror


def test_a_copy_has_the_same_incidents_and_appears_only_when_it_has_caught_up(tmp_path):
    writer, mirror = copied(tmp_path, ahead=3600)  # However long the reading takes, it is no silence.
    far, home = (survey(tmp_path / name) for name in ("far", "home"))
    assert (len(home.incidents), home.problems) == (1200, [])
    assert [i.id for i in home.incidents] == [i.id for i in far.incidents]
    assert steps.after(writer.path, writer.written(), mirror.cursor) == ([], False)


@pytest.mark.parametrize(("died", "kinds"), [(False, []), (True, ["death"])])
def test_only_what_its_keeper_calls_a_death_is_one(tmp_path, died, kinds):
    _, mirror = copied(tmp_path, rises=0)
    assert not steps.is_wanted(tmp_path / "home", run_named())
    if died:
        steps.note_death(mirror.path)
    mirror.close()
    assert [incident.kind for incident in survey(tmp_path / "home").incidents] == kinds
    assert steps.is_wanted(tmp_path / "home", run_named())


def test_the_recording_itself_is_never_replaced_and_a_runs_name_stays_in_the_folder(tmp_path):
    closed_recording(tmp_path)
    assert not steps.is_wanted(tmp_path, run_named())
    assert steps.Mirror(tmp_path, replace(run_named(), id="/../../x")).path.parent == tmp_path


def test_schedulers_as_people_type_them():
    typed = (
        "\ufeff'tcp://10.0.0.5:8786', node7\r\n- ~/scheduler.json # ours\nhttp://node7:8787 tcp://a:b@node node:port"
    )
    entries, problems = schedulers.parse(typed, "VITALS_SCHEDULERS")
    assert entries == ["tcp://10.0.0.5:8786", "node7", "~/scheduler.json"]
    assert len(problems) == 3
    assert "a:b" not in "".join(problems)


def test_the_report_has_a_default_name_and_never_overwrites_a_recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recording = closed_recording(tmp_path)
    assert CliRunner().invoke(main, ["explain", str(recording), "--html"]).output == "Wrote dask-vitals-report.html\n"
    assert CliRunner().invoke(main, ["explain", "--html", str(recording)]).exit_code == 2
