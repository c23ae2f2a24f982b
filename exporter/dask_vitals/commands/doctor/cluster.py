"""Checks on a scheduler and the shape of its workers."""

from __future__ import annotations

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from dask_vitals.client import link
from dask_vitals.commands.doctor.findings import CheckResult
from dask_vitals.common.recording import codec
from dask_vitals.common.text import count, printable, size
from dask_vitals.model import GiB, Run, Status, StuckEpisode
from dask_vitals.reader.diagnosis import pending, phrases, stuck
from dask_vitals.scheduler import remote

_MANY_THREADS = 16
_LITTLE_PER_THREAD = GiB
_HOST_MEMORY = "__import__('psutil').virtual_memory().total"


@dataclass
class ClusterFacts:
    probe: dict[str, Any] | None
    workers: dict[str, dict[str, Any]]
    host_memory: dict[str, int] = field(default_factory=dict)


async def gather_facts(scheduler: Any) -> ClusterFacts:
    probe = await link.call(scheduler, remote.describe)
    facts = ClusterFacts(probe, (await scheduler.identity())["workers"])
    one_per_host = {worker["host"]: address for address, worker in facts.workers.items()}
    message = {"op": "run", **link.call_message(eval, _HOST_MEMORY, {})}
    with contextlib.suppress(asyncio.TimeoutError):  # A frozen worker must not hang the check.
        asking = scheduler.broadcast(msg=message, workers=list(one_per_host.values()), on_error="ignore")
        for address, answer in (await asyncio.wait_for(asking, 10)).items():
            if answer.get("status") == "OK":
                facts.host_memory[facts.workers[address]["host"]] = answer["result"]
    return facts


def check_probe(facts: ClusterFacts, address: str) -> Iterator[CheckResult]:
    if facts.probe is None:
        fix = f"Run `dask-vitals attach {address}`, or start the scheduler with --preload dask_vitals."
        yield CheckResult("fault", "The probe is not loaded in the scheduler.", fix)
        return
    yield CheckResult("ok", f"The probe records cluster {facts.probe['cluster']} to {facts.probe['recording']}.")
    for wrong, fix in facts.probe["setting_fixes"].items():
        yield CheckResult("fault", f"On the scheduler, {wrong}", f"{fix} Then restart it.")
    if errors := facts.probe["write_errors"]:
        text = f"{count(errors, 'write')} to the recording failed, so incidents may be missing."
        yield CheckResult("fault", text, "Free some space on its disk, or set vitals.directory to another folder.")
    if problem := facts.probe["delivery_problem"]:
        yield CheckResult("fault", "The exporter cannot deliver.", printable(problem, 1000))
    if facts.probe["disk_hangs"]:
        text = "The recording's disk does not answer. The scheduler is not held up, but nothing is reported meanwhile."
        yield CheckResult("fault", text, "Mend that file system, or set vitals.directory to a local disk.")
    for name, provides in facts.probe["hooks_off"].items():
        fix = "See the scheduler's log. Upgrade dask-vitals if Dask was upgraded."
        yield CheckResult("fault", f"The {name} hook is off, so it does not report {provides}.", fix)
    if not facts.probe["hooks_off"]:
        yield CheckResult("ok", "All hooks are active.")


def check_pending(facts: ClusterFacts) -> Iterator[CheckResult]:
    """What is pending now, judged as if it had lasted. Only what has is a fault."""
    if not facts.probe:
        return
    status = codec.decode(facts.probe["pending"], Status)
    pending_works = status.pending.values()
    run = Run("", facts.probe["cluster"], "", 0.0, 0, 0, 0.0, stuck_threshold=facts.probe["stuck_threshold"])
    for pending_work in pending_works:
        what = phrases.naming_callers(pending.describe(pending_work), status.callers)
        verdicts = [
            i
            for i in stuck.diagnose(run, StuckEpisode(0, 0.0, pending_work.seconds, True, pending_work))
            if i.is_serious
        ]
        if not verdicts:
            yield CheckResult("ok", what)
        elif pending_work.seconds < run.stuck_threshold:
            yield CheckResult("advice", what, f"It may yet move. {verdicts[0].advice}")
        else:
            yield CheckResult("fault", f"Work is stuck: {verdicts[0].headline}. {what}", verdicts[0].advice)
    if not pending_works:
        yield CheckResult("ok", "No work has been pending for more than a moment.")


def check_workers(facts: ClusterFacts) -> Iterator[CheckResult]:
    workers = list(facts.workers.values())
    if not workers:
        yield CheckResult("advice", "No workers are connected, so their shape was not checked.", "Start some.")
        return
    findings = []
    if (threads := max(worker["nthreads"] for worker in workers)) >= _MANY_THREADS:
        text = f"A worker has {threads} threads, which share one GIL and one memory limit."
        findings.append(
            CheckResult("advice", text, "Use more workers with 2 to 8 threads each: --nworkers, --nthreads.")
        )
    shares = [worker["memory_limit"] / worker["nthreads"] for worker in workers if worker["memory_limit"]]
    if shares and min(shares) < _LITTLE_PER_THREAD:
        text = f"A worker has only {size(min(shares))} of memory per thread; one task can need several partitions."
        findings.append(
            CheckResult("advice", text, "Use fewer threads or a higher --memory-limit; aim at 4 GiB a thread.")
        )
    limits: defaultdict[str, int] = defaultdict(int)
    for worker in workers:
        limits[worker["host"]] += worker["memory_limit"] or 0
    for host, memory in facts.host_memory.items():
        if limits[host] > memory * 1.01:
            text = (
                f"Worker memory limits on {host} add up to {size(limits[host])}, more than the host's {size(memory)}."
            )
            fix = "Lower --memory-limit or run fewer workers there, unless only one at a time ever needs that much."
            findings.append(CheckResult("advice", text, fix))
    yield from findings or [
        CheckResult("ok", f"Threads and memory are in proportion on {count(len(workers), 'worker')}.")
    ]
