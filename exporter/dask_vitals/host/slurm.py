"""What SLURM says about jobs. A call can take seconds, so it belongs on a thread of its own."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterable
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


@dataclass(frozen=True)
class JobState:
    ending: Ending
    end_time: float  # Its walltime while it runs, or 0 if it has none.


def is_present() -> bool:
    return shutil.which("squeue") is not None


def parse(listing: str) -> dict[str, JobState]:
    jobs = {}
    for job, state, reason, end, limit in (row for line in listing.splitlines() if len(row := line.split("|")) == 5):
        ending = _ENDINGS.get(state) or _ENDINGS.get(reason) or Ending.UNKNOWN
        jobs[job] = JobState(ending, float(end) if end.isdecimal() and limit[:1].isdecimal() else 0.0)
    return jobs


def ask(jobs: Iterable[str]) -> dict[str, JobState]:
    """Those that SLURM does not tell of in time are left out."""
    command = ["squeue", "--noheader", "--states=all", "--format=%A|%T|%r|%e|%l", f"--jobs={','.join(jobs)}"]
    # A user's own SQUEUE_ variables would filter the list.
    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        answer = subprocess.run(
            command,
            env=env | {"SLURM_TIME_FORMAT": "%s"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return {}
    return parse(answer.stdout)
