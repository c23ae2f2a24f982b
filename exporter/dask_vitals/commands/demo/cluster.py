"""A scheduler with the probe and two workers, as separate processes on loopback."""

from __future__ import annotations

import os
import sys
import warnings
from pathlib import Path

from distributed import Client

from dask_vitals.commands.demo.mishaps import Mishap
from dask_vitals.commands.stack.processes import Processes


class DemoCluster:
    def __init__(self, processes: Processes, scratch: Path, recordings: Path) -> None:
        self._file = scratch / "scheduler.json"
        env = {name: value for name, value in os.environ.items() if not name.startswith("DASK_VITALS__")} | {
            "DASK_VITALS__DIRECTORY": str(recordings),
            "DASK_VITALS__CLUSTER": "demo",
            "DASK_VITALS__MEMORY_LIMIT": "2GiB",
            "DASK_VITALS__REPEAT_WINDOW": "4m",
            "DASK_VITALS__SPAWN_EXPORTER": "false",
            "DASK_TEMPORARY_DIRECTORY": str(scratch),
        }
        dask = [sys.executable, "-m", "dask"]
        local = ["--scheduler-file", str(self._file), "--host", "127.0.0.1", "--no-dashboard"]
        local += ["--dashboard-address", "127.0.0.1:0"]
        processes.start("scheduler", [*dask, "scheduler", *local, "--port", "0", "--preload", "dask_vitals"], env)
        for number in (1, 2):
            options = ["--nthreads", "1", "--no-nanny", "--memory-limit", "0"]
            processes.start(f"worker-{number}", [*dask, "worker", *local, *options], env)
        processes.wait_until(self._file.exists, "the scheduler")

    def provoke(self, mishap: Mishap) -> None:
        with warnings.catch_warnings(), Client(scheduler_file=str(self._file), name=mishap.client) as client:
            warnings.filterwarnings("ignore", "Sending large graph")
            client.wait_for_workers(2, timeout=60)
            mishap.provoke(client)
