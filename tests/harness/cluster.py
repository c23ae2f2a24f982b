"""Real schedulers and workers in child processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import ClassVar

import psutil
from distributed import Client

from dask_vitals.common.recording import exporters
from dask_vitals.common.text import client_name
from dask_vitals.reader.observe.survey import survey
from tests.harness.forking import COLLECTIONS, DASK, Forked
from tests.harness.metrics import Scrape
from tests.harness.ports import free_port
from tests.harness.waiting import wait_for

ROOT = Path(__file__).resolve().parents[2]
MiB = 2**20
# A session would get as much CPU time as a whole file of tests.
_OWN_GROUP = {"process_group": 0} if sys.version_info >= (3, 11) else {"start_new_session": True}
_OURS = ("DASK_", "SLACK_", "VITALS_", "GRAFANA_", "PROMETHEUS_", "ALERTMANAGER_")


def clean_env(**more):
    """Without the developer's own settings, above all their webhook."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_OURS)}
    return inherited | {"PYTHONPATH": str(ROOT), "COLUMNS": "400"} | {name: str(value) for name, value in more.items()}


def cli(*arguments, env=None, timeout=120):
    command = [sys.executable, "-m", "dask_vitals", *map(str, arguments)]
    # Not in the checkout, where there may be a .env.
    options = {"env": env or clean_env(), "cwd": ROOT / "tests", "stdin": subprocess.DEVNULL}
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def end(process, how=signal.SIGKILL):
    """End a process that was started in its own process group, with its children."""
    if process.returncode is not None and psutil.pid_exists(process.pid):
        return  # Its id has passed to a stranger.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, how)
    process.wait(60)


def catch_up(directory, seconds=1.0):
    """Wait until the probe has recorded this much more time, so that no incident means none."""
    until = time.time() + seconds

    def caught_up():
        runs = [recording for recording, _ in survey(Path(directory)).runs]
        return runs and all(run.closed or (run.status and run.status.time > until) for run in runs)

    wait_for(caught_up, seconds + 120)


class Cluster:
    """Keyword arguments are ``vitals.*`` settings.

    A busy machine can hold any loop for seconds, so a test that is about stalls sets its own threshold.
    """

    host = "127.0.0.1"  # Of its exporter.
    config: ClassVar[dict] = {}  # Dask's variables, for every cluster.

    def __init__(self, home, env=None, **settings):
        self.home = home
        home.mkdir(parents=True, exist_ok=True)
        defaults = {"directory": home / "recordings", "port": free_port(), "cluster": "test", "linger": "1s"}
        settings = defaults | {"stall_threshold": "2m"} | settings
        self.directory, self.port = Path(settings["directory"]), settings["port"]
        variables = {f"DASK_VITALS__{name.upper()}": value for name, value in settings.items()}
        self.env = clean_env(DASK_TEMPORARY_DIRECTORY=home, **variables, **self.config | (env or {}))
        # Other variables may count only at a process's start.
        self.may_fork = all(name.startswith("DASK_") for name in env or ())
        self.address = f"tcp://127.0.0.1:{free_port()}"
        self.dashboard_port = free_port()
        self.processes, self.workers, self.clients = [], [], []

    def spawn(self, name, *arguments, python=sys.executable):
        with (self.home / f"{name}.log").open("ab") as log:
            command = [python, *map(str, arguments)]
            process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log, **_OWN_GROUP)
        self.processes.append(process)
        return process

    def fork(self, name, *arguments, imports=DASK):
        if not self.may_fork:
            return self.spawn(name, *arguments)
        self.processes.append(Forked(imports, clean_env, arguments, self.env, self.home / f"{name}.log"))
        return self.processes[-1]

    def start(self, workers=2, preload=("dask_vitals",), options=("--no-dashboard",), worker_options=()):
        started = self.log().count("Scheduler at")
        flags = [flag for name in preload for flag in ("--preload", name)]
        flags += ["--host", self.address, "--dashboard-address", f"127.0.0.1:{self.dashboard_port}", *options]
        self.scheduler = self.fork("scheduler", "-m", "dask", "scheduler", *flags)
        self.add_workers(workers, *worker_options)
        wait_for(lambda: self.log().count("Scheduler at") > started, what=self.log)
        wait_for(lambda: self.log().count("Register worker") >= workers, what=self.log)
        if "dask_vitals" in preload:
            wait_for(lambda: self.log().count("recording cluster") > started or self.complaints(), what=self.log)
            wait_for(lambda: self.recording() or self.complaints(), what=self.log)
        return self

    def recording(self):
        """The present scheduler's, once it has a status."""
        runs = [recording for recording, _ in survey(self.directory).runs] if self.directory.is_dir() else []
        return next((found for found in runs if found.run.pid == self.scheduler.pid and found.status), None)

    def add_workers(self, count, *options):
        options = options or ("--no-nanny", "--memory-limit", "0")
        common = ["--nthreads", "1", "--no-dashboard", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        for _ in range(count):
            arguments = "-m", "dask", "worker", self.address, *common, *options
            self.workers.append(self.fork("workers", *arguments, imports=COLLECTIONS))

    def log(self, name="scheduler"):
        path = self.home / f"{name}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def complaints(self):
        return [line for line in self.log().splitlines() if "vitals - WARNING" in line]

    def client(self, name="tester", **options):
        self.clients.append(Client(self.address, name=name, timeout=60, **{"set_as_default": False} | options))
        return self.clients[-1]

    def script(self, source):
        """Start a user's program, which can read the scheduler's address from sys.argv[1]."""
        path = self.home / "program.py"
        path.write_text(source)
        return self.fork("program", path, self.address)

    def run_script(self, source):
        assert self.script(source).wait(200) == 0, self.log("program")
        return self.log("program")

    def run_workload(self, name, scale=1.0):
        process = self.fork(
            "workloads", ROOT / "tests/workloads.py", name, self.address, "--scale", scale, imports=COLLECTIONS
        )
        assert process.wait(200) == 0, self.log("workloads")

    @property
    def token(self):
        path = self.directory / exporters.TOKEN
        is_spawned = self.env.get("DASK_VITALS__SPAWN_EXPORTER") != "false"  # Otherwise its disk may hang on purpose.
        return path.read_text() if is_spawned and path.exists() else ""

    @property
    def metrics_url(self):
        return f"http://{self.host}:{self.port}/metrics?token={wait_for(lambda: self.token)}"

    def scrape(self, timeout=30):
        return Scrape(self.port, timeout, self.host, self.token)

    def wait_for_metric(self, name, test=bool, seconds=120, **labels):
        def scrape_if_true():
            scrape = self.scrape()
            return scrape if scrape.all(name, **labels) and test(scrape(name, **labels)) else None

        return wait_for(scrape_if_true, seconds, f"{name} {labels}")

    def incidents(self, *kinds, since=0.0):
        found = survey(self.directory).incidents
        return [i for i in found if i.started >= since and (not kinds or i.kind in kinds)]

    def wait_for_incidents(self, *kinds, count=1, since=0.0, seconds=120):
        def settled():
            found = self.incidents(*kinds, since=since)
            return found if len(found) >= count and all(incident.settled for incident in found) else None

        return wait_for(settled, seconds, lambda: f"{kinds} among {self.incidents()}\n{self.complaints()}")

    def wait_for_spike_of(self, name):
        def settled():
            theirs = (i for i in self.incidents("memory_spike") if client_name(i.client or "") == name)
            return next((incident for incident in theirs if incident.settled), None)

        return wait_for(settled, what=lambda: f"a spike of {name} among {self.incidents()}\n{self.complaints()}")

    def catch_up(self, seconds=1.0):
        catch_up(self.directory, seconds)

    def explain(self):
        result = cli("explain", self.directory, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["incidents"]

    def exporters(self):
        pids = (lock.read_text().strip() for lock in self.directory.glob("exporter*.lock") if exporters.is_held(lock))
        return [psutil.Process(int(pid)) for pid in pids if pid]

    def exporter(self):
        return next(iter(self.exporters()), None)

    def close(self):
        for client in self.clients:
            with contextlib.suppress(Exception):
                client.close(timeout=2)
        for process in self.processes:
            end(process)
        with contextlib.suppress(psutil.Error):
            for exporter in self.exporters():
                exporter.kill()


def forget_peak(pid):
    """A brief peak is sure to be seen only if it is the process's highest, which earlier tests must not decide."""
    if psutil.LINUX:
        Path(f"/proc/{pid}/clear_refs").write_text("5")


class PeakMemory:
    """An independent measurement, from outside."""

    def __init__(self, pid):
        self.peak = 0
        self._process, self._stop = psutil.Process(pid), threading.Event()
        self._thread = threading.Thread(target=self._sample)

    def _sample(self):
        while not self._stop.wait(0.005):
            self.peak = max(self.peak, self._process.memory_info().rss)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
