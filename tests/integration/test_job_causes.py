"""What workers measure of real jobs. The corpus has the findings, which depend on the cores that are free."""

import inspect
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import futures_of

import dask_vitals
from dask_vitals.model import RESTRICTION
from dask_vitals.reader.diagnosis.jobs.findings import findings
from dask_vitals.reader.observe.survey import survey
from tests import jobs
from tests.harness.waiting import wait, wait_for

core = pytest.mark.core


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    options = "--no-nanny", "--memory-limit", "0", "--nthreads", "4"
    made = make_module_cluster(spawn_exporter="false", stuck_threshold="2m").start(workers=1, worker_options=options)
    made.client("warm-up").run(exec, "import tests.jobs")
    yield made
    assert made.complaints() == []


def watched(cluster, name):
    dask_vitals.watch(client := cluster.client(name))
    return client


def filed(cluster, client, count=1):
    def ended():
        own = [a.job for a in survey(cluster.directory, jobs=True).accounts if a.job.client == client.id]
        return sum(job.submissions for job in own if job.state != "running") >= count and own

    wait_for(ended)
    cluster.catch_up(3)
    return ended()


@core
@pytest.mark.parametrize(
    ("function", "wait", "rivals"),
    [(jobs.doze, "io", ("gil", "lock")), (jobs.count_up, "gil", ("io", "lock")), (jobs.in_turn, "lock", ("io", "gil"))],
)
def test_a_wait_is_told_from_its_rivals_and_has_its_line(cluster, function, wait, rivals):
    jobs.fetch(client := watched(cluster, wait), function, [0.5 if wait == "io" else 0.15] * 12)
    (job,) = wait_for(lambda: [job for job in dask_vitals.report(client).jobs if job["client"] == client.id])
    assert job["wait_seconds"][wait] > 2 * sum(job["wait_seconds"][rival] for rival in rivals)
    source, first = inspect.getsourcelines(function)
    file, line = job["lines"][0]["site"].split(":")
    assert (file, job["lines"][0]["function"]) == ("jobs.py", function.__name__)
    assert first < int(line) < first + len(source)


def test_the_sleep_of_threads_that_poll_beside_a_busy_one_is_not_taken_for_the_gil(cluster):
    """Each waking does wait for the GIL, for a time that depends on the machine. The sleep is known."""

    def poll(seconds):
        for _ in range(int(seconds * 100)):
            time.sleep(0.01)

    def count_until_there_is(path):
        while not path.exists():
            sum(range(200_000))

    busy = cluster.client("busy").submit(count_until_there_is, gate := cluster.home / "polled")
    jobs.fetch(client := watched(cluster, "polling"), poll, [2] * 3)
    gate.touch()
    busy.result()
    (job,) = filed(cluster, client)
    assert job.waits.io > 3 * 2 / 2


@core
def test_only_the_step_that_is_computed_again_counts(cluster):
    def smooth(block):
        time.sleep(3)  # Four run at once, and a slow machine's samples can be a second apart.
        return block

    client, field = watched(cluster, "twice"), da.ones(16, chunks=2).map_blocks(smooth, dtype=float)
    client.compute(field[:8].sum(), sync=True)
    client.compute(field[8:].sum(), sync=True)
    client.compute(field.max(), sync=True)
    first, second, third = filed(cluster, client, 3)
    assert (first.recomputed, second.recomputed) == (None, None)
    assert third.recomputed.step == "smooth"
    assert third.recomputed.seconds > third.busy_seconds / 2


@core
def test_only_data_that_is_sent_again_counts(cluster):
    client, (data, other) = watched(cluster, "again"), np.random.default_rng(0).random((2, 500_000))
    for sent in (data, other, data, data):
        client.submit(len, client.scatter(sent, hash=False, direct=False)).result()
    resent = [job.resent for job in filed(cluster, client, 4) if job.resent]
    assert sum(one.times for one in resent) == 2
    assert sum(one.nbytes for one in resent) == pytest.approx(2 * data.nbytes, rel=0.01)


def test_a_task_that_cannot_import_names_the_module_and_its_line_but_no_text(cluster):
    def load(_):
        import tidal_tools  # noqa: F401

    wait(watched(cluster, "lacking").map(load, range(8)))
    wait_for(lambda: any(failure.task_site for failure in cluster.incidents("task_failure")))  # Its client is asked.
    (failure,) = cluster.wait_for_incidents("task_failure")
    assert "The module `tidal_tools` is missing, at least on `tcp://127.0.0.1:" in failure.evidence
    assert "No module named" not in failure.summary
    assert failure.task_site == f"test_job_causes.py:{load.__code__.co_firstlineno + 1}"


def test_work_that_was_lost_with_a_worker_is_counted(make_cluster):
    cluster = make_cluster(spawn_exporter="false").start(workers=1)
    client, gate = watched(cluster, "unlucky"), cluster.home / "gate"
    parts = [dask.delayed(jobs.doze)(0.5, number) for number in range(6)]
    future = client.compute(dask.delayed(jobs.until_there_is)(str(gate), parts))
    wait_for(lambda: len(client.has_what()) == 1 and len(next(iter(client.has_what().values()))) == 6)
    cluster.catch_up(2)
    cluster.workers[0].kill()
    cluster.workers[0].wait()
    gate.touch()
    cluster.add_workers(1)
    future.result()
    (job,) = filed(cluster, client)
    assert (job.lost_workers, job.recomputed) == (1, None)
    assert job.redone_seconds >= 2


def test_a_job_whose_worker_is_ended_on_purpose_just_after_it_has_finished(make_cluster):
    cluster = make_cluster(spawn_exporter="false").start(workers=1, worker_options=("--no-nanny", "--name", "job-1"))
    wait(held := (client := watched(cluster, "elastic")).map(abs, range(20)))
    client.retire_workers(["job-1"])  # Its results have nowhere to go, so a batch system ends it.
    cluster.workers[0].terminate()
    wait_for(lambda: not client.nthreads())
    del held
    (job,) = filed(cluster, client)
    assert (job.state, cluster.incidents("job_failure")) == ("finished", [])


def test_a_busy_loop_in_a_worker_has_the_users_line(cluster):
    class Store:
        def __setstate__(self, state):
            time.sleep(0.5)

        def __getstate__(self):
            return "state"

    client, line = watched(cluster, "unpickling"), Store.__setstate__.__code__.co_firstlineno + 1
    client.gather(client.map(lambda number, store: number, range(10), store=Store()))
    (job,) = filed(cluster, client)
    assert (job.loop_line.function, job.loop_line.site) == ("__setstate__", f"test_job_causes.py:{line}")
    assert sum(job.idle.values()) == pytest.approx(job.uses["idle"], abs=0.01)
    assert job.idle["worker_loop"] > job.idle["unknown"]


def test_tasks_that_are_pinned_to_one_worker_are_no_narrow_graph(make_cluster):
    cluster = make_cluster(spawn_exporter="false").start(workers=2)
    client = cluster.client("pinned")
    client.gather(client.map(time.sleep, [0.6] * 16, workers=min(client.nthreads()), pure=False))
    (job,) = filed(cluster, client)
    assert job.held_by == RESTRICTION and job.idle["misplaced"] > 2 * job.idle.get("narrow", 0), job.idle


@pytest.mark.costly
def test_short_tasks_on_500_workers_wait_for_the_scheduler(make_cluster):
    cluster = make_cluster(spawn_exporter="false", watch_workers="false").start(workers=0)
    cluster.spawn("workers", "-m", "tests.harness.simulated", cluster.address, 500, 0.02)
    (client := cluster.client("many")).wait_for_workers(500, timeout=200)
    wait(futures := client.map(abs, range(30_000)))
    (job,) = filed(cluster, client)
    assert [finding.cause for finding in findings(job)] == ["scheduler_bound"], job
    assert job.finished_tasks == len(futures)


def test_a_librarys_tasks_count_under_the_line_that_built_them(cluster):
    client, line = watched(cluster, "built"), inspect.currentframe().f_lineno
    sales = dd.from_map(lambda part: pd.DataFrame({"store": np.arange(20_000) % 50, "amount": 1.0}), range(8))
    priced = sales.merge(pd.DataFrame({"store": np.arange(10_000) % 50, "rate": 2.0}), on="store")
    kept = client.persist(priced.map_partitions(len))
    wait(futures_of(kept))
    job = max(filed(cluster, client), key=lambda job: job.busy_seconds)
    assert (job.lines[0].site, job.lines[0].function) == (f"test_job_causes.py:{line + 2}", "merge")
    wait(futures_of(kept := client.persist(sales[sales.store < 5])))
    wait_for(lambda: any(op.rows == 8 * 2000 for job in filed(cluster, client, 2) for op in job.operations))
