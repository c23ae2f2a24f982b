"""``dask-vitals up`` on an ordinary, shared machine."""

import contextlib
import json
import os
import re
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.request import Request

import psutil
import pytest

from dask_vitals.commands.stack.access import authorization
from dask_vitals.commands.stack.environment import DEFAULT_PORTS
from tests.harness.cluster import cli, end
from tests.harness.metrics import LOGIN, direct, fetch, status_of
from tests.harness.ports import free_port
from tests.harness.recordings import WrittenRun
from tests.harness.stack import Stack, links
from tests.harness.strangers import SILENCE, answers_without_a_password, readable_files
from tests.harness.waiting import need, wait_for

FAILING_GRAFANA = "#!/bin/sh\necho 'open /etc/grafana/grafana.ini: permission denied'; exit 1\n"


@pytest.fixture
def open_home():
    with tempfile.TemporaryDirectory() as home:
        (Path(home) / "data").mkdir()
        for folder in (home, f"{home}/data"):
            os.chmod(folder, 0o755)
        yield Path(home)


def listening(pid):
    tree = (process := psutil.Process(pid), *process.children(recursive=True))
    return [f"{c.laddr.ip}:{c.laddr.port}" for one in tree for c in one.net_connections() if c.status == "LISTEN"]


def test_another_account_reads_nothing_and_silences_nothing_and_the_users_files_stay(open_home):
    (own := open_home / "data/config/mine.txt").parent.mkdir()
    own.write_text("mine")
    settings = {
        "VITALS_PASSWORD": "",
        "SLACK_WEBHOOK_URL": "",
        "VITALS_PUSH_TOKEN": "t",
        "VITALS_PUSH_PORT": free_port(),
    }
    with contextlib.closing(Stack(open_home, **settings)) as stack:
        stack.launch()
        password = re.search(r"with the password (\w+)", stack.log())[1]
        login, inbox = (
            {"Authorization": authorization(password)},
            f"http://127.0.0.1:{stack.ports['VITALS_INBOX_PORT']}",
        )
        WrittenRun(stack.directory, "etl").spike("ada")
        wait_for(lambda: "a scatter" in fetch(inbox, headers=login), what=stack.log)

        addresses = listening(stack.process.pid)
        assert (len(addresses), answers_without_a_password(addresses)) == (6, {401})
        assert readable_files(open_home / "data") == [str(own)]
        for name, path in (("PROMETHEUS_PORT", "/api/v1/query?query=up"), ("ALERTMANAGER_PORT", "/api/v2/status")):
            url, foreign = f"http://127.0.0.1:{stack.ports[name]}{path}", login | {"Origin": "https://example.org"}
            if status_of(url, headers=foreign) != 403:
                assert "Access-Control-Allow-Origin" not in direct.open(Request(url, headers=foreign)).headers
        assert cli("test-alert", env=stack.env).returncode == 0, "its owner's commands find the password"

        amtool = (
            need("amtool"),
            f"--alertmanager.url=http://vitals:{password}@127.0.0.1:{stack.ports['ALERTMANAGER_PORT']}",
        )
        subprocess.run([*amtool, "silence", "add", "dask_cluster=etl", "-a", "ada", "-c", "why"], check=True, env={})
        assert "dask_cluster" in subprocess.check_output([*amtool, "silence", "query"], text=True, env={})
        stack.stop()
        assert password in stack.launch().log()
    assert own.read_text() == "mine"


def test_after_a_kill_it_starts_again_keeps_its_silences_and_repeats_nothing(make_stack):
    stack = make_stack().start()
    (run := WrittenRun(stack.directory, "etl")).spike("ada")
    stack.slack.wait_for("etl", "a scatter")
    silences = f"http://127.0.0.1:{stack.ports['ALERTMANAGER_PORT']}/api/v2/silences"
    quiet = json.dumps(SILENCE | {"matchers": [{"name": "dask_cluster", "value": "noisy", "isRegex": False}]}).encode()
    direct.open(Request(silences, quiet, LOGIN | {"Content-Type": "application/json"}))
    saved = [stack.home / "data/alertmanager" / name for name in ("nflog", "silences")]
    wait_for(lambda: all(path.stat().st_size for path in saved), 30)
    for process in (*psutil.Process(stack.process.pid).children(), stack.process):
        process.kill()
    stack.process.wait()
    stack.start()
    stack.process.kill()  # This time its children are left to themselves.
    stack.process.wait()
    stack.start()
    run.spike("grace")
    wait_for(lambda: "grace" in str(stack.slack.messages))
    stack.settle()
    assert (len(stack.slack.messages), "noisy" in fetch(silences)) == (2, True)


def test_the_first_run_works_beside_debians_own_services_and_a_grafana_that_cannot_start(
    make_stack, make_cluster, tmp_path
):
    (grafana := tmp_path / "bin/grafana").parent.mkdir()
    grafana.write_text(FAILING_GRAFANA)
    grafana.chmod(0o755)
    stack = make_stack(PATH=f"{grafana.parent}:{os.environ['PATH']}")
    for name in ("PROMETHEUS_PORT", "ALERTMANAGER_PORT"):
        del stack.env[name]
    with contextlib.ExitStack() as services:
        for name in ("PROMETHEUS_PORT", "ALERTMANAGER_PORT"):
            with contextlib.suppress(OSError):  # This machine has those services.
                services.enter_context(socket.create_server(("127.0.0.1", DEFAULT_PORTS[name])))
        stack.launch()
        wait_for(
            lambda: "goes on without Grafana" in stack.log() and "permission denied" in stack.log(), what=stack.log
        )
        cluster = make_cluster(directory=stack.directory, spawn_exporter="false").start(workers=0)
        wait_for(lambda: "is scraping it" in cli("doctor", cluster.address, env=stack.env).stdout)
        end(cluster.scheduler)
        assert "Dashboard at that moment" not in links(stack.slack.wait_for("test", "the scheduler died"))


def test_doctor_does_not_take_another_prometheus_for_ours(make_cluster):
    machine, ports = make_cluster(), {name: free_port() for name in DEFAULT_PORTS}
    (config := machine.home / "prometheus.yml").write_text("")
    address = f"127.0.0.1:{ports['PROMETHEUS_PORT']}"
    flags = f"--config.file={config}", f"--storage.tsdb.path={machine.home}/data", f"--web.listen-address={address}"
    machine.spawn("prometheus", *flags, python=need("prometheus"))
    wait_for(lambda: fetch(f"http://{address}/-/ready"))
    found = cli("doctor", env=machine.env | {name: str(port) for name, port in ports.items()})
    assert f"The Prometheus at http://{address} is not this stack's" in found.stdout
