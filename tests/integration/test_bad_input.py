"""One message that names the cause and the fix, and the scheduler carries on."""

import os
import socket
import subprocess
import sys

import pytest

from tests.harness.cluster import MiB, clean_env, cli
from tests.harness.waiting import wait_for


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


MOVED = """
import sys, types, distributed.scheduler
def dask_setup(scheduler):
    # Dask's own functions keep the old module's globals.
    without = types.ModuleType("distributed.scheduler")
    vars(without).update(vars(distributed.scheduler))
    del without.heartbeat_interval
    sys.modules[without.__name__] = distributed.scheduler = without
    import dask_vitals; dask_vitals.dask_setup(scheduler)
"""


def test_a_name_that_dask_has_moved_switches_off_one_signal(make_cluster, tmp_path):
    (changed := tmp_path / "changed.py").write_text(MOVED)
    cluster = make_cluster().start(workers=1, preload=(changed,))
    assert cluster.client().submit(abs, -1).result() == 1
    scrape = cluster.wait_for_metric("probe_hook_active", lambda active: active == 0, hook="stuck_work")
    assert [hook.labels["hook"] for hook in scrape.all("probe_hook_active") if not hook.value] == ["stuck_work"]
    cluster.wait_for_metric("jobs_total", state="finished")


def test_a_hook_that_fails_while_running_passes_the_call_on(make_cluster):
    def break_sizes():
        from dask_vitals.scheduler.taps import graphs

        graphs.frame_bytes = None

    cluster = make_cluster().start(workers=1)
    client = cluster.client()
    client.run_on_scheduler(break_sizes)
    assert [client.submit(abs, -number).result() for number in range(3)] == [0, 1, 2]
    passed_over, switched_off = cluster.complaints()
    assert "the graph hook met an error, and stays on" in passed_over
    assert "the graph hook is off" in switched_off
    assert "in _entered" in cluster.log()


def test_importing_the_package_and_its_command_is_cheap():
    program = "import sys, dask_vitals, dask_vitals.commands.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True, env=clean_env()).split()
    assert not {"dask", "distributed", "rich", "prometheus_client", "psutil", "plotly"} & set(loaded)


def test_everything_imports_without_what_windows_lacks():
    program = """
import importlib, os, pkgutil, sys, time, types
import click, distributed, dotenv, jinja2, plotly.offline, prometheus_client, rich.console, rich.live, dask_vitals
import rich.panel, rich.table, sysconfig
sysconfig.get_paths()
sys.platform = "win32"
sys.modules.update(fcntl=None, resource=None, pwd=None, grp=None, msvcrt=types.ModuleType("msvcrt"))
for name in "pread pwrite fork register_at_fork getuid geteuid sysconf O_NOFOLLOW O_NONBLOCK killpg".split():
    delattr(os, name)
for module in pkgutil.walk_packages(dask_vitals.__path__, "dask_vitals."):
    if not module.name.endswith("__main__"):
        print(importlib.import_module(module.name).__name__)
"""
    assert "dask_vitals.scheduler.lifecycle" in subprocess.check_output([sys.executable, "-c", program], text=True)
