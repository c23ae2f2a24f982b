"""A fault in our own code costs as little as it can, and is never silent."""

import logging
import time

import pytest

from dask_vitals.common.recording import layout
from dask_vitals.exporter.collector import FleetCollector
from dask_vitals.model import Status
from dask_vitals.reader.diagnosis import spikes
from dask_vitals.reader.observe import board, joblog
from dask_vitals.reader.observe.fleet import Fleet
from dask_vitals.reader.observe.survey import survey
from dask_vitals.scheduler.core import hooks
from tests.harness.recordings import WrittenRun, closed_recording, metrics_of


def fail(*_, **__):
    raise KeyError("a secret")


@pytest.fixture
def collector(tmp_path):
    fleet = Fleet(lambda: [tmp_path], read_only=True)
    yield FleetCollector(fleet)
    fleet.close()


def test_a_diagnosis_that_raises_is_sent_and_spoils_no_other(tmp_path, monkeypatch):
    culprits = spikes.culprits
    monkeypatch.setattr(spikes, "culprits", lambda run, rise: fail() if rise.id == 1 else culprits(run, rise))
    found = survey(closed_recording(tmp_path, rises=3))
    assert (found.problems, [incident.cause for incident in found.incidents]) == ([], ["scatter", "unknown", "scatter"])
    assert (found.incidents[1].outcome, "`KeyError`" in found.incidents[1].summary) == ("sent", True)
    assert "secret" not in repr(found.incidents[1])


@pytest.mark.parametrize(("owner", "name"), [(board, "decide"), (joblog.JobLog, "update")])
def test_another_fault_keeps_the_cluster_and_does_not_blame_its_file(
    tmp_path, collector, monkeypatch, caplog, owner, name
):
    WrittenRun(tmp_path, "etl").spike("someone")
    with monkeypatch.context() as broken:
        broken.setattr(owner, name, fail)
        metrics_of(collector)
    metrics = metrics_of(collector)
    assert [metrics(name) for name in ("scheduler_up", "exporter_errors_total")] == [1, 1]
    assert (metrics("exporter_unreadable_recordings"), len(metrics.all("incident_message"))) == (0, 1)
    assert "in fail" in caplog.text


def test_a_mistyped_metric_is_logged_once(tmp_path, collector, caplog):
    run = WrittenRun(tmp_path, "etl")
    for number in range(2):
        run.writer.write(layout.STATUS, Status(time.time() + number, values={"wrokers": 1, "workers": 2}))
        assert metrics_of(collector)("workers") == 2
    assert caplog.text.count("wrokers") == 1


def test_task_names_in_legends_leave_out_dasks_classes(tmp_path, collector):
    table = {"finalize-hlgfinalizecompute": 1, "finalize": 2, "read-parquet": 4}
    WrittenRun(tmp_path, "etl").writer.write(layout.STATUS, Status(time.time(), tables={"prefix_tasks": table}))
    shown = {sample.labels["prefix"]: sample.value for sample in metrics_of(collector).all("prefix_tasks")}
    assert shown == {"finalize": 3, "read-parquet": 4}


def test_a_hook_logs_each_different_error_once(monkeypatch, caplog):
    monkeypatch.setattr(hooks, "monotonic", iter(range(0, 10**6, 40)).__next__)
    monkeypatch.setattr(hooks, "logger", logging.getLogger(__name__))
    hook = hooks.Hook("test", "anything")
    for function in (fail, fail, lambda: 1 / 0, fail):
        hook.safe(function)()
    assert [record.getMessage().split()[-1] for record in caplog.records] == ["secret'", "zero"]
