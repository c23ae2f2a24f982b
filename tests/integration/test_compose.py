"""The real docker-compose.yml and Dockerfile, on stand-in images. Grafana is checked but never started."""

import contextlib
import ipaddress
import json
import os
import re
import shutil
import subprocess
import sys
import time
import uuid
from functools import cached_property
from urllib.parse import urlencode
from urllib.request import Request

import pytest
import yaml

from dask_vitals.commands.stack.access import Access, authorization
from dask_vitals.commands.stack.environment import DEFAULT_PORTS, Environment
from dask_vitals.commands.stack.places import Places
from dask_vitals.commands.stack.site import Site
from tests.harness import bare, images
from tests.harness.cluster import ROOT, MiB, clean_env, cli
from tests.harness.metrics import Scrape, direct, fetch
from tests.harness.ports import free_port
from tests.harness.stack import Slack, without_proxies
from tests.harness.strangers import answers_without_a_password, readable_files
from tests.harness.waiting import need, wait_for

SERVICES = ("exporter", "prometheus", "alertmanager")


def compose_command():
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            version = subprocess.run([*command, "version", "--short"], capture_output=True, text=True).stdout
            if version[:1].isdigit() and not version.startswith("1."):
                return command
    return need("Compose v2")


class Compose:
    def __init__(self, checkout=ROOT, **settings):
        self.checkout = checkout
        self.name = f"vitals-test-{uuid.uuid4().hex[:8]}"
        self.ports = {name: free_port() for name in DEFAULT_PORTS}
        self.env = without_proxies(
            clean_env(DOCKER_BUILDKIT="0", **self.ports, **{"VITALS_HOST_PORT": free_port()} | settings)
        )

    def __call__(self, *arguments):
        command = [*compose_command(), "--env-file", os.devnull, "--project-name", self.name, *arguments]
        result = subprocess.run(command, cwd=self.checkout, env=self.env, capture_output=True, text=True, timeout=280)
        assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
        return result.stdout

    @cached_property
    def login(self):
        """With the password that it shows at its start."""
        password = wait_for(lambda: re.search(r"with the password (\w+)", self("logs", "exporter")))[1]
        return {"Authorization": authorization(password)}

    def fetch(self, port_name, path):
        return fetch(f"http://127.0.0.1:{self.ports[port_name]}{path}", headers=self.login)

    def messages(self, cluster):
        received = json.loads(self.fetch("VITALS_INBOX_PORT", "/messages.json"))
        return [message for message in received if message["title"].startswith(f"{cluster}:")]

    def wait_for(self, cluster, words):
        def seen():
            return self("logs", "--tail", "10"), self.messages(cluster)

        return wait_for(lambda: [m for m in self.messages(cluster) if words in m["title"]], 120, seen)[0]

    def query(self, expression):
        answer = self.fetch("PROMETHEUS_PORT", f"/api/v1/query?{urlencode({'query': expression})}")
        return json.loads(answer)["data"]["result"]


def test_the_defaults_are_pinned_official_and_safe(tmp_path):
    config = json.loads(Compose()("--profile", "demo", "config", "--format", "json"))
    services = config["services"]
    assert [services[name]["image"] for name in ("prometheus", "alertmanager", "grafana")] == [
        "prom/prometheus:v3.14.0",
        "prom/alertmanager:v0.34.0",
        "grafana/grafana:12.4.11",
    ]
    for name, service in services.items():
        assert "healthcheck" in service or name in ("demo", "config", "alertmanager-config")
        assert not service.get("privileged")
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        for mount in (mount for mount in service["volumes"] if mount["type"] == "bind"):
            assert mount["read_only"]
            assert os.path.exists(mount["source"])
            assert mount["source"].startswith(str(ROOT)) or mount["source"] == "/var/tmp"

    assert "prometheus" in services["grafana"]["environment"]["NO_PROXY"].split(",")
    on_a_mac = Compose(__CF_USER_TEXT_ENCODING="0x1F5:0:0")("config", "--format", "json")
    assert json.loads(on_a_mac)["services"]["exporter"]["volumes"][0]["source"] == "/private/var/tmp"

    # Grafana's entrypoint, with the start of Grafana itself swapped for printing its settings.
    places = Places(list, tmp_path, tmp_path, tmp_path, tmp_path, "a", "b", "c")
    Site(places, Access("it's $afe"), Environment({}), set())
    script = services["grafana"]["entrypoint"][2].replace("/site", str(tmp_path)).replace("/run.sh", "env")
    printed = subprocess.check_output(["sh", "-c", script], env={"PATH": os.defpath}, text=True).splitlines()
    assert {"GF_SECURITY_ADMIN_USER=vitals", "GF_SECURITY_ADMIN_PASSWORD=it's $afe", "VITALS_PASSWORD=it's $afe"} < set(
        printed
    )
    assert services["grafana"]["environment"]["GF_AUTH_ANONYMOUS_ENABLED"] == "false"
    assert [name for name, service in services.items() if "grafana" in service.get("depends_on", ())] == []


@pytest.fixture(scope="module")
def docker():
    return images.engine()


def host_of(docker):
    """What host.docker.internal is."""
    bridge = docker.networks.get("bridge").attrs["IPAM"]["Config"][0]
    return bridge.get("Gateway") or str(ipaddress.ip_network(bridge["Subnet"])[1])


def private_checkout(path):
    """As git makes one under umask 077."""
    shutil.copytree(
        ROOT, path, ignore=shutil.ignore_patterns(".*_cache", ".git", ".tools", ".venv*", ".env", "__pycache__")
    )
    subprocess.run(["chmod", "-R", "go=", path], check=True)
    return path


@pytest.fixture(scope="module")
def compose(docker, tmp_path_factory):
    home, _ = tmp_path_factory.mktemp("compose"), [need("busybox"), need("prometheus"), Compose()]
    wheels = ROOT / ".tools" / f"wheels-{sys.version_info[0]}.{sys.version_info[1]}"
    download = [sys.executable, "-m", "pip", "wheel", "-q", "-w", wheels, "-f", wheels, "pip", "hatchling", ROOT]
    subprocess.run(download, check=True)
    for own in wheels.glob("dask_vitals-*"):
        own.unlink()
    (home / "targets").mkdir()
    (home / "tmp").mkdir()
    compose = Compose(
        private_checkout(home / "checkout"),
        PYTHON_IMAGE=images.python_image(docker, wheels),
        PROMETHEUS_IMAGE=images.server_image(docker, "prometheus", need("prometheus")),
        ALERTMANAGER_IMAGE=images.server_image(docker, "alertmanager", need("alertmanager", "prometheus-alertmanager")),
        VITALS_IMAGE=f"dask-vitals-test/exporter:{uuid.uuid4().hex[:8]}",
        VITALS_RECORDINGS=home / "tmp",
        VITALS_TARGETS_FOLDER=home / "targets",
        VITALS_TARGETS="wrong:port",
        VITALS_SCHEDULERS=f"tcp://localhost:{free_port()}",
        VITALS_PUSH_TOKEN="push-secret",
        VITALS_PUSH_PORT=free_port(),
        # The inbox stands in for Slack, reached as a webhook would be.
        SLACK_WEBHOOK_URL=" 'http://exporter:9788/services/very-secret'\r",
    )
    compose.home = home
    try:
        compose("build", "exporter")
        compose("up", "--detach", "--wait", *SERVICES)
        yield compose
    finally:
        compose("--profile", "demo", "down", "--volumes", "--timeout", "2")
        if docker.images.list(compose.env["VITALS_IMAGE"]):
            docker.images.remove(compose.env["VITALS_IMAGE"], force=True)


@pytest.mark.containers
def test_it_builds_and_starts_from_a_private_checkout(compose):
    """It comes first, since the first test's time limit also covers the build."""
    assert set(compose("ps", "--services", "--status", "running").split()) == set(SERVICES)


@pytest.mark.containers
def test_the_demo_profile_gets_a_containers_incidents_to_slack(compose):
    compose("--profile", "demo", "up", "--detach", "demo")
    assert "Client `notebook` sent 320 MiB" in compose.wait_for("demo", "data inside a task graph")["text"]
    assert "Client `nightly-report` fetched 320 MiB" in compose.wait_for("demo", "a result download")["text"]
    assert "s in garbage collection" in compose.wait_for("demo", "in garbage collection")["text"]
    assert "<code>nightly-report</code>" in compose.fetch("VITALS_INBOX_PORT", "/")
    compose("--profile", "demo", "stop", "demo")
    state = 'dask_vitals_scheduler_state{dask_cluster="demo"}'
    wait_for(lambda: compose.query(f"{state} == 0"), what=lambda: (compose.query(state), compose.messages("demo")))
    compose("--profile", "demo", "rm", "--force", "demo")


@pytest.mark.containers
def test_a_scheduler_on_the_host_appears_by_itself(compose, make_cluster):
    assert list((compose.home / "tmp").iterdir()) == []
    directory = compose.home / "tmp" / "dask-vitals-1000"
    cluster = make_cluster(directory=directory, cluster="laptop", memory_limit="1GiB").start(workers=1)
    if os.geteuid() == 0:  # The container's root must read another user's private files.
        for path in (directory, *directory.iterdir()):
            os.chown(path, 1000, 1000)
    cluster.client("me").submit(os.urandom, 200 * MiB).result()
    message = compose.wait_for("laptop", "a result download")
    assert "Client `me` fetched 200 MiB" in message["text"]
    runbook = f"http://localhost:{compose.ports['VITALS_DOCS_PORT']}/docs/runbooks/DaskSchedulerResultSpike"
    assert f"<{runbook}|Runbook>" in message["text"]
    assert "Reduce" in fetch(runbook.replace("localhost", "127.0.0.1"), headers=compose.login)
    cluster.scheduler.kill()
    compose.wait_for("laptop", "the scheduler died")


@pytest.mark.containers
def test_another_account_reads_nothing_and_silences_nothing(compose, docker):
    published = [f"127.0.0.1:{port}" for name, port in compose.ports.items() if name != "GRAFANA_PORT"]
    network = docker.networks.get(f"{compose.name}_default").attrs["Containers"].values()
    hosts = {found["Name"].split("-")[-2]: found["IPv4Address"].partition("/")[0] for found in network}
    inside = [f"{hosts['exporter']}:{port}" for port in (9093, 9787, 9788, 9789)]
    inside += [f"{hosts['prometheus']}:9090", f"{hosts['alertmanager']}:9093"]
    assert answers_without_a_password(published + inside) == {401}
    assert readable_files(docker.volumes.get(f"{compose.name}_site").attrs["Mountpoint"]) == []
    password = re.search(r"with the password (\w+)", compose("logs", "exporter"))[1]
    assert password not in compose("top") + compose("config")


@pytest.mark.containers
@pytest.mark.costly
def test_a_remote_sidecar_that_is_cut_off_is_lost_and_found_again(compose, docker):
    image, network = compose.env["VITALS_IMAGE"], docker.networks.get(f"{compose.name}_default")
    volume = docker.volumes.create()
    shared = {"detach": True, "volumes": [f"{volume.name}:/recordings"]}
    settings = {
        "DASK_VITALS__DIRECTORY": "/recordings",
        "DASK_VITALS__CLUSTER": "far",
        "DASK_VITALS__SPAWN_EXPORTER": "false",
    }
    command = ["dask", "scheduler", "--preload", "dask_vitals", "--host", "127.0.0.1"]
    scheduler = docker.containers.run(image, command, environment=settings, network_mode="none", **shared)
    sidecar = docker.containers.run(
        image, environment=settings, network=network.name, name=f"{compose.name}-far", **shared
    )
    lost = 'ALERTS{alertname="DaskSchedulerLost",dask_cluster="far"}'
    try:
        (compose.home / "targets" / "nodes.txt").write_text(f"{sidecar.name}\r\n")
        wait_for(lambda: compose.query('count_over_time(dask_vitals_phase_active{dask_cluster="far"}[1m]) > 1'))
        network.disconnect(sidecar)
        assert "it was in the phase `idle` and used" in compose.wait_for("far", "lost contact")["text"]
        network.connect(sidecar)
        wait_for(lambda: not compose.query(lost))
        compose.wait_for("far", "correction: the scheduler was not lost")
    finally:
        for container in (scheduler, sidecar):
            container.remove(force=True)
        volume.remove()


@pytest.mark.containers
def test_with_an_empty_mount_a_proxy_and_alertmanager_down_the_hosts_incident_still_arrives(
    compose, docker, make_cluster, tmp_path
):
    host = host_of(docker)
    proxy, cluster = Slack(host), make_cluster(cluster="desktop", host=host, send_threshold="40MiB").start(workers=1)
    (tmp_path / "empty").mkdir()
    images = {name: value for name, value in compose.env.items() if name.endswith("_IMAGE")}
    settings = {"VITALS_RECORDINGS": tmp_path / "empty", "SLACK_WEBHOOK_URL": "http://slack.invalid/hook"}
    desktop = Compose(compose.checkout, VITALS_HOST_PORT=cluster.port, **images, **settings)
    desktop.env["http_proxy"] = proxy.address.replace(host, "localhost")
    try:
        desktop("up", "--detach", "--wait", *SERVICES)
        desktop("stop", "alertmanager")
        cluster.client("me").submit(os.urandom, 80 * MiB).result()
        wait_for(lambda: desktop.query('ALERTS{dask_cluster="desktop"}'), what=lambda: desktop("logs"))
        desktop("start", "alertmanager")
        assert "Client `me` fetched 80 MiB" in proxy.wait_for("desktop", "a result download")["text"]
        assert proxy.requested == ["http://slack.invalid/hook"]
    finally:
        desktop("down", "--volumes", "--timeout", "1")
        proxy.close()


@pytest.mark.containers
def test_an_address_is_enough(compose, docker, tmp_path):
    settings = {"spike_threshold": "40MiB", "send_threshold": "40MiB", "memory_limit": "400MiB", "linger": "60s"}
    host, port = host_of(docker), compose.env["VITALS_SCHEDULERS"].rpartition(":")[2]
    with contextlib.closing(
        bare.BareCluster(tmp_path, {"TMPDIR": tmp_path}, cluster="bare", host=host, **settings)
    ) as cluster:
        cluster.host, cluster.address = host, f"tcp://{host}:{port}"
        cluster.start(workers=1, worker_options=("--memory-limit", "500MiB"))
        wait_for(lambda: "Watching cluster bare through its exporter" in compose("logs", "exporter"))
        bare.provoke_everything(cluster, compose)


PUSHING_NODE = """
echo push-secret > /tmp/token
dask scheduler --preload dask_vitals --host 127.0.0.1 --dashboard-address 127.0.0.1:0 & echo $! > /tmp/pid
dask worker 127.0.0.1:8786 --no-nanny --nthreads 1 --no-dashboard
sleep 600
"""
FETCH = "import os, distributed; distributed.Client('127.0.0.1:8786', name='{}').submit(os.urandom, 10**8).result()"


@pytest.mark.containers
@pytest.mark.parametrize("cut_seconds", [0, pytest.param(120, marks=pytest.mark.lengthy)])
@pytest.mark.costly
def test_a_container_that_cannot_be_scraped_pushes_through_a_cut_and_leaves_an_archive(
    compose, docker, tmp_path, cut_seconds
):
    name, network = f"pushing-{cut_seconds}", docker.networks.get(f"{compose.name}_default")
    settings = {"CLUSTER": name, "SEND_THRESHOLD": "40MiB", "STALL_THRESHOLD": "2m", "ARCHIVE": "file:///archive"}
    settings |= {"PUSH__URL": "http://exporter:9789/api/v1/write", "PUSH__TOKEN_FILE": "/tmp/token"}
    node = docker.containers.run(
        compose.env["VITALS_IMAGE"],
        ["sh", "-c", PUSHING_NODE],
        environment={f"DASK_VITALS__{key}": value for key, value in settings.items()}
        | {"DASK_VITALS__LABELS__TEAM": "climate", "no_proxy": "*"},
        volumes=[f"{tmp_path}:/archive"],
        network=network.name,
        user=os.getuid(),
        detach=True,
    )
    try:
        wait_for(lambda: compose.query(f'dask_vitals_workers{{dask_cluster="{name}"}} == 1'), what=node.logs)
        assert node.exec_run(["python", "-c", FETCH.format("before")]).exit_code == 0
        assert "Owner: team `climate`" in compose.wait_for(name, "a result download")["text"]

        network.disconnect(node)
        until = time.time() + cut_seconds
        assert node.exec_run(["python", "-c", FETCH.format("during")]).exit_code == 0
        wait_for(lambda: b"Cannot push" in node.logs() and time.time() > until, 120 + cut_seconds, node.logs)
        network.connect(node)
        wait_for(lambda: any("`during`" in message["text"] for message in compose.messages(name)))

        node.exec_run(["sh", "-c", "kill -9 $(cat /tmp/pid)"])
        compose.wait_for(name, "the scheduler died")
        wait_for(lambda: list(tmp_path.glob("*.vitals")) and not list(tmp_path.glob("*.running")))
    finally:
        node.remove(force=True)
    incidents = json.loads(cli("explain", f"file://{tmp_path}", "--json").stdout)["incidents"]
    assert [incident["kind"] for incident in incidents] == ["memory_spike", "memory_spike", "death"]
    assert len([message for message in compose.messages(name) if "lost" not in message["title"]]) == 3


SCATTER = """
from distributed import Client
pieces = [bytes([number]) * 100 * 2**20 for number in range(6)]
Client("scheduler:8786", name="culprit").scatter(pieces, direct=False, hash=False)
"""


@pytest.mark.containers
@pytest.mark.costly
def test_the_manuals_sidecar_recipe_tells_a_stop_from_an_oom_kill(compose, tmp_path):
    manual = (ROOT / "docs/clusters.md").read_text()
    recipe = yaml.safe_load(re.search(r"## A container with a sidecar\s+```yaml(.*?)```", manual, re.S)[1])
    port, image = free_port(), compose.env["VITALS_IMAGE"]
    recipe["services"]["scheduler"].update(image=image, mem_limit="400m", memswap_limit="400m")
    recipe["services"]["vitals"].update(image=image, ports=[f"127.0.0.1:{port}:9786"])
    (tmp_path / "compose.yml").write_text(yaml.safe_dump(recipe))
    project = Compose(COMPOSE_FILE=tmp_path / "compose.yml")
    try:
        project("up", "--detach")
        wait_for(lambda: Scrape(port)("scheduler_up"), what=lambda: project("logs"))
        project("stop", "scheduler")
        wait_for(lambda: Scrape(port)("scheduler_state") == 0, what=lambda: project("logs"))
        assert Scrape(port)("incidents_total", kind="death") == 0

        project("start", "scheduler")
        wait_for(lambda: Scrape(port)("scheduler_up"), what=lambda: project("logs"))
        project("exec", "--detach", "vitals", "python", "-c", SCATTER)
        wait_for(
            lambda: Scrape(port)("incidents_total", kind="oom_kill", cause="scatter"), 120, lambda: project("logs")
        )
    finally:
        project("down", "--volumes", "--timeout", "1")


@pytest.mark.containers
def test_history_and_silences_survive_and_the_webhook_is_in_no_log(compose):
    logs = compose("logs")
    assert "Skipping 'wrong:port' in VITALS_TARGETS" in logs
    assert "very-secret" not in logs
    tested = cli("test-alert", env=compose.env | {"SLACK_WEBHOOK_URL": ""})
    assert "The webhook accepted" in tested.stdout, tested.stderr
    silences = f"http://127.0.0.1:{compose.ports['ALERTMANAGER_PORT']}/api/v2/silences"
    silence = {
        "matchers": [{"name": "dask_cluster", "value": "noisy", "isRegex": False}],
        "createdBy": "test",
        "comment": "kept",
    }
    silence |= {"startsAt": "2020-01-01T00:00:00Z", "endsAt": "2100-01-01T00:00:00Z"}
    direct.open(Request(silences, json.dumps(silence).encode(), compose.login | {"Content-Type": "application/json"}))
    (compose.home / "targets" / "nodes.txt").unlink(missing_ok=True)
    wait_for(lambda: compose.query("dask_vitals_exporter_unreadable_recordings"))
    before = time.time()
    compose("down")
    compose("up", "--detach", "--wait", *SERVICES)
    assert "kept" in fetch(silences, headers=compose.login)
    wait_for(lambda: compose.query(f"dask_vitals_exporter_unreadable_recordings @ {before}"))
