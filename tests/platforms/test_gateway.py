"""A real Dask Gateway, with its local backend and the manual's configuration."""

import os
import sys
from pathlib import Path

import pytest
import yaml
from dask_gateway import BasicAuth, Gateway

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


def answers(gateway):
    try:
        return gateway.list_clusters() == []
    except Exception:  # Until its proxy has a route.
        return False
