"""What doctor makes of the machine and of Grafana's answers. The answers are written here: no Grafana is run."""

import pytest

from dask_vitals.commands.doctor import grafana, machine
from dask_vitals.commands.stack.environment import Environment
from dask_vitals.commands.stack.running import RunningStack
from tests.harness.cluster import ROOT

BOARDS = [{"uid": f"dask-vitals-{path.stem}"} for path in (ROOT / "dashboards/json").glob("*.json")]
WELL = {"health": (200, {"database": "ok"}), "search": (200, BOARDS), "query": (200, {})}


@pytest.mark.parametrize(
    ("answers", "level", "words"),
    [
        ({}, "ok", "has every dashboard"),
        ({"health": (0, None)}, "ok", "No Grafana answers"),
        ({"health": (503, None)}, "fault", "not healthy"),
        ({"search": (401, None)}, "ok", "asks for a login"),
        ({"search": (200, BOARDS[1:])}, "fault", BOARDS[0]["uid"]),
        ({"query": (502, None)}, "fault", "does not reach Prometheus"),
    ],
)
def test_grafana(monkeypatch, answers, level, words):
    monkeypatch.setattr(grafana, "_get", lambda _, url: (WELL | answers)[url.partition("?")[0].rpartition("/")[2]])
    assert [(finding.level, words in finding.text) for finding in grafana.check(RunningStack(Environment({})))] == [
        (level, True)
    ]


def test_a_proxy_that_alertmanager_lacks_is_named_without_its_password():
    (finding,) = machine.check_proxy(Environment({"https_proxy": "http://me:hunter2@proxy:3128"}), False)
    assert (finding.level, finding.text.partition(" here")[0]) == ("advice", "https_proxy is http://proxy:3128")
    assert list(machine.check_proxy(Environment({"NO_PROXY": "x"}), False)) == []


def test_a_strict_umask_and_selinux_are_named(tmp_path, monkeypatch):
    (tmp_path / "alerts").mkdir()
    for name in ("alerts/rules.yml", "docker-compose.yml", "enforce"):
        (tmp_path / name).write_text("1")
        (tmp_path / name).chmod(0o640)
    monkeypatch.setattr(machine, "_SELINUX", tmp_path / "enforce")
    umask, selinux = machine.check_checkout(tmp_path)
    assert ("umask" in umask.text, "SELinux" in selinux.text) == (True, True)


@pytest.mark.parametrize(("port", "level"), [(9786, "ok"), (9999, "advice")])
def test_docker_desktop_needs_the_hosts_exporter(monkeypatch, port, level):
    monkeypatch.setattr(machine, "_is_docker_desktop", lambda: True)
    (finding,) = machine.check_docker(Environment({}), [{"served": True, "exporter_port": port, "exporter_token": ""}])
    assert (finding.level, "Docker Desktop" in finding.text) == (level, True)
