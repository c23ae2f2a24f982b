"""What SLURM says about jobs. A call can take seconds, so it belongs on a thread of its own."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dask_vitals.model import Ending

TIMEOUT_SECONDS = 5.0
# A job that is still being ended has its reason, and gets its state later.
_ENDINGS = {
    **dict.fromkeys(("TIMEOUT", "TimeLimit"), Ending.WALLTIME),
    **dict.fromkeys(("OUT_OF_MEMORY", "OutOfMemory"), Ending.MEMORY),
    **dict.fromkeys(("NODE_FAIL", "NodeDown"), Ending.NODE_FAILURE),
    "PREEMPTED": Ending.PREEMPTED,
    "CANCELLED": Ending.CANCELLED,
}
_QUEUED_AGAIN = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT")  # For a job that has run.


@dataclass(frozen=True)
class JobState:
    ending: Ending
    end_time: float  # Its walltime while it runs, or 0 if it has none.
    restarts: int = 0


def is_present() -> bool:
    return shutil.which("squeue") is not None


def parse(listing: str) -> dict[str, JobState]:
    jobs = {}
    for job, state, reason, end, limit, *more in (row for row in _rows(listing) if len(row) >= 5):
        ending = Ending.REQUEUED if state in _QUEUED_AGAIN else _ENDINGS.get(state) or _ENDINGS.get(reason)
        end_time = float(end) if end.isdecimal() and limit[:1].isdecimal() else 0.0
        jobs[job] = JobState(ending or Ending.UNKNOWN, end_time, int(more[0]) if more and more[0].isdecimal() else 0)
    return jobs


def ask(jobs: Iterable[str]) -> dict[str, JobState]:
    """Those that SLURM does not tell of in time are left out."""
    columns = "JobID:|,State:|,Reason:|,EndTime:|,TimeLimit:|,RestartCnt:|"
    return parse(_run("squeue", "--noheader", "--states=all", f"--Format={columns}", f"--jobs={','.join(jobs)}"))


def endings(restarts: Mapping[str, int]) -> dict[str, Ending]:
    """How each job's run ended. ``restarts`` says which run is meant, since a job keeps its id when it is requeued."""
    found = dict.fromkeys(restarts, Ending.UNKNOWN)
    for job, state in ask(restarts).items():
        found[job] = Ending.REQUEUED if state.restarts > restarts.get(job, 0) else state.ending
    # A requeue wipes the reason from the queue. Only accounting keeps it, where the site has that.
    if requeued := [job for job in restarts if found[job] == Ending.REQUEUED]:
        options = "--noheader", "--parsable2", "--allocations", "--duplicates", "--format=JobIDRaw,State"
        runs = _rows(_run("sacct", *options, f"--jobs={','.join(requeued)}"))
        for job in requeued:
            states = [run[-1] for run in runs if run[0] == job]
            # Ids are used again after some years, so count from the end.
            ended = [state for state in states if state not in ("PENDING", "RUNNING")]
            if len(ended) > restarts[job] and ended[-1] in ("NODE_FAIL", "PREEMPTED"):
                found[job] = _ENDINGS[ended[-1]]
    return found


def _rows(listing: str) -> list[list[str]]:
    return [line.split("|") for line in listing.splitlines()]


def _run(*command: str) -> str:
    # A user's own variables would filter the list.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SACCT_"))}
    try:
        return subprocess.run(
            command,
            env=env | {"SLURM_TIME_FORMAT": "%s"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
