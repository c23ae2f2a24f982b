"""Finds the schedulers to check, and runs every check."""

from __future__ import annotations

import time
from collections.abc import Iterator

import dask.config

from dask_vitals.client import link
from dask_vitals.commands.doctor import cluster, grafana, machine, pipeline
from dask_vitals.commands.doctor.findings import CheckResult
from dask_vitals.commands.stack.environment import Environment
from dask_vitals.commands.stack.running import RunningStack
from dask_vitals.common.settings import Settings
from dask_vitals.common.text import clock, printable
from dask_vitals.model import VitalsError
from dask_vitals.reader.observe.survey import SurveyResult, survey

_RECENT_SECONDS = 600
_NO_SCHEDULER = CheckResult(
    "fault",
    "No distributed scheduler was found. Without a Client, Dask uses its threaded or synchronous scheduler, "
    "which runs inside your program and cannot be watched.",
    "Start one with `client = dask.distributed.Client()` and `dask_vitals.watch(client)`, or with "
    "`dask scheduler --preload dask_vitals`. If one is running, give its ADDRESS.",
)


def _no_scheduler(recorded: SurveyResult) -> CheckResult:
    last = max((recording for recording, _ in recorded.runs), key=lambda recording: recording.last_heard, default=None)
    if last is None or time.time() - last.last_heard > _RECENT_SECONDS:
        return _NO_SCHEDULER
    return CheckResult(
        "fault",
        f"No scheduler is running. Cluster {printable(last.run.cluster)} ended at {clock(last.last_heard)}.",
        "Run this while the cluster is up. `dask-vitals explain` shows what was recorded.",
    )


def checkup(address: str | None, tls: dict[str, str | None], settings: Settings) -> Iterator[CheckResult]:
    stack = RunningStack(Environment.load())
    address = address or dask.config.get("scheduler-address", None)
    recorded = survey(settings.directory) if not address and settings.directory.is_dir() else SurveyResult()
    addresses = [address] if address else [run.address for run in recorded.alive]
    for problem in recorded.problems:
        yield CheckResult("advice", problem.wrong, problem.fix)
    if not addresses:
        yield _no_scheduler(recorded)
        yield from pipeline.check_scraping(stack, "", None)
    probes = []
    for found in addresses:
        if found.startswith("inproc://"):
            yield CheckResult(
                "advice",
                f"{found} can be reached only from its own process.",
                "Use processes=True to check it.",
            )
            continue
        try:
            facts = link.with_scheduler(found, tls, cluster.gather_facts)
        except VitalsError as error:
            yield CheckResult("fault", error.problem.wrong, error.problem.fix)
            continue
        probes += [facts.probe] if facts.probe else []
        yield from cluster.check_probe(facts, found)
        yield from cluster.check_pending(facts)
        yield from cluster.check_workers(facts)
        yield from pipeline.check_scraping(stack, link.split_address(found)[1], facts.probe)
    yield pipeline.check_slack(stack)
    yield from pipeline.check_route_to_slack(stack)
    yield from grafana.check(stack)
    yield from machine.check_docker(stack.environment, probes)
    yield from machine.check_checkout()
