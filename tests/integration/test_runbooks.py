"""Runs each runbook's code: "Before" must provoke the trouble, and "After" must not."""

import contextlib
import gc
import os
import re
import time

import dask
import dask.array as da
import numpy as np
import pytest
import yaml
from distributed import Client, KilledWorker, wait

import dask_vitals
from tests.harness.cluster import ROOT, MiB
from tests.harness.waiting import wait_for

RUNBOOKS = ROOT / "docs/runbooks"
ALERTS = [
    rule["alert"]
    for group in yaml.safe_load((ROOT / "alerts/rules.yml").read_text())["groups"]
    for rule in group["rules"]
    if "alert" in rule
]
PAIR = re.compile(r"Before:\n\n```python\n(.*?)```\n\nAfter:\n\n```python\n(.*?)```", re.DOTALL)


def incident(kind, cause):
    return lambda cluster, before: cause in [found.cause for found in cluster.incidents(kind)]


def sent(kind, cause):
    return lambda cluster, before: cause in [i.cause for i in cluster.incidents(kind) if i.is_serious]


def rise(metric, least, **labels):
    """For alerts that need minutes: the metric behind them."""
    return lambda cluster, before: cluster.scrape()(metric, **labels) - before(metric, **labels) > least


# (alert, which pair on its page): (the trouble, settings, number of workers)
CASES = {
    ("DaskSchedulerGraphSpike", 0): (incident("memory_spike", "graph_data"), {}, 1),
    ("DaskSchedulerGraphSpike", 1): (incident("memory_spike", "graph_tasks"), {}, 0),
    ("DaskSchedulerResultSpike", 0): (incident("memory_spike", "result_gather"), {}, 1),
    ("DaskSchedulerMemorySpike", 0): (incident("memory_spike", "scatter"), {}, 1),
    ("DaskSchedulerStalled", 0): (incident("stall", "handler"), {"stall_threshold": "3s"}, 1),
    ("DaskSchedulerMemoryLeak", 0): (rise("memory_held_bytes", 100 * MiB, holder="published_data"), {}, 1),
    ("DaskSchedulerCrashPrevented", 0): (incident("guard", "result_gather"), {"guard__max_result_size": "100MB"}, 1),
    ("DaskSchedulerMemoryHigh", 0): (rise("memory_resident_bytes", 120 * MiB), {}, 1),
    ("DaskSchedulerGCPressure", 0): (rise("gc_collections_total", 200), {}, 0),
    ("DaskSchedulerSaturated", 0): (rise("tasks_finished_total", 1000), {}, 1),
    ("DaskSchedulerFileDescriptorsHigh", 0): (rise("open_fds", 20), {}, 0),
    ("DaskWorkersOutOfMemory", 0): (incident("worker_loss", "memory_all_tasks"), {}, 2),
    ("DaskTasksAllFailing", 0): (incident("task_failure", "all_tasks"), {}, 1),
    ("DaskWorkStuck", 0): (sent("stuck", "unmet_requirement"), {"stuck_threshold": "2s"}, 1),
    ("DaskWorkStuck", 1): (sent("stuck", "deadlock"), {"stuck_threshold": "4s"}, 1),
    ("DaskSchedulerOverloaded", 0): (incident("overload", "polling"), {"stuck_threshold": "2s"}, 1),
    ("DaskGraphRejected", 0): (incident("task_failure", "graph_rejected"), {}, 1),
    ("DaskQueueStarved", 0): (incident("starvation", "priority_inversion"), {}, 1),
    ("DaskClientSlow", 0): (incident("slow_client", "graph_build"), {"stall_threshold": "1.5s"}, 1),
    ("DaskWorkersMemoryPressure", 0): (rise("worker_spilled_bytes_total", 50 * MiB), {}, 1),
}


@pytest.mark.parametrize("alert", [*ALERTS, "DaskVitalsTest"])
def test_every_alert_has_a_runbook_whose_code_is_run(alert):
    page = (RUNBOOKS / f"{alert}.md").read_text()
    assert re.findall(r"^##? (\w+)$", page, re.MULTILINE) == [alert, "Meaning", "Impact", "Confirm", "Fix"]
    assert list(range(len(PAIR.findall(page)))) == [number for name, number in CASES if name == alert]


def cpu_seconds(run, code):
    started = time.thread_time()
    return run(code), time.thread_time() - started


def check_a_slow_client(before, after, run, cluster):
    """How long a graph takes to build depends on the machine, so the two are compared, and the slow one may grow."""
    cured, (seen, slow) = cpu_seconds(run, after)[1], cpu_seconds(run, before)
    assert cured < slow / 3
    size = int(typed := re.search(r"\d+(_000)+", before)[0])
    cluster.catch_up()
    while not seen():
        seen = run(before.replace(typed, str(size := 2 * size)))
        cluster.catch_up()


@pytest.mark.parametrize(("alert", "number"), CASES)
def test_before_provokes_and_after_does_not(make_cluster, alert, number):
    trouble, settings, workers = CASES[alert, number]
    before, after = PAIR.findall((RUNBOOKS / f"{alert}.md").read_text())[number]
    small = ("--memory-limit", "600MiB") if alert.startswith("DaskWorkers") else ()
    cluster = make_cluster(**settings).start(workers=workers, worker_options=small)
    client = cluster.client(set_as_default=True)
    dask_vitals.watch(client)

    def run(code):
        names = {"client": client, "address": cluster.address, "Client": Client, "wait": wait, "folder": cluster.home}
        names |= {"dask": dask, "da": da, "np": np, "os": os, "time": time}
        scrape = cluster.wait_for_metric("worker_threads_max", lambda _: True)
        with contextlib.suppress(*((MemoryError, KilledWorker) if code is before else ())):
            exec(compile(code, "runbook.py", "exec"), names)
        cluster.clients += names.get("clients", [])
        return lambda: names and trouble(cluster, scrape)

    if alert == "DaskClientSlow":
        check_a_slow_client(before, after, run, cluster)
        return
    seen = run(after)
    cluster.catch_up(2.2)
    assert not seen()
    del seen
    gc.collect()
    wait_for(run(before), what=cluster.incidents)
