"""``dask-vitals run`` and ``compare``, on scripts that know nothing of them."""

import inspect
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.dataframe as dd
import pandas as pd
import psutil
import pytest
from dask.callbacks import Callback

import dask_vitals
from dask_vitals.reader.observe.survey import survey
from tests.harness.cluster import clean_env
from tests.harness.waiting import wait_for


@pytest.fixture
def start(tmp_path):
    env = clean_env(DASK_VITALS__DIRECTORY=tmp_path / "recordings", DASK_VITALS__SPAWN_EXPORTER="false")

    def start(*arguments, script=None, watched=True, **more):
        if script:
            (tmp_path / "etl.py").write_text(script)
        command = [sys.executable, *(["-m", "dask_vitals"] if watched else []), *arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(command, cwd=tmp_path, env=env | more, text=True, start_new_session=True, **pipes)

    return start


def ended(process, typed=""):
    out, err = process.communicate(typed, timeout=200)
    return process.returncode, out, err


PLAIN = """
import os, sys
os.environ["DASK_ARRAY__CHUNK_SIZE"] = "1MiB"
import dask
print(__name__, sys.argv, sys.path[0], os.environ["PYTHONPATH"], dask.config.get("array.chunk-size"), input())
def load(day):
    return 1 / day
dask.compute(*map(dask.delayed(load), range(4)))
"""


def test_a_script_cannot_tell_and_its_failure_is_explained(start, tmp_path):
    bare = ended(start("etl.py", "--html", "-m", script=PLAIN, watched=False), "typed")
    status, out, err = ended(start("run", "etl.py", "--html", "-m"), "typed")
    assert (status, out) == bare[:2] and status == 1 and err.startswith(bare[2])
    assert "exited with 1" in err and "raised `ZeroDivisionError`. That was at `etl.py:7`" in err
    assert [(i.kind, i.cause, i.outcome) for i in survey(tmp_path / "recordings").incidents] == [
        ("job_failure", "task_error", "sent")
    ]


def test_a_module_without_dask_keeps_its_status_and_a_missing_script_is_named(start):
    assert ended(start("run", "-m", "etl", script="raise SystemExit(7)"))[0] == 7
    status, _, err = ended(start("run", "elt.py"))
    assert status == 2 and "There is no elt.py" in err


def test_a_signal_reaches_the_script(start):
    script = "import signal, sys\nsignal.signal(15, lambda *_: sys.exit(9))\nprint(flush=True)\nsignal.pause()"
    process = start("run", "etl.py", script=script)
    process.stdout.readline()
    process.send_signal(signal.SIGTERM)
    assert ended(process)[0] == 9


SLOW_STEP = """
import sys, time
import dask.array as da
if __name__ == "__main__":
    if sys.argv[1] == "cluster":
        import distributed
        client = distributed.Client(n_workers=1, threads_per_worker=2, dashboard_address=None, host="127.0.0.1")
    field = da.ones(8, chunks=1)
    smooth = field.map_blocks(lambda block: time.sleep(0.4) or block, meta=field)
    print(smooth.sum().compute(**{} if sys.argv[1] == "cluster" else {"scheduler": sys.argv[1], "num_workers": 2}))
"""


@pytest.mark.parametrize("scheduler", ["threads", "cluster", "processes"])
def test_each_scheduler_gives_its_job(start, tmp_path, scheduler):
    status, out, err = ended(start("run", "--html", "report.html", "etl.py", scheduler, script=SLOW_STEP))
    assert (status, out) == (0, "8.0\n") and "with 1 job." in err and "Traceback" not in err, err
    (account,) = survey(tmp_path / "recordings", jobs=True).accounts
    assert account.job.site == "etl.py:10" and account.job.busy_seconds > 3
    if scheduler != "processes":
        assert "at etl.py:9" in err.partition("The costliest lines, over all threads:\n")[2].splitlines()[0]
    page = (tmp_path / "report.html").read_text()
    assert "etl.py:10" in page and "map_blocks(lambda" not in page
    if scheduler == "threads":
        assert ended(start("explain", "--html", "report.html", "--code"))[0] == 0
        assert "map_blocks(lambda" in (tmp_path / "report.html").read_text()


FILLS = """
import threading, dask
def fill(day):
    return [b"x" * 2**24 for _ in range(24)], threading.Event().wait()
dask.delayed(fill)(1).compute()
"""


def test_a_process_that_is_killed_for_its_memory_is_explained(start, tmp_path):
    process = start("run", "etl.py", script=FILLS, DASK_VITALS__MEMORY_LIMIT="500MiB")

    def is_full():
        found = survey(tmp_path / "recordings", jobs=True).accounts if (tmp_path / "recordings").is_dir() else []
        return any(a.job.memory and a.job.memory.tasks and a.job.memory.tasks[0].held > 350 * 2**20 for a in found)

    wait_for(is_full)
    psutil.Process(process.pid).children()[0].kill()
    status, _, err = ended(process)
    assert status == 137 and "A `fill` task ran the process out of memory" in err and "etl.py:4" in err, err
    assert [(i.kind, i.cause) for i in survey(tmp_path / "recordings").incidents] == [("job_failure", "out_of_memory")]


GROWS = """
import sys
import dask.array as da
field = da.ones(int(sys.argv[1]), chunks=1)
(field + 1).sum().compute()
"""


def test_the_gate_fails_on_a_regression_and_not_on_a_moved_line(start, tmp_path):
    gated = "run", "--fail-on", "regression", "etl.py"
    assert ended(start(*gated, "20", script=GROWS))[0] == 0
    status, _, err = ended(start(*gated, "20", script=f"# A comment.\n{GROWS}"))
    assert status == 0 and "No job got worse." in err
    status, _, err = ended(start(*gated, "45"))
    assert status == 3 and "Most of that is at `etl.py:5`" in err, err
    (job,) = json.loads(ended(start("compare", "--json"))[1])["jobs"]
    assert "tasks" in job["worse"] and job["now"]["tasks"] > 2 * job["usual"]["tasks"]
    assert ended(start("run", "--html", "report.html", "etl.py", "45"))[0] == 0
    page = (tmp_path / "report.html").read_text()
    assert "<b>Time</b> in its last 4 runs" in page and 'class="operation"' in page
    assert "| etl.py:6 |" in ended(start("compare", "--markdown"))[1]


def test_watch_and_report_need_no_client(tmp_path):
    with dask.config.set({"vitals.directory": str(tmp_path)}):
        dask_vitals.watch()
        try:
            with dask_vitals.job("nightly sum"):
                dask.delayed(sum)([1, 2]).compute(scheduler="synchronous")
            (job,) = dask_vitals.report().jobs
        finally:
            assert dask_vitals.unwatch()
    assert (job["name"], job["state"], job["tasks"]) == ("nightly sum", "finished", 1)
    assert survey(tmp_path).runs[0][0].closed


@pytest.fixture
def watched_here(tmp_path):
    with dask.config.set({"vitals.directory": str(tmp_path)}):
        dask_vitals.watch()
        yield
        dask_vitals.unwatch()


def test_computations_of_two_threads_each_get_their_job(watched_here):
    both_run = threading.Barrier(2, timeout=60)

    def compute(name):
        with dask_vitals.job(name):
            dask.delayed(lambda: both_run.wait(), name=name, pure=False)().compute(scheduler="synchronous")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(compute, ["load", "clean"]))
    found = dask_vitals.report().jobs
    assert sorted((job["name"], job["state"], job["tasks"]) for job in found) == [
        ("clean", "finished", 1),
        ("load", "finished", 1),
    ]


def test_a_loop_of_many_computations_is_counted_whole_and_what_a_task_computes_is_not(watched_here):
    def nested():
        return dask.delayed(abs)(-1).compute(scheduler="synchronous")

    for _ in range(300):
        dask.delayed(nested)().compute(scheduler="synchronous")
    found = dask_vitals.report(last=100).jobs
    assert sum(job["submissions"] for job in found) == sum(job["tasks"] for job in found) == 300


def test_a_users_own_callbacks_still_run(watched_here):
    seen = []
    with Callback(pretask=lambda key, *_: seen.append(key)):
        dask.delayed(abs)(-1, dask_key_name="mine").compute(scheduler="synchronous")
    assert "mine" in seen and len(dask_vitals.report().jobs) == 1


def test_the_steps_of_a_shuffle_on_disk_count_under_its_line(watched_here):
    table = dd.from_map(lambda _: pd.DataFrame({"store": range(200_000), "amount": 1.0}), range(4))
    shuffled, line = table.shuffle("store", shuffle_method="disk"), inspect.currentframe().f_lineno
    shuffled.map_partitions(len).compute(scheduler="synchronous")
    writing = [op for op in dask_vitals.report().jobs[-1]["operations"] if "shuffle-partition" in op["name"]]
    assert [op["built_at"] for op in writing] == [f"test_run.py:{line}"]


HANGS = """
import distributed
def append(row):
    print("began", flush=True)
    distributed.Event("never").wait()
if __name__ == "__main__":
    client = distributed.Client(n_workers=1, threads_per_worker=1, dashboard_address=None, host="127.0.0.1")
    future = client.submit(append, 1)
    future.result() if input() == "wait" else input()
"""


@pytest.mark.parametrize(("typed", "cause"), [("wait", "cancelled"), ("leave", "client_left")])
def test_a_program_that_ends_its_own_cluster_blames_neither_that_nor_its_workers(start, tmp_path, typed, cause):
    process = start("run", "etl.py", script=HANGS)
    process.stdin.write(f"{typed}\n")
    process.stdin.flush()
    assert process.stdout.readline() == "began\n"
    wait_for(lambda: any(account.job.lines for account in survey(tmp_path / "recordings", jobs=True).accounts))
    if typed == "wait":  # A terminal sends Ctrl-C to the workers too.
        for child in psutil.Process(process.pid).children(recursive=True):
            child.send_signal(signal.SIGINT)
    err = ended(process, "\n")[2]
    found = survey(tmp_path / "recordings", jobs=True)
    (account,) = found.accounts
    assert (account.reason.cause, account.findings) == (cause, ()), err
    assert [incident.summary for incident in found.incidents if incident.is_serious] == []


MISSPELT = """
import dask.array as da
field = da.ones((4, 4), chunks=2)
field.reshape(5, 5)
"""


def test_an_error_before_any_job_has_its_line(start):
    status, _, err = ended(start("run", "etl.py", script=MISSPELT))
    assert status == 1 and "It raised `ValueError` at `etl.py:4`, while `reshape` built a graph." in err, err


UNGUARDED = """
import distributed
distributed.Client(n_workers=1, dashboard_address=None, host="127.0.0.1")
"""


def test_a_cluster_that_cannot_start_without_a_guard_is_explained(start):
    status, _, err = ended(start("run", "etl.py", script=UNGUARDED))
    assert status == 1 and "could not start at `etl.py:3`.\nFix: Put the script's work under" in err, err


ON_ITS_OWN_CLUSTER = """
import ctypes, dask, distributed
def measure(name):
    return ctypes.string_at(name)
if __name__ == "__main__":
    dask.config.set({"distributed.scheduler.allowed-failures": 1})
    client = distributed.Client(n_workers=1, dashboard_address=None, host="127.0.0.1")
"""


def test_a_crash_is_explained_although_its_program_ends_at_once(start, tmp_path):
    err = ended(start("run", "etl.py", script=f"{ON_ITS_OWN_CLUSTER}    dask.delayed(measure)(0).compute()"))[2]
    sent = [incident for incident in survey(tmp_path / "recordings").incidents if incident.kind == "worker_loss"]
    assert [incident.cause for incident in sent] == ["task_crash"] and "crashes its worker" in err, err


def test_a_wait_for_a_resource_that_no_worker_has_is_explained(start):
    wait = """
    future = client.submit(measure, 0, resources={"GPU": 1})
    while not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.unrunnable)):
        pass
    future.result(timeout=0.1)"""
    err = ended(start("run", "etl.py", script=ON_ITS_OWN_CLUSTER + wait))[2]
    assert "cannot run without a worker with 1 of the resource `GPU`" in err, err


INTERRUPTED = """
import signal, dask
dask.delayed(signal.raise_signal)(signal.SIGINT).compute(scheduler="synchronous")
"""


def test_ctrl_c_cancels_a_job_without_a_cluster_and_is_said_once(start):
    err = ended(start("run", "etl.py", script=INTERRUPTED))[2]
    assert "It was interrupted with Ctrl-C at `etl.py:3`" in err and "It was stopped" not in err, err
