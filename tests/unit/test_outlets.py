import itertools
import json
import math
import re
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import cramjam
import fsspec
import pytest

from alerts.rules import GROUPS
from dask_vitals.common.masking import without_login
from dask_vitals.common.recording import archive, folder
from dask_vitals.common.settings import Settings
from dask_vitals.exporter import remote_write
from dask_vitals.exporter.catalog import FOR_ALERTS, PREFIX
from dask_vitals.exporter.collector import FleetCollector
from dask_vitals.exporter.outlets import push
from dask_vitals.model import DeathRecord, VitalsError
from dask_vitals.reader.observe.fleet import Fleet
from tests.harness.recordings import WrittenRun, closed_recording, explain

UP = (("__name__", "dask_vitals_run_up"), ("dask_cluster", "é"))


def test_values_and_staleness_survive_the_encoding():
    samples = [(UP, 1.5), (UP, None), (UP, math.inf)]
    assert list(remote_write.decode(remote_write.encode(samples, 7))) == [(*sample, 7) for sample in samples]


@pytest.mark.parametrize(
    ("body", "reason"),
    [(b"\x05text", "format"), (bytes(cramjam.snappy.compress_raw(bytes(2**25))), "limit")],
    ids=["text", "bomb"],
)
def test_a_wrong_request_is_refused(body, reason):
    with pytest.raises(ValueError, match=reason):
        list(remote_write.decode(body))


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(list(remote_write.decode(self.rfile.read(int(self.headers["Content-Length"])))))
            server.headers = self.headers
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(server.reason)

        def date_time_string(self):
            return super().date_time_string(time.time() + server.lead)

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.bodies, server.status, server.reason, server.lead = [], 204, b"", 0
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def push_settings():
    return {}


@pytest.fixture
def pusher(receiver, tmp_path, monkeypatch, push_settings):
    monkeypatch.setenv("no_proxy", "*")
    run, fleet = WrittenRun(tmp_path, "etl"), Fleet(lambda: [tmp_path])
    (collector := FleetCollector(fleet)).refresh()
    url = f"http://ada:secret@127.0.0.1:{receiver.server_port}/write"
    (pusher := push.Pusher(fleet, collector, Settings(push_url=url, **push_settings))).written_run = run
    pusher.collector = collector
    yield pusher
    run.writer.close()


@pytest.mark.parametrize(("status", "again"), [(500, True), (429, True), (400, False), (401, False), (307, False)])
def test_only_what_the_specification_names_is_tried_again_and_in_order(pusher, receiver, status, again):
    for step in range(2):
        pusher.take(time.monotonic() + 60 * step)
    receiver.status = status
    try:
        pusher.deliver()
    except VitalsError as error:
        pusher.complain(str(error))
    assert str(status) in pusher.problem
    assert "secret" not in pusher.problem
    receiver.status, receiver.bodies = 204, []
    pusher.deliver()
    times = [body[0][2] for body in receiver.bodies]
    assert (len(times), times) == (2 * again, sorted(set(times)))


@pytest.mark.parametrize("lead", [-120, 0, 120])
def test_samples_bear_the_receivers_time_from_the_first(pusher, receiver, lead):
    receiver.lead, before = lead, time.time()
    pusher.take(time.monotonic())
    pusher.deliver()
    assert before - 60 < receiver.bodies[0][0][2] / 1000 - lead < time.time() + 1


@pytest.mark.parametrize("push_settings", [{"push_headers": {"x-scope-orgid": "climate"}}])
def test_headers_are_sent_and_a_refusals_reason_is_kept_as_text(pusher, receiver):
    receiver.status, receiver.reason = 401, b"no org id\n\x1b[2J for YWRhOnNlY3JldA=="
    pusher.take(time.monotonic())
    pusher.deliver()
    assert receiver.headers["X-Scope-OrgID"] == "climate"
    assert "401 (no org id ?[2J for …)" in pusher.problem


def test_a_conflict_is_no_outage_unless_it_lasts(pusher, receiver):
    receiver.status, problems = 409, []
    for step in range(30):
        pusher.take(now := time.monotonic() + 60 * step)
        pusher.deliver()
        problems.append((bool(pusher.problem), pusher.delivered == now))
    assert (problems[0], problems[-1]) == ((False, True), (True, False))


@pytest.mark.parametrize("push_settings", [{"push_interval": 60}])
def test_a_long_interval_delays_neither_a_message_nor_what_the_rules_read(pusher, receiver):
    def names_at(second):
        receiver.bodies = []
        pusher.collector.refresh()
        pusher.take(start + second)
        pusher.deliver()
        return {dict(series)["__name__"].removeprefix(PREFIX) for body in receiver.bodies for series, _, _ in body}

    start = float(round(time.monotonic()))
    everything = names_at(0)
    assert [names_at(14), names_at(15), names_at(60)] == [set(), everything & set(FOR_ALERTS), everything]
    pusher.written_run.spike("ada")
    assert "incident_message" in names_at(61)


def test_what_the_rules_read_is_pushed_often_unless_it_is_steady_or_only_text():
    read = set(re.findall(rf"(?<!:){PREFIX}(\w+)", str([rule["expr"] for group in GROUPS for rule in group["rules"]])))
    steady = {"memory_limit_bytes", "max_fds", "scheduler_info", "probe_hook_active", "exporter_errors_total"}
    text = {"handler_seconds_total", "phase_active", "phase_inflight_bytes", "last_incident_description"}
    assert read - steady - text == set(FOR_ALERTS)
    assert all("interval" in group for group in GROUPS), "other rulers would take a minute"


def test_the_oldest_readings_make_room_and_the_last_marks_all_as_stale(pusher, receiver, monkeypatch):
    pusher.take(time.monotonic())
    monkeypatch.setattr(push, "MOST_KEPT_BYTES", 3.5 * pusher.kept_bytes)
    for step in range(1, 10):
        pusher.take(time.monotonic() + 60 * step)
    pusher.take_last(time.monotonic())
    pusher.deliver()
    assert len(receiver.bodies) == 3
    assert {(series, None) for series, _, _ in receiver.bodies[-2]} == {row[:2] for row in receiver.bodies[-1]}


def test_an_archive_reads_like_its_folder_and_a_copy_of_a_live_run_is_no_death(tmp_path):
    url, live = f"memory://{uuid.uuid4()}", WrittenRun(tmp_path, "live")
    archive.store(closed_recording(tmp_path), url, over=True)
    archive.store(live.writer.path, url, over=False)
    found = explain(url, "--json")
    assert json.loads(found.stdout) == json.loads(explain(tmp_path, "--json").stdout)
    assert len(json.loads(found.stdout)["incidents"]) == 5
    assert "while it ran" in found.stderr


def test_an_archive_of_the_release_before_still_opens(tmp_path):
    url, path = f"memory://{uuid.uuid4()}", closed_recording(tmp_path)
    fsspec.filesystem("memory").pipe_file(f"{url}/{path.name}", path.read_bytes())
    assert len(json.loads(explain(url, "--json").stdout)["incidents"]) == 5
    archive.store(path, url, over=True)
    assert len(json.loads(explain(url, "--json").stdout)["incidents"]) == 5


def test_a_storage_that_cannot_be_read_is_named_without_its_login():
    result = explain("nowhere://ada:secret@host/folder")
    assert result.exit_code == 1
    assert "Cannot read nowhere://" in result.output
    assert "secret" not in result.output


@pytest.mark.parametrize("url", ["s3://key:sec/ret@host/x", "http://ada:sec?ret@host/x", "http://host/x?token=secret"])
def test_no_part_of_a_secret_is_shown(url):
    assert "host/x" in without_login(url)
    assert "sec" not in without_login(url)


@pytest.mark.posix
def test_an_archive_in_a_folder_is_private(tmp_path):
    archive.store(WrittenRun(tmp_path, "live").writer.path, str(tmp_path / "archive"), over=False)
    made = [tmp_path / "archive", *(tmp_path / "archive").iterdir()]
    assert [path.stat().st_mode & 0o077 for path in made] == [0, 0, 0]


def test_the_right_to_create_is_enough(tmp_path, monkeypatch):
    """As on GCS, where a second write of one name needs the right to delete."""
    url, run, storage = (
        f"memory://{uuid.uuid4()}",
        WrittenRun(tmp_path, "etl", started=0.0),
        fsspec.filesystem("memory"),
    )
    write = storage.pipe_file

    def create(path, content):
        if storage.exists(path):
            raise OSError("Forbidden: storage.objects.delete")
        write(path, content)

    monkeypatch.setattr(storage, "pipe_file", create)
    monkeypatch.setattr(archive, "time", SimpleNamespace(time_ns=itertools.count(time.time_ns(), 10**6).__next__))
    for spikes in (1, 2):
        run.spike("ada", started=time.time() - 100)
        archive.store(run.writer.path, url, over=False)
        found = explain(url, "--json")
        assert (len(json.loads(found.stdout)["incidents"]), "while it ran" in found.stderr) == (spikes, True)
    run.writer.close()
    folder.write_death_record(folder.death_record_path(run.writer.path), DeathRecord(time.time() + 9))
    for _ in range(2):
        archive.store(run.writer.path, url, over=True)
    assert [found["kind"] for found in json.loads(explain(url, "--json").stdout)["incidents"]][2:] == ["death"]
