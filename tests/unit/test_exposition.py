"""The quick text of a scrape says what prometheus-client's says."""

import time

from prometheus_client.parser import text_string_to_metric_families

from dask_vitals.common.recording import layout
from dask_vitals.exporter import exposition
from dask_vitals.exporter.collector import FleetCollector
from dask_vitals.model import GC_BUCKETS, Histogram, Status
from dask_vitals.reader.observe.fleet import Fleet
from tests.harness.recordings import WrittenRun


def parsed(text):
    return [(f.name, f.type, f.documentation, f.samples) for f in text_string_to_metric_families(text.decode())]


def test_through_changes_of_numbers_labels_incidents_and_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("dask_vitals.reader.observe.fleet._RESCAN_SECONDS", 0)
    monkeypatch.setattr("dask_vitals.reader.observe.fleet._RESCAN_SECONDS_A_FILE", 0)
    collector = FleetCollector(Fleet(lambda: [tmp_path]))

    def scrape():
        collector.refresh()
        text = collector.text()
        assert parsed(text) == parsed(exposition.render(collector.collect()))
        return text.decode()

    def report(values, prefixes, pauses):
        histograms = {"gc_pause_seconds": {"2": Histogram((pauses,) * (len(GC_BUCKETS) + 1), 1.5)}}
        run.writer.write(
            layout.STATUS, Status(time.time(), False, False, 0, values, {"prefix_tasks": prefixes}, histograms)
        )
        return scrape()

    assert "dask_cluster" not in scrape()
    run, other = WrittenRun(tmp_path, 'a"b\\é', labels={"team": "x"}), WrittenRun(tmp_path, "other")
    report({"workers": 1, "clients": 2}, {"load": 1, "sum": 2}, 1)
    assert 'prefix="sum"} 7.0' in report({"workers": 3, "clients": 2}, {"sum": 7, "load": 1}, 2)
    text = report({"workers": 3}, {"mean": 4}, 2)
    assert ("dask_vitals_clients{" in text, 'prefix="sum"' in text, 'prefix="mean"' in text) == (False, False, True)
    run.spike("ada")
    assert 'client="ada"' in scrape()
    other.writer.write(layout.STATUS, Status(time.time(), closed=True))
    assert 'dask_vitals_scheduler_up{dask_cluster="other"} 0.0' in scrape()
