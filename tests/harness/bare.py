"""A Python that has only Dask, what Dask needs, and NumPy."""

import os
import subprocess
import sys
import sysconfig
import time
import venv
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.requirements import Requirement

from tests.harness.cluster import Cluster, MiB, end

_KEPT = []
# Every client is a script in the cluster's own Python, since Dask's clients must match their scheduler.
SPIKES = """
import os, sys, distributed
client = distributed.Client(sys.argv[1], name="ada")
client.submit(len, os.urandom(100 * 2**20)).result()
client = distributed.Client(sys.argv[1], name="grace")
client.submit(os.urandom, 100 * 2**20).result()
"""
FATAL = """
import sys, time, distributed
def fill():
    blocks = []
    while True:
        blocks.append(b"x" * 2**23); time.sleep(0.02)
distributed.Client(sys.argv[1]).submit(fill).exception()
"""
FREEZE = """
import sys, distributed
distributed.Client(sys.argv[1]).run_on_scheduler(eval, "__import__('ctypes').PyDLL(None).sleep(5)")
"""
# The scheduler holds the result for as long as this client does not read it.
HELD_GATHER = """
import os, sys, time, distributed
client = distributed.Client(sys.argv[1], name="greedy")
distributed.wait(future := client.submit(os.urandom, 150 * 2**20))
async def ask():
    comm = await distributed.comm.connect(sys.argv[1])
    await comm.write({"op": "gather", "keys": [future.key], "reply": True})
    comm.stream.io_loop.remove_handler(comm.stream.fileno())
    time.sleep(300)
client.sync(ask)
"""


def _with_requirements(name, found):
    if (package := distribution(name)).name not in found:
        found[package.name] = package
        for requirement in map(Requirement, package.requires or ()):
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                _with_requirements(requirement.name, found)
    return found


@cache
def python(*more):
    """It links to the packages of this Python, or of the one that VITALS_BARE_PYTHON names."""
    _KEPT.append(home := TemporaryDirectory(prefix="bare-"))
    base = os.environ.get("VITALS_BARE_PYTHON", sys.executable)
    subprocess.run([base, "-m", "tests.harness.bare", home.name, *more], check=True, cwd=Path(__file__).parents[2])
    return f"{home.name}/bin/python"


def _build(home, *more):
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": home, "platbase": home}))
    found = {}
    for name in ("distributed", "numpy", *more):
        _with_requirements(name, found)
    for package in found.values():
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(package.locate_file(top))


class BareCluster(Cluster):
    """Its scheduler and workers cannot import anything of ours."""

    def fork(self, name, *arguments, imports=None):
        if name not in ("scheduler", "workers"):
            return super().fork(name, *arguments)
        env, self.env = self.env, {key: value for key, value in self.env.items() if key != "PYTHONPATH"}
        try:
            return self.spawn(name, *arguments, python=python())
        finally:
            self.env = env

    def start(self, workers=2, **options):
        return super().start(workers, preload=(), **options)


def run(cluster, source):
    (path := cluster.home / "job.py").write_text(source)
    return cluster.spawn("job", path, cluster.address, python=python())


def provoke_everything(cluster, slack):
    """Its scheduler has 400 MiB, and its one worker has 500 MiB and a nanny. It ends with a kill."""
    assert run(cluster, SPIKES).wait(120) == 0, cluster.log("job")
    assert "Client `ada`" in slack.wait_for("bare", "data inside a task graph")["text"]
    assert "Client `grace`" in slack.wait_for("bare", "a result download")["text"]

    frozen, lags = run(cluster, FREEZE), []
    while frozen.poll() is None:
        lags.append(cluster.scrape()("event_loop_lag_seconds"))
        time.sleep(0.2)
    assert max(lags) > 1

    run(cluster, FATAL)
    assert "`job.py:6`" in slack.wait_for("bare", "fill")["text"]
    cluster.add_workers(1, "--no-nanny", "--memory-limit", "0")
    end(cluster.workers[0])
    run(cluster, HELD_GATHER)
    cluster.wait_for_metric("memory_resident_bytes", lambda rss: rss > 200 * MiB)
    cluster.wait_for_metric("phase_active", phase="result_gather")
    cluster.scheduler.kill()
    assert "to client `greedy`" in slack.wait_for("bare", "the scheduler died")["text"]


if __name__ == "__main__":
    _build(*sys.argv[1:])
