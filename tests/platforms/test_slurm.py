"""The manual's recipes on a real SLURM, as far as Slack."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.harness.cluster import MiB, catch_up
from tests.harness.slurm import Slurm
from tests.harness.stack import Stack
from tests.harness.waiting import wait_for

JOBQUEUE = """
import time, dask_vitals
from dask_jobqueue import SLURMCluster
from distributed import Client, wait

cluster = SLURMCluster(
    cores={processes}, processes={processes}, memory="2GB", walltime="{walltime}", log_directory="{home}",
    scheduler_options=dict(host="127.0.0.1", dashboard_address="127.0.0.1:0"),
    worker_extra_args=["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
)
client = Client(cluster)
dask_vitals.watch(client, cluster="{name}")

def until_no_workers():
    while cluster.scheduler.workers:
        time.sleep(0.1)
"""


@pytest.fixture(scope="module")
def slurm():
    # A short path, since sockets go in it.
    slurm = Slurm(Path(tempfile.mkdtemp(prefix="slurm")))
    try:
        yield slurm.start()
    finally:
        slurm.close()
        shutil.rmtree(slurm.home)


@pytest.fixture(scope="module")
def stack(slurm, tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("stack"))
    yield stack.start()
    stack.close()


@pytest.fixture
def cluster(slurm, stack, make_cluster):
    cluster = make_cluster(env=slurm.variables, directory=stack.directory, spawn_exporter="false")
    del cluster.env["DASK_VITALS__CLUSTER"]
    return cluster


def jobqueue(cluster, name, steps, processes=1, walltime="00:10:00"):
    source = JOBQUEUE.format(name=name, processes=processes, walltime=walltime, home=cluster.home) + steps
    cluster.script(f"{source}\nprint('all done', flush=True)\ntime.sleep(600)")
    wait_for(lambda: "all done" in cluster.log("program"), 240, lambda: cluster.log("program"))


def submit_scheduler(slurm, cluster, *options, command=None):
    dask = f"{sys.executable} -m dask scheduler --preload dask_vitals --no-dashboard --dashboard-address 127.0.0.1:0"
    command = command or f"exec {dask} --host {cluster.address}"
    output = f"--output={cluster.home}/scheduler.log"
    job = slurm("sbatch", "--parsable", output, *options, "--wrap", command, env=cluster.env)
    wait_for(lambda: "recording cluster" in cluster.log(), what=cluster.log)
    return job


@pytest.mark.platforms
def test_scaling_down_by_hand_and_adaptively_is_silent(cluster, stack):
    steps = """
cluster.scale(jobs=2)
client.wait_for_workers(4)
held = client.map(abs, range(20))
wait(held)
cluster.scale(0)
until_no_workers()
del held
# Without a minimum, Dask keeps cancelling a job whose workers are slow to start.
cluster.adapt(minimum_jobs=1, maximum_jobs=1, interval="200ms", wait_count=2)
client.wait_for_workers(2)
client.gather(client.map(time.sleep, [0.1] * 40, pure=False))
cluster.adapt(minimum_jobs=0, maximum_jobs=2, interval="200ms", wait_count=2)
until_no_workers()
"""
    jobqueue(cluster, "elastic", steps, processes=2)
    removals = 'dask_vitals_worker_removals_total{{dask_cluster="elastic",reason{}"retired|closed"}}'
    wait_for(lambda: stack.query(f"sum({removals.format('=~')}) >= 6"), what=cluster.incidents)
    catch_up(cluster.directory, 7)
    assert stack.query(f"sum({removals.format('!~')}) == 0")
    assert [incident for incident in cluster.incidents() if incident.cluster == "elastic"] == []


@pytest.mark.platforms
def test_a_cancelled_job_is_named_and_not_called_a_walltime(slurm, cluster, stack):
    jobqueue(cluster, "cancelled", "cluster.scale(1)\nheld = client.submit(abs, 1)\nwait(held)\ntime.sleep(2)")
    job = max(slurm.jobs(), key=int)
    slurm("scancel", job)
    stack.slack.wait_for("cancelled", f"1 worker ended when SLURM job {job} had been cancelled")


@pytest.mark.platforms
def test_a_job_that_is_preempted_and_requeued_is_explained(slurm, cluster, stack):
    jobqueue(cluster, "requeued", "cluster.scale(1)\nheld = client.submit(abs, 1)\nwait(held)\ntime.sleep(2)")
    job = max(slurm.jobs(), key=int)
    slurm("sbatch", "--partition=urgent", "--cpus-per-task=64", "--mem=100M", "--output=/dev/null", "--wrap", "true")
    message = stack.slack.wait_for("requeued", f"1 worker ended when SLURM job {job} went back to the queue")
    assert "preemption" in message["text"]
    slurm("scancel", job)


@pytest.mark.platforms
def test_a_memory_kill_is_measured_against_the_jobs_limit(slurm, cluster, stack):
    job = submit_scheduler(slurm, cluster, "--mem=500M")
    name = f"root-job-{job}"
    wait_for(lambda: stack.query(f'dask_vitals_memory_limit_bytes{{dask_cluster="{name}"}} == {500 * MiB}'))
    cluster.script(
        "import sys, distributed, numpy\n"
        "pieces = [numpy.ones(2**22) for _ in range(20)]\n"
        "distributed.Client(sys.argv[1], name='greedy').scatter(pieces, direct=False, hash=False, timeout=100)"
    )
    message = stack.slack.wait_for(name, "died")
    assert "scatter" in message["title"]
    assert "`greedy`" in message["text"]
    assert f"slurm job `{job}`" in message["text"]


@pytest.mark.lengthy
def test_a_workers_walltime_is_called_one(slurm, cluster, stack):
    steps = "cluster.scale(jobs=2)\nclient.wait_for_workers(2)\nwork = client.map(time.sleep, [1] * 900, pure=False)"
    jobqueue(cluster, "short", steps, walltime="00:01:00")
    jobs = slurm.jobs()
    message = stack.slack.wait_for("short", "reached the walltime", 240)
    assert any(job in message["title"] for job in jobs)
    assert "--lifetime" in message["text"]


@pytest.mark.lengthy
@pytest.mark.parametrize("in_a_script", [False, True])
def test_a_schedulers_walltime_is_foretold_and_reported(slurm, cluster, stack, in_a_script):
    script = (
        "import time, dask_vitals, distributed as d; "
        f"c = d.Client(n_workers=0, scheduler_port={cluster.address.rpartition(':')[2]}, dashboard_address=None, "
        "silence_logs=False); dask_vitals.watch(c); time.sleep(600)"
    )
    command = f'exec {sys.executable} -c "{script}"' if in_a_script else None
    job = submit_scheduler(slurm, cluster, "--mem=1G", "--time=1", command=command)
    cluster.add_workers(1)
    work = cluster.client().map(time.sleep, [1] * 600, pure=False)
    name = f"root-job-{job}"
    assert f"SLURM job {job} ends at" in stack.slack.wait_for(name, "walltime is")["text"]
    assert f"SLURM job {job} had time" in stack.slack.wait_for(name, "reached its walltime with 5", 240)["text"]
    stack.settle()
    assert len(stack.slack.about(name)) == 2, work
