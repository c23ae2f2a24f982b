"""Runs a case of inside_workers.py or slow_jobs.py on a cluster of its own, and then with its first change.

Usage: python -m tests.harness.inside [--jobs N] [--keep FOLDER] [--follow] [NAME...]
"""

import argparse
import contextlib
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from dask_vitals.display.jobs import lines
from dask_vitals.reader.observe.survey import survey
from tests.harness.cluster import Cluster
from tests.harness.forking import COLLECTIONS
from tests.harness.troubles import messages_during, verdict_of
from tests.slow_jobs import CASES


@dataclass
class Outcome:
    sent: list
    jobs: list
    finished: bool
    cluster: Cluster

    def __str__(self):
        told = [f"{verdict_of(i)} {i.severity}: {i.summary} FIX {i.advice} {i.changes}" for i in self.sent]
        shown = [job for job in self.jobs if job.findings][-2:] or self.jobs[-1:]
        return "\n    ".join(["", *told, *(line for job in shown for line in lines(job))])


def run_case(name, home, change=None, seconds=None, await_verdict=False):
    case = CASES[name]
    shape = {"n_workers": case.workers, "threads_per_worker": case.threads, "memory_limit": case.worker_memory}
    env = dict(case.environment)
    for key, value in (change or {}).items():
        if key in shape:
            shape[key] = value
        elif "." in key:
            env[f"DASK_{key.upper().replace('.', '__')}"] = value
        elif key.isupper():
            env[key] = value
    settings = {"stuck_threshold": "10s", "spawn_exporter": "false"}
    with contextlib.closing(Cluster(home, env=env, **settings)) as cluster:
        options = "--memory-limit", shape["memory_limit"], "--nthreads", shape["threads_per_worker"]
        cluster.start(shape["n_workers"], worker_options=(*options, "--nanny" if case.nanny else "--no-nanny"))
        cluster.env |= {"CHUNK_FACTOR": str((change or {}).get("chunk_factor", 1)), "WORKERS": str(shape["n_workers"])}
        cluster.env |= {"WATCH_SECONDS": str(seconds)} if seconds else {}
        workload = cluster.fork("workload", "-m", case.run.__module__, name, cluster.address, imports=COLLECTIONS)
        sent = messages_during(cluster, workload, case.verdict if await_verdict else None)
    jobs = survey(cluster.directory, jobs=True).accounts
    return Outcome(sent, jobs, "The job finished." in cluster.log("workload"), cluster)


def faults(name, outcome):
    """How the outcome differs from the case's right answer."""
    case, sent = CASES[name], outcome.sent
    if set(map(verdict_of, sent)) != {case.verdict} - {None}:
        return ["verdict"]
    if case.verdict is None:
        peak = max((op.peak or 0 for job in outcome.jobs for op in job.job.operations), default=0)
        # Memory may spill and the machine may be busy, whatever the case.
        found = [
            f for job in outcome.jobs for f in job.findings if f.cause not in {"spill", "busy_machine"} - {case.finding}
        ]
        top = [line.site for job in outcome.jobs for line in job.job.lines[:1]]
        checks = {
            "finish": outcome.finished,
            "finding": {finding.cause for finding in found} == {case.finding} - {None},
            "peak": case.needs is None or abs(peak / case.needs - 1) <= 0.15,
            "word": all(case.names in finding.summary for finding in found),
            "line": case.culprit is None or top == [case.culprit],
            "change": case.change is None or all(case.change in next(iter(f.changes), ()) for f in found),
        }
    else:
        last, is_stuck = sent[-1], case.verdict.startswith("stuck")
        checks = {
            "word": case.names in last.summary,
            "line": (case.culprit is None or last.task_site == case.culprit) and (is_stuck or last.site is not None),
            "need": case.needs is None or 0.85 <= (last.needed_bytes or 0) / case.needs <= 1.15,
            "change": case.change is None or case.change in next(iter(last.changes), ()),
            "job": any(last.job == job.id and job.incidents for job in outcome.jobs),
        }
    return [check for check, holds in checks.items() if not holds]


def is_cured(name, home, outcome):
    """Whether the job finishes with the first change of the last message."""
    if not outcome.sent or not outcome.sent[-1].changes:
        return False
    return run_case(name, home / "cured", outcome.sent[-1].changes[0], seconds=380).finished


def _main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a folder for the recordings")
    parser.add_argument("--follow", action="store_true", help="also follow the advice")
    arguments = parser.parse_args()

    def run(name):
        with tempfile.TemporaryDirectory() as home:
            try:
                outcome = run_case(name, Path(home))
            except Exception as error:
                print(f"BROKE {name}: {str(error)[-3000:]}", flush=True)
                return False
            if arguments.keep:
                shutil.copy(next(outcome.cluster.directory.glob("*.vitals")), arguments.keep / f"{name}.vitals")
            wrong = faults(name, outcome)
            print(f"{f'WRONG {wrong}' if wrong else 'right'} {name}{outcome}", flush=True)
            if arguments.follow and outcome.sent and outcome.sent[-1].changes:
                print(f"followed {name}: {(cured := is_cured(name, Path(home), outcome))}", flush=True)
                return cured and not wrong
        return not wrong

    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(run, arguments.names))
    print(f"{sum(results)} passed, {len(results) - sum(results)} failed")
    raise SystemExit(not all(results))


if __name__ == "__main__":
    _main()
