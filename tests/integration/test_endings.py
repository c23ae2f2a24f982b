"""Every job that does not finish gets its reason."""

import json
import os
import random
import re
import threading
import traceback

import dask
import pytest
from distributed import Event

import dask_vitals
from dask_vitals.common.text import client_name
from dask_vitals.reader.observe.survey import survey
from dask_vitals.scheduler import remote
from tests import endings
from tests.harness.cluster import cli
from tests.harness.forking import COLLECTIONS
from tests.harness.waiting import wait, wait_for

ONE_DEATH = {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}


def accounts_of(cluster, name):
    return [a for a in survey(cluster.directory, jobs=True).accounts if client_name(a.job.client or "") == name]


@pytest.fixture(scope="module")
def ended(make_module_cluster):
    cluster = make_module_cluster(env=ONE_DEATH, spawn_exporter="false")
    cluster.start(worker_options=("--nanny", "--memory-limit", "400MiB"))
    program = cluster.fork("program", "-m", "tests.endings", cluster.address, imports=COLLECTIONS)
    assert program.wait(300) == 0, cluster.log("program")
    cluster.catch_up(3)
    cluster.client().run_on_scheduler(remote.detach)
    assert cluster.complaints() == []
    return cluster


@pytest.mark.parametrize("name", endings.CASES)
def test_an_ending_has_its_reason(ended, name):
    case = endings.CASES[name]
    reason = next(
        account.reason for account in accounts_of(ended, name) if account.reason and account.reason.cause == case.cause
    )
    assert [word for word in case.words if word not in f"{reason.summary} {reason.advice}"] == [], reason
    assert reason.site.startswith("endings.py:") and case.culprit in (None, reason.task_site)
    assert ("future.exception" in reason.advice) == (name == "one_future_of_seven")


def test_an_exceptions_text_reaches_no_record(ended):
    printed = cli("jobs", ended.directory, "--json").stdout
    assert "task_error" in {job["reason"]["cause"] for job in json.loads(printed)["jobs"] if job["reason"]}
    assert endings.SECRET not in printed + cli("explain", ended.directory, "--json").stdout


def test_the_text_is_kept_on_request_and_masked(make_cluster):
    cluster = make_cluster(error_text="true", spawn_exporter="false").start(workers=1)
    wait(cluster.client().submit(float, "mysql://etl:hunter2hunter2@db"))
    reason = wait_for(lambda: next((account.reason for account in accounts_of(cluster, "tester")), None))
    assert "could not convert string to float" in reason.summary and "hunter2" not in reason.summary


def test_the_users_exception_is_as_it_would_be_unwatched(make_cluster):
    client = make_cluster(spawn_exporter="false").start(workers=1).client()

    def errors():
        for call in (
            lambda: client.submit(int, "x").result(),
            lambda: client.submit(str, threading.Lock(), pure=False),
        ):
            with pytest.raises((ValueError, TypeError)) as raised:
                call()
            frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(raised.tb)]
            yield raised.type, frames, type(raised.value.__cause__), type(raised.value.__context__)

    unwatched = list(errors())
    dask_vitals.watch(client)
    assert list(errors()) == unwatched


UNATTENDED = """
import sys, dask, dask_vitals, distributed
dask_vitals.watch(distributed.Client(sys.argv[1], name="nightly"))
def load(day):
    return 1 / day
try:
    dask.delayed(load)("handled").compute()
except TypeError:
    dask.compute(*map(dask.delayed(load), range(30)))
"""


def test_only_the_failure_that_ends_a_program_is_sent(make_stack, make_cluster):
    stack = make_stack().start()
    cluster = make_cluster(directory=stack.directory).start(workers=1)
    cluster.may_fork = False  # A forked program has no ordinary exit.
    assert cluster.script(UNATTENDED).wait(200) == 1
    message = stack.slack.wait_for("test", "ZeroDivisionError")
    assert re.search(r"ZeroDivisionError.*program\.py:5.*the job failed", message["title"]), message
    assert "That ended its program." in message["text"]
    assert [(i.kind, i.cause) for i in cluster.incidents() if i.outcome == "sent"] == [("job_failure", "task_error")]
    cluster.wait_for_metric("job_reasons_total", lambda jobs: jobs == 2, cause="task_error")


def test_no_job_that_ends_at_random_lacks_a_reason(make_cluster):
    cluster = make_cluster(env=ONE_DEATH, spawn_exporter="false").start(worker_options=("--nanny",))
    choose, keeper, expected = random.Random(29), cluster.client("keeper"), {}
    causes = {
        **dict.fromkeys(("finish", "retry"), None),
        **dict.fromkeys(("cancel", "drop"), "cancelled"),
        **{"raise": "task_error", "close": "client_left", "die": "killed_worker"},
    }

    def step(inputs, name, way):
        Event(f"{name} began").set()
        if way == "die":
            os._exit(1)
        if way == "raise" or (way == "retry" and not Event(name).is_set()):
            Event(name).set()
            raise KeyError
        if way in ("cancel", "drop", "close"):
            Event(name).wait()

    ways = [*causes, *choose.choices(list(causes)[:-1], k=14)]
    choose.shuffle(ways)
    for number, way in enumerate(ways):
        client, name = cluster.client(f"job-{number}"), f"job-{number}"
        if choose.random() < 0.5:
            dask_vitals.watch(client)
        tasks, size = [], choose.randint(1, 30)
        odd_one = choose.randrange(size)
        for index in range(size):
            inputs = choose.sample(tasks, min(len(tasks), choose.randint(0, 2)))
            tasks.append(dask.delayed(step)(inputs, name, way) if index == odd_one else dask.delayed(len)(inputs))
        future = client.compute(dask.delayed(len)(tasks), retries=int(way == "retry"))
        Event(f"{name} began", keeper).wait(120)
        if way == "cancel":
            future.cancel()
        elif way == "close":
            client.close()
        elif way != "drop":
            future.exception(120)
        key, future = future.key, None
        wait_for(lambda key=key: not keeper.run_on_scheduler(lambda dask_scheduler: key in dask_scheduler.tasks))
        Event(name, keeper).set()
        expected[name] = [causes[way]]

    def reasons():
        accounts = [a for a in survey(cluster.directory, jobs=True).accounts if a.job.state != "running"]
        found = {name: [] for name in expected}
        for account in accounts:
            assert (account.reason is None) == (account.job.state == "finished")
            found[client_name(account.job.client)].append(account.reason and account.reason.cause)
        return found

    wait_for(lambda: all(reasons().values()), what=reasons)
    assert reasons() == expected
