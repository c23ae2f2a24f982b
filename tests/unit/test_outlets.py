import json
import math
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

import cramjam
import pytest

from dask_vitals.metrics import remote_write
from dask_vitals.metrics.collector import FleetCollector
from dask_vitals.metrics.outlets import push
from dask_vitals.model import VitalsError
from dask_vitals.observe.fleet import Fleet
from dask_vitals.recording import archive
from dask_vitals.settings import Settings
from dask_vitals.stack.relay import Relay
from dask_vitals.text import without_login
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
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.bodies, server.status = [], 204
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def pusher(receiver, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    run, fleet = WrittenRun(tmp_path, "etl"), Fleet(lambda: [tmp_path])
    (collector := FleetCollector(fleet)).refresh()
    yield push.Pusher(fleet, collector, Settings(push_url=f"http://ada:secret@127.0.0.1:{receiver.server_port}/write"))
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


def test_the_oldest_readings_make_room_and_the_last_marks_all_as_stale(pusher, receiver, monkeypatch):
    pusher.take(time.monotonic())
    monkeypatch.setattr(push, "MOST_KEPT_BYTES", 3.5 * pusher.kept_bytes)
    for step in range(1, 10):
        pusher.take(time.monotonic() + 60 * step)
    pusher.take_last(time.monotonic())
    pusher.deliver()
    assert len(receiver.bodies) == 3
    assert {(series, None) for series, _, _ in receiver.bodies[-2]} == {row[:2] for row in receiver.bodies[-1]}


def test_the_relay_keeps_a_last_word_until_it_is_scraped_and_takes_only_our_series():
    relay = Relay("token")
    foreign = (("__name__", "up"),), (("__name__", "dask_vitals_a b"),)
    relay.put([(UP, 1.0, 0), (UP, 0.0, 1), (UP, None, 2), *((series, 1.0, 0) for series in foreign)], now=0)

    def offered(now, scraped):
        relay.expire(now, scraped)
        return [sample.value for family in relay.collect() for sample in family.samples]

    assert [offered(1800, False), offered(1801, True), offered(1802, True), offered(1803, True)] == [[0], [0], [0], []]


def test_an_archive_reads_like_its_folder_and_a_copy_of_a_live_run_is_no_death(tmp_path):
    url, live = f"memory://{uuid.uuid4()}", WrittenRun(tmp_path, "live")
    archive.store(closed_recording(tmp_path), url, over=True)
    archive.store(live.writer.path, url, over=False)
    found = explain(url, "--json")
    assert json.loads(found.stdout) == json.loads(explain(tmp_path, "--json").stdout)
    assert len(json.loads(found.stdout)["incidents"]) == 5
    assert "while it ran" in found.stderr


def test_a_storage_that_cannot_be_read_is_named_without_its_login():
    result = explain("nowhere://ada:secret@host/folder")
    assert result.exit_code == 1
    assert "Cannot read nowhere://" in result.output
    assert "secret" not in result.output


@pytest.mark.parametrize("url", ["s3://key:sec/ret@host/x", "http://ada:sec?ret@host/x", "http://host/x?token=secret"])
def test_no_part_of_a_secret_is_shown(url):
    assert "host/x" in without_login(url)
    assert "sec" not in without_login(url)
