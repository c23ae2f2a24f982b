"""Schedulers and workers that have nothing of ours installed."""

import contextlib
import json
import subprocess
import threading

import pytest

import dask_vitals
from dask_vitals.client import link
from dask_vitals.reader.observe.survey import survey
from dask_vitals.scheduler import remote
from tests.harness import bare
from tests.harness.bare import FREEZE, SPIKES, run
from tests.harness.cluster import cli
from tests.harness.waiting import wait_for

READ_ONLY = (
    "setattr(__import__('tempfile'), 'tempdir', '/proc') or "
    "__import__('dask').config.set({'temporary-directory': '/proc', 'vitals.directory': '/proc'}) and 0"
)
LEFT = "[name for name in __import__('sys').modules if 'vitals' in name or 'prometheus' in name]"


@pytest.fixture
def make_bare(tmp_path):
    with contextlib.ExitStack() as made:
        (temporary := tmp_path / "tmp").mkdir()

        def make(env=None, **settings):
            settings = {"spike_threshold": "40MiB", "send_threshold": "40MiB"} | settings
            cluster = bare.BareCluster(tmp_path / "far", {"TMPDIR": temporary} | (env or {}), **settings)
            cluster.temporary = temporary
            return made.enter_context(contextlib.closing(cluster))

        yield make


def ask(cluster, expression):
    return link.with_scheduler(cluster.address, {}, lambda scheduler: link._run(scheduler, eval, expression, {}))


def is_watched(cluster):
    return link.with_scheduler(cluster.address, {}, lambda scheduler: link.call(scheduler, remote.describe))


def test_the_bare_python_is_bare():
    for module in ("dask_vitals", "prometheus_client", "rich", "pandas"):
        assert subprocess.run([bare.python(), "-I", "-c", f"import {module}"], capture_output=True).returncode == 1


def test_an_address_is_enough(make_bare, make_stack):
    cluster = make_bare(cluster="bare", memory_limit="400MiB", linger="60s")
    stack = make_stack().start("--scheduler", cluster.address)
    wait_for(lambda: "No scheduler answers" in stack.log())
    cluster.start(workers=1, worker_options=("--memory-limit", "500MiB"))
    wait_for(lambda: "Watching cluster bare" in stack.log(), what=stack.log)
    assert "through its exporter" in stack.log()
    assert ask(cluster, "list(next(iter(__import__('distributed').Scheduler._instances)).client_comms)") in ([], ())
    bare.provoke_everything(cluster, stack.slack)
    cluster.scheduler.wait()
    cluster.start(workers=0)
    wait_for(lambda: is_watched(cluster))


def test_with_only_dasks_connection_the_recording_comes_home(make_bare, make_stack):
    cluster = make_bare(cluster="tunnel", spawn_exporter="false", stall_threshold="3s")
    cluster.start(workers=1, options=("--no-dashboard", "--scheduler-file", cluster.home / "the scheduler.json"))
    stack = make_stack().start("--scheduler", cluster.home / "the scheduler.json")
    wait_for(lambda: "over Dask's connection" in stack.log(), what=stack.log)
    assert run(cluster, SPIKES).wait(120) == 0, cluster.log("job")
    stack.slack.wait_for("tunnel", "a result download")
    assert run(cluster, FREEZE).wait(120) == 0, cluster.log("job")
    wait_for(lambda: any(i.kind == "stall" and i.duration_seconds > 4 for i in survey(stack.directory).incidents))
    assert json.loads(cli("jobs", stack.directory, "--json").stdout)["jobs"]

    cluster.scheduler.terminate()
    wait_for(lambda: stack.query('dask_vitals_scheduler_state{dask_cluster="tunnel"} == 0'))
    cluster.scheduler.wait(60)
    cluster.start(workers=0, options=("--no-dashboard", "--scheduler-file", cluster.home / "the scheduler.json"))
    wait_for(lambda: len(survey(stack.directory).runs) == 2, what=stack.log)
    cluster.scheduler.kill()
    assert "over Dask's connection before it broke" in stack.slack.wait_for("tunnel", "the scheduler died")["text"]
    assert [incident.kind for incident in survey(stack.directory).incidents].count("death") == 1


@pytest.mark.costly
def test_two_that_attach_at_once_share_one_probe_and_detach_leaves_only_the_recording(make_bare):
    cluster = make_bare(spawn_exporter="false").start(workers=1)
    before, results = set(ask(cluster, LEFT)), []
    threads = [threading.Thread(target=lambda: results.append(cli("attach", cluster.address))) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert [result.returncode for result in results] == [0, 0], [result.stderr for result in results]
    wait_for(lambda: len(list(cluster.temporary.glob("dask-vitals-*"))) == 1)
    assert cli("detach", cluster.address).stdout == "Detached.\n"
    assert set(ask(cluster, LEFT)) == before
    wait_for(lambda: not list(cluster.temporary.glob("dask-vitals-*")))
    assert [path.suffix for path in cluster.directory.iterdir()] == [".vitals"]
    assert cli("attach", cluster.address).returncode == 0
    assert "Traceback" not in cluster.log()


@pytest.mark.parametrize(
    ("settings", "preparation", "words"),
    [
        ({"directory": "/proc/recordings"}, "0", "Set vitals.directory"),
        (
            {},
            READ_ONLY,
            "No file can be written",
        ),
        ({}, "setattr(__import__('distributed'), '__version__', '2023.5.0')", "Upgrade it to distributed 2024.12"),
        ({"env": {"DASK_DISTRIBUTED__SCHEDULER__BLOCKED_HANDLERS": "['run_function']"}}, None, "--preload dask_vitals"),
    ],
    ids=["no folder for the recording", "a read-only file system", "an old Dask", "run_function is blocked"],
)
def test_what_cannot_be_watched_gets_one_line_and_is_left_as_it_was(make_bare, settings, preparation, words):
    cluster = make_bare(**settings).start(workers=0)
    if preparation:
        ask(cluster, preparation)
    result = cli("attach", cluster.address)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert words in result.stderr
    wait_for(lambda: not list(cluster.temporary.glob("dask-vitals-*")))
    assert not preparation or not any("vitals" in name for name in ask(cluster, LEFT))


WATCHING = """
import os, pathlib, sys, time, dask_vitals.reader.observe.survey, distributed
home = pathlib.Path(os.environ["DASK_VITALS__DIRECTORY"])
dask_vitals.watch(client := distributed.Client(sys.argv[1], name="ada"))
client.submit(os.urandom, 100 * 2**20).result()
while not (home.is_dir() and dask_vitals.reader.observe.survey.survey(home).incidents):
    time.sleep(0.1)
client.gather(client.map(abs, range(7)))
"""


def test_a_client_keeps_its_last_job_and_neither_its_exit_nor_a_shutdown_is_a_death(make_bare, tmp_path):
    cluster = make_bare(spawn_exporter="false").start(workers=1)
    cluster.env["DASK_VITALS__DIRECTORY"] = str(home := tmp_path / "home")
    cluster.run_script(WATCHING)
    found = survey(home, jobs=True)
    assert [(incident.cause, incident.site is not None) for incident in found.incidents] == [("result_gather", True)]
    assert [(account.job.state, account.job.tasks) for account in found.accounts] == [("finished", 1), ("finished", 7)]
    assert found.problems == []

    cluster.script(WATCHING + "time.sleep(300)")
    wait_for(lambda: len(survey(home, jobs=True).accounts) == 4)
    cluster.client().shutdown()
    wait_for(lambda: survey(home).runs[0][0].closed)
    assert {incident.kind for incident in survey(home).incidents} == {"memory_spike"}


def test_a_cleaner_of_tmp_stops_neither_the_workers_last_words_nor_a_new_exporter(make_bare):
    cluster = make_bare(linger="60s").start(workers=1, worker_options=("--memory-limit", "500MiB"))
    assert cli("attach", cluster.address).returncode == 0
    cluster.wait_for_metric("workers_watched")
    (archive,) = cluster.temporary.glob("dask-vitals-code-*")
    archive.unlink()
    cluster.exporter().kill()
    run(cluster, bare.FATAL)
    wait_for(lambda: [loss for loss in cluster.incidents("worker_loss") if loss.task_site], what=cluster.complaints)
    cluster.wait_for_metric("scheduler_up")


@pytest.mark.parametrize("was_sent", [True, False])
def test_an_older_probe_is_replaced_where_it_was_sent_and_named_where_it_is_installed(
    make_cluster, make_bare, was_sent
):
    cluster = make_bare(spawn_exporter="false").start(workers=0) if was_sent else make_cluster().start(workers=0)
    assert cli("attach", cluster.address, "--cluster", "test").returncode == 0
    client, version = cluster.client(), "__import__('dask_vitals').__version__"
    client.run_on_scheduler(exec, "import dask_vitals; dask_vitals.__version__ = '0.0.9'", {})
    assert "The scheduler has dask-vitals 0.0.9" in cli("doctor", cluster.address).stdout
    if was_sent:
        assert dask_vitals.watch(client) == "test"
        assert client.run_on_scheduler(eval, version, {}) == dask_vitals.__version__
        runs = wait_for(lambda: len(runs := survey(cluster.directory).runs) == 2 and runs)
        assert {recording.run.versions["dask_vitals"] for recording, _ in runs} == {dask_vitals.__version__}
    else:
        with pytest.warns(dask_vitals.VitalsWarning, match="Upgrade dask-vitals in the scheduler's Python"):
            dask_vitals.watch(client)
    assert client.run_on_scheduler(abs, -1) == 1
