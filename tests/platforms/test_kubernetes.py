"""The manifests on a real API server. It has no node, so no pod runs."""

import asyncio
import json
import os
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from dask_gateway_server.backends.kubernetes.backend import KubeClusterConfig
from dask_gateway_server.backends.kubernetes.controller import KubeController
from traitlets.config import Config

from tests.harness.cluster import ROOT, Cluster
from tests.harness.ports import free_port
from tests.harness.waiting import need, wait_for

pytestmark = pytest.mark.platforms

MANIFESTS = {path.stem: yaml.safe_load(path.read_text()) for path in (ROOT / "docs/kubernetes").glob("*.yaml")}
QUOTA = {"requests.cpu": "99", "limits.cpu": "99", "requests.memory": "99Gi", "limits.memory": "99Gi"}


class Api:
    def __init__(self, programs):
        home, self._token, self._port = programs.home, secrets.token_hex(16), free_port()
        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._certificate = home / "apiserver.crt"
        (home / "users").write_text(f"{self._token},tester,1,system:masters\n")
        subprocess.run([need("openssl"), "genrsa", "-out", home / "key"], check=True, capture_output=True)
        etcd = {"data-dir": home / "etcd", "listen-peer-urls": peer}
        etcd |= dict.fromkeys(("listen-client-urls", "advertise-client-urls"), store)
        server = {"etcd-servers": store, "secure-port": self._port, "cert-dir": home, "token-auth-file": home / "users"}
        server |= dict.fromkeys(("bind-address", "advertise-address"), "127.0.0.1")
        server |= dict.fromkeys(("service-account-key-file", "service-account-signing-key-file"), home / "key")
        server |= {"service-account-issuer": "test", "endpoint-reconciler-type": "none"}
        server |= {"disable-admission-plugins": "ServiceAccount"}
        for name, flags in (("etcd", etcd), ("kube-apiserver", server)):
            programs.spawn(name, *(f"--{flag}={value}" for flag, value in flags.items()), python=need(name))
        wait_for(lambda: self("GET", "/readyz")[0] == 200, what=lambda: programs.log("kube-apiserver")[-3000:])

    def __call__(self, method, path, body=None):
        trusting = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self._certificate))
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        url = f"https://127.0.0.1:{self._port}{path}?fieldValidation=Strict"
        request = urllib.request.Request(url, body and json.dumps(body).encode(), headers, method=method)
        try:
            answer = urllib.request.build_opener(urllib.request.ProxyHandler({}), trusting).open(request, timeout=60)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            return answer.status, answer.read().decode()

    def create_pod(self, spec):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "pod-"}, "spec": spec}
        return self("POST", "/api/v1/namespaces/team/pods", pod)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    programs = Cluster(tmp_path_factory.mktemp("kubernetes"))
    try:
        api = Api(programs)
        assert api("POST", "/api/v1/namespaces", {"metadata": {"name": "team"}})[0] == 201
        quotas = "/api/v1/namespaces/team/resourcequotas"
        quota = json.loads(api("POST", quotas, {"metadata": {"name": "all"}, "spec": {"hard": QUOTA}})[1])
        # The controller that would do this does not run.
        quota["status"] = {"hard": QUOTA, "used": dict.fromkeys(QUOTA, "0")}
        assert api("PUT", f"{quotas}/all/status", quota)[0] == 200
        wait_for(lambda: "must specify limits" in api.create_pod({"containers": [{"name": "a", "image": "a"}]})[1])
        yield api
    finally:
        programs.close()


@pytest.mark.parametrize("name", sorted(name for name, manifest in MANIFESTS.items() if "kind" in manifest))
def test_a_manifest_is_accepted_with_no_unknown_field(api, name):
    manifest, folder = MANIFESTS[name], Path(os.environ.get("VITALS_CRDS", ROOT.parent / "shared/kubernetes-crds"))
    if not (found := list(folder.glob(f"{name}*.yaml"))):
        pytest.skip(f"VITALS_CRDS has no resource definition {name}*.yaml")
    definition = yaml.safe_load(found[0].read_text().replace("- =\n", '- "="\n'))  # PyYAML trips on a bare one.
    assert api("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)[0] == 201
    path = f"/apis/{manifest['apiVersion']}/namespaces/team/{definition['spec']['names']['plural']}"
    wait_for(lambda: api("GET", path)[0] == 200)
    status, answer = api("POST", path, manifest)
    assert status == 201, answer


@pytest.mark.parametrize("part", ["scheduler", "worker"])
def test_a_dask_clusters_pod_passes_the_quota_and_has_one_container_to_get_logs_from(api, part):
    status, answer = api.create_pod(MANIFESTS["daskcluster"]["spec"][part]["spec"])
    assert status == 201, answer
    assert len(json.loads(answer)["spec"]["containers"]) == 1


def test_the_pod_that_gateway_makes_of_our_values_passes_the_quota_and_names_its_owner(api):
    values, config = MANIFESTS["gateway-values"]["gateway"], Config()
    exec(values["extraConfig"]["vitals"], {"c": config})
    chosen = config.Backend.cluster_options.get_configuration({}, SimpleNamespace(name="ada"))
    cluster = KubeClusterConfig(
        config=config,
        scheduler_extra_pod_config=values["backend"]["scheduler"]["extraPodConfig"],
        scheduler_extra_container_config=values["backend"]["scheduler"]["extraContainerConfig"],
        **chosen,
    )

    async def make_pod():
        controller = KubeController(api_url="http://gateway", gateway_instance="test")
        return controller.make_pod("team", "abc", SimpleNamespace(**cluster.to_dict()))

    status, answer = api.create_pod(asyncio.run(make_pod())["spec"])
    assert status == 201, answer
    scheduler, _ = json.loads(answer)["spec"]["containers"]
    assert scheduler["args"][:4] == ["dask", "scheduler", "--preload", "dask_vitals"]
    variables = {variable["name"]: variable.get("value") for variable in scheduler["env"]}
    assert (variables["DASK_VITALS__LABELS__USER"], variables["DASK_GATEWAY_CLUSTER_NAME"]) == ("ada", "team.abc")
    assert variables["DASK_VITALS__DIRECTORY"] == "/vitals/recordings"
