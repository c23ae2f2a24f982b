"""A real Dask Gateway, with its local backend and the manual's configuration."""

import contextlib
import os
import sys
from pathlib import Path

import dask
import psutil
import pytest
import yaml
from dask_gateway import BasicAuth, Gateway

import dask_vitals
from dask_vitals.reader.observe.survey import survey
from tests.harness import bare
from tests.harness.cluster import ROOT, MiB
from tests.harness.ports import free_port
from tests.harness.stack import Slack
from tests.harness.waiting import wait_for

# Gateway's own destructor fails once it has been closed.
pytestmark = [pytest.mark.platforms, pytest.mark.filterwarnings("ignore:.*Gateway.__del__")]

LOCAL = """
c.DaskGateway.backend_class = "dask_gateway_server.backends.local.UnsafeLocalBackend"
c.DaskGateway.address = "127.0.0.1:{api}"
c.Proxy.address = "127.0.0.1:{proxy}"
c.LocalBackend.clusters_directory = "{home}/clusters"
c.LocalBackend.inherited_environment = {inherited}
c.ClusterConfig.worker_memory = "1G"
"""
BARE = """
c.ClusterConfig.scheduler_cmd = ["{python}", "-m", "distributed.cli.dask_scheduler"]
c.ClusterConfig.worker_cmd = ["{python}", "-m", "distributed.cli.dask_worker"]
"""


def test_two_users_incidents_reach_two_webhooks(make_cluster, make_stack):
    hooks = {"ada": Slack(), "grace": Slack()}
    stack = make_stack(SLACK_ROUTES=", ".join(f"user={user} {hook.url}" for user, hook in hooks.items())).start()
    site = make_cluster(directory=stack.directory, spawn_exporter="false", send_threshold="40MiB")
    del site.env["DASK_VITALS__CLUSTER"]
    site.env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    inherited, port = ["PATH", *(name for name in site.env if name.startswith("DASK_"))], free_port()
    values = yaml.safe_load((ROOT / "docs/kubernetes/gateway-values.yaml").read_text())
    config = LOCAL.format(api=free_port(), proxy=port, home=site.home, inherited=inherited)
    (site.home / "config.py").write_text(config + values["gateway"]["extraConfig"]["vitals"])
    site.spawn("gateway", "-m", "dask_gateway_server", "--config", site.home / "config.py")
    wait_for(lambda: "Dask-Gateway server started" in site.log("gateway"), what=lambda: site.log("gateway"))

    for user, hook in hooks.items():
        with Gateway(f"http://127.0.0.1:{port}", auth=BasicAuth(user)) as gateway:
            wait_for(lambda: answers(gateway), what=lambda: site.log("gateway"))
            with gateway.new_cluster() as cluster, cluster.get_client(set_as_default=False) as client:
                cluster.scale(1)
                client.submit(os.urandom, 100 * MiB).result(timeout=120)
                message = hook.wait_for(f"{user}-{cluster.name[:8]}", "a result download")
                assert f"Owner: gateway cluster `{cluster.name}`, user `{user}`" in message["text"]
    stack.settle()
    assert [len(slack.messages) for slack in (*hooks.values(), stack.slack)] == [1, 1, 0]


def test_a_cluster_with_nothing_of_ours_is_explained_on_the_clients_machine(make_cluster, tmp_path):
    site, home = (
        make_cluster(spawn_exporter="false", spike_threshold="40MiB", send_threshold="40MiB"),
        tmp_path / "home",
    )
    inherited, port = ["PATH", *(name for name in site.env if name.startswith("DASK_"))], free_port()
    python = bare.python("dask-gateway")
    config = LOCAL.format(api=free_port(), proxy=port, home=site.home, inherited=inherited) + BARE.format(python=python)
    (site.home / "config.py").write_text(config)
    site.spawn("gateway", "-m", "dask_gateway_server", "--config", site.home / "config.py")
    wait_for(lambda: "Dask-Gateway server started" in site.log("gateway"), what=lambda: site.log("gateway"))
    with (
        dask.config.set({"vitals.directory": home}),
        Gateway(f"http://127.0.0.1:{port}", auth=BasicAuth("ada")) as gateway,
    ):
        wait_for(lambda: answers(gateway), what=lambda: site.log("gateway"))
        with gateway.new_cluster() as cluster, cluster.get_client(set_as_default=False) as client:
            cluster.scale(1)
            assert client.run_on_scheduler(eval, "__import__('importlib.util').util.find_spec('dask_vitals')") is None
            scheduler = psutil.Process(client.run_on_scheduler(os.getpid))
            dask_vitals.watch(client)
            client.submit(os.urandom, 100 * MiB).result(timeout=120)
            wait_for(lambda: home.is_dir() and survey(home).incidents)
            assert dask_vitals.report(client).jobs[0]["site"].startswith("test_gateway.py:")
    wait_for(lambda: survey(home).runs[0][0].closed)
    with contextlib.suppress(psutil.NoSuchProcess):  # Gateway is ended before it gets to that.
        scheduler.kill()
    found = survey(home, jobs=True)
    assert [(incident.kind, incident.cause) for incident in found.incidents] == [("memory_spike", "result_gather")]
    assert [account.job.state for account in found.accounts] == ["finished"]


def answers(gateway):
    try:
        return gateway.list_clusters() == []
    except Exception:  # Until its proxy has a route.
        return False
