"""One message that names the cause and the fix, and the scheduler carries on."""

import os
import socket
import subprocess
import sys

import dask.config
import pytest

from dask_vitals import settings
from tests.harness.cluster import MiB, clean_env, cli
from tests.harness.waiting import wait_for


def load(**values):
    with dask.config.set({"vitals": values}):
        return settings.load()


def test_settings_are_written_as_dask_writes_them():
    loaded, problems = load(
        spike_threshold="500 MB",
        cluster=2024,
        gc_relief="Yes",
        guard={"max-tasks": "1e6", "max_result_size": "AUTO"},
        **{"stall-threshold": "500ms"},
    )
    assert problems == []
    assert (loaded.spike_threshold, loaded.stall_threshold, loaded.cluster) == (500_000_000, 0.5, "2024")
    assert (loaded.gc_relief, loaded.guard_max_tasks, loaded.guard_max_result_size) == (True, 1_000_000, "auto")


@pytest.mark.parametrize(
    ("name", "value"),
    [("spike-threshold", v) for v in ("lots", "MiB", -5, 0, True, "1,5GB", [1])]
    + [("stall-threshold", v) for v in ("soon", "-1s", float("nan"), "3 parsecs")]
    + [("port", 70000), ("port", "http"), ("port", 80.5), ("spawn-exporter", "maybe"), ("directory", {"a": 1})],
)
def test_a_wrong_value_is_named_and_its_default_is_used(name, value):
    loaded, (problem,) = load(**{name: value})
    assert loaded == settings.Settings()
    assert f"vitals.{name} " in problem
    assert "Set it to" in problem


def test_a_misspelt_setting_gets_a_suggestion():
    assert load(spike_treshold="1GiB")[1] == [
        "vitals.spike-treshold is not a setting. Did you mean vitals.spike-threshold?"
    ]


@pytest.mark.parametrize("mistake", ["setting", "folder", "port"])
def test_the_scheduler_carries_on(make_cluster, tmp_path, mistake):
    (tmp_path / "file").touch()
    with socket.create_server(("127.0.0.1", 0)) as busy:
        wrong, words = {
            "setting": ({"spike_threshold": "lots"}, "DASK_VITALS__SPIKE_THRESHOLD"),
            "folder": ({"directory": tmp_path / "file" / "inside"}, "Set vitals.directory"),
            "port": ({"port": busy.getsockname()[1]}, "already in use. Set vitals.port"),
        }[mistake]
        cluster = make_cluster(**wrong).start(workers=0)
        (line,) = wait_for(cluster.complaints)
        assert words in line
        assert cluster.client().nthreads() == {}
        assert "Traceback" not in cluster.log()
        if mistake != "folder":
            result = cli("serve", env=cluster.env)
            assert result.returncode == 1
            assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("change", "lost"),
    [("del scheduler.handlers['who_has']", "handlers"), ("scheduler.rpc.occupied = Unlisted(set)", "wire")],
)
def test_when_dask_changes_a_hook_the_rest_goes_on(make_cluster, tmp_path, change, lost):
    changed = tmp_path / "changed.py"
    changed.write_text(
        "import collections\nclass Unlisted(collections.defaultdict):\n"
        f"    def values(self): return [None]\ndef dask_setup(scheduler):\n    {change}\n"
        "    import dask_vitals; dask_vitals.dask_setup(scheduler)\n"
        "    scheduler.rpc.occupied = collections.defaultdict(set)\n"
    )
    cluster = make_cluster(spike_threshold="32MiB").start(workers=1, preload=(changed,))
    client = cluster.client()
    client.submit(len, os.urandom(60 * MiB), pure=False).result()
    verdicts = [(spike.cause, spike.client) for spike in cluster.wait_for_incidents("memory_spike")]
    if lost == "wire":  # Then what arrives before the handler runs is unknown.
        verdicts = [verdict for verdict in verdicts if verdict != ("unknown", None)]
    assert verdicts == [("graph_data", client.id)]
    cluster.wait_for_metric("probe_hook_active", lambda active: active == 0, hook=lost)
    assert len([line for line in cluster.complaints() if f"the {lost} hook is off" in line]) == 1
    assert (
        f"The {lost} hook is off"
        in cli(
            "doctor",
            cluster.address,
            env=cluster.env
            | {"PROMETHEUS_PORT": str(cluster.dashboard_port), "ALERTMANAGER_PORT": str(cluster.dashboard_port)},
        ).stdout
    )


def test_a_hook_that_fails_while_running_passes_the_call_on(make_cluster):
    def break_sizes():
        from dask_vitals.probe.taps import graphs

        graphs.frame_bytes = None

    cluster = make_cluster().start(workers=1)
    client = cluster.client()
    client.run_on_scheduler(break_sizes)
    assert [client.submit(abs, -number).result() for number in range(3)] == [0, 1, 2]
    (line,) = cluster.complaints()
    assert "the graph hook is off" in line


def test_importing_the_package_and_its_command_is_cheap():
    program = "import sys, dask_vitals, dask_vitals.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True, env=clean_env()).split()
    assert not {"dask", "distributed", "rich", "prometheus_client", "psutil", "plotly"} & set(loaded)


def test_everything_imports_without_what_windows_lacks():
    program = """
import importlib, os, pkgutil, sys, time, types
import click, distributed, dotenv, jinja2, plotly.offline, prometheus_client, rich.console, rich.live, dask_vitals
import rich.panel, rich.table, sysconfig
sysconfig.get_paths()
sys.platform = "win32"
sys.modules.update(fcntl=None, resource=None, pwd=None, msvcrt=types.ModuleType("msvcrt"))
for name in "pread pwrite fork register_at_fork getuid geteuid sysconf O_NOFOLLOW O_NONBLOCK killpg".split():
    delattr(os, name)
for module in pkgutil.walk_packages(dask_vitals.__path__, "dask_vitals."):
    if not module.name.endswith("__main__"):
        print(importlib.import_module(module.name).__name__)
"""
    assert "dask_vitals.probe.lifecycle" in subprocess.check_output([sys.executable, "-c", program], text=True)
