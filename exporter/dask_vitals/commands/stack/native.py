"""The stack from programs on PATH, with the configuration that Compose uses."""

from __future__ import annotations

import logging
import os
import shutil
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from urllib.request import Request

from dotenv import dotenv_values

from dask_vitals.commands.stack import alertmanager, relay, running
from dask_vitals.commands.stack.access import authorization
from dask_vitals.commands.stack.environment import DEFAULT_PORTS, Environment
from dask_vitals.commands.stack.inbox import ReceivedMessage
from dask_vitals.commands.stack.places import Places
from dask_vitals.commands.stack.processes import Processes, answers
from dask_vitals.commands.stack.services import Services
from dask_vitals.commands.stack.targets import Target
from dask_vitals.common.assets import asset
from dask_vitals.common.host import files
from dask_vitals.common.host.network import free_port, listen_problem
from dask_vitals.common.host.owner import user_id
from dask_vitals.common.settings import Settings
from dask_vitals.model import VitalsError

logger = logging.getLogger(__name__)

HOW_TO_INSTALL = (
    "On Debian or Ubuntu: sudo apt install prometheus prometheus-alertmanager. On macOS or without root: unpack "
    "both from https://prometheus.io/download/ and add their folders to PATH."
)
_CONFIG = "dask-vitals-config"  # --data-dir may be a folder in which the user has a config of their own.
_PORT_STEP = 1000  # A default that is taken moves by this, so that links in messages stay the same after a restart.


def find_programs() -> tuple[str | None, str | None]:
    return shutil.which("prometheus"), shutil.which("alertmanager") or shutil.which("prometheus-alertmanager")


def _grafana_command() -> list[str] | None:
    program = shutil.which("grafana") or shutil.which("grafana-server")
    if program is None:
        return None
    prefix = Path(program).resolve().parent.parent
    homes = (prefix, prefix / "share/grafana", Path("/usr/share/grafana"))
    home = next((home for home in homes if (home / "conf/defaults.ini").exists()), prefix)
    # The wrapper in Grafana's own deb names a config file that only its service can read.
    program = str(own) if (own := home / "bin" / Path(program).name).is_file() else program
    return [program, *(["server"] if Path(program).name == "grafana" else []), "--homepath", str(home)]


def _make_private(folder: Path) -> None:
    """The folder around it may be open to others."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if user_id() not in (None, folder.stat().st_uid):
        raise VitalsError(f"{folder} belongs to another user. Choose another --data-dir.")
    folder.chmod(0o700)


class NativeStack:
    def __init__(
        self,
        environment: Environment,
        settings: Settings,
        data: Path,
        stop: threading.Event,
        with_grafana: bool = True,
    ) -> None:
        prometheus, manager = find_programs()
        if not (prometheus and manager):
            missing = [name for name, path in (("prometheus", prometheus), ("alertmanager", manager)) if not path]
            raise VitalsError(f"Not on PATH: {' and '.join(missing)}. {HOW_TO_INSTALL}")
        self._prometheus, self._alertmanager = prometheus, manager
        self._grafana = _grafana_command() if with_grafana else None
        self.has_grafana_program = self._grafana is not None
        self._settings, self._data, self._config = settings, data.absolute(), data.absolute() / _CONFIG
        self._bind = environment.get("VITALS_BIND", "127.0.0.1")
        self.environment = environment
        self.webhook_is_set = bool(environment.url("SLACK_WEBHOOK_URL"))
        self.processes = Processes(self._data, stop)
        self._cleanup = ExitStack()

    def _choose_ports(self) -> None:
        environment = self.environment
        names = [name for name in DEFAULT_PORTS if name != "GRAFANA_PORT" or self._grafana]
        chosen: dict[int, str] = {}
        for name in sorted(names, key=lambda name: not environment.get(name)):  # Those that were set come first.
            port = environment.port(name)
            if not environment.get(name):
                usable = (
                    p for p in range(port, 30000, _PORT_STEP) if p not in chosen and not listen_problem(self._bind, p)
                )
                port = next(usable, port)
            problem = listen_problem(self._bind, port, name, "VITALS_BIND", " Is the stack running already?")
            if port in chosen:
                problem = f"{name} and {chosen[port]} are both {port}. Give each its own port."
            if problem and name == "GRAFANA_PORT":
                self._go_on_without_grafana(problem)
            elif problem:
                raise VitalsError(problem)
            else:
                chosen[port] = name
        self.environment = Environment({**environment.values, **{name: str(port) for port, name in chosen.items()}})

    def url(self, port_name: str) -> str:
        return self.environment.local_url(port_name)

    def _address(self, port_name: str) -> str:
        return self.url(port_name).removeprefix("http://")

    def links(self) -> dict[str, str]:
        links = {"Grafana": self.url("GRAFANA_PORT")} if self._grafana else {}
        links |= {"Prometheus": self.url("PROMETHEUS_PORT"), "Alertmanager": self.url("ALERTMANAGER_PORT")}
        links["Runbooks"] = f"{self.url('VITALS_DOCS_PORT')}/docs/"
        return links if self.webhook_is_set else links | {"Messages": self.url("VITALS_INBOX_PORT")}

    def start(
        self, targets: set[Target], targets_folder: Path, on_message: Callable[[ReceivedMessage], object]
    ) -> None:
        self._claim_data_folder(targets_folder)
        self.processes.end_leftovers()
        self._choose_ports()
        for name in ("prometheus.yml", "rules.yml"):
            shutil.copyfile(asset("alerts") / name, self._config / name)
        # Alertmanager's own port is for the stack alone. People reach it through ALERTMANAGER_PORT, which we guard.
        servers = self._address("VITALS_DOCS_PORT"), self._address("PROMETHEUS_PORT"), f"127.0.0.1:{free_port()}"
        directory = self._settings.directory
        self._places = Places(
            lambda: [directory], directory, self._data, self._config / "site", targets_folder, *servers
        )
        self.services = Services(self.environment, self._places, targets, on_message=on_message)
        self._cleanup.callback(self.services.close)
        self._cleanup.callback(self.processes.close)
        self._start_alertmanager()
        self._start_prometheus()
        if self._grafana:
            self._start_grafana(self._grafana)

    def make_findable(self) -> None:
        note = running.noted(self.environment, self.services.access.password, self._data / "stack.lock")
        self._cleanup.enter_context(note)

    def _claim_data_folder(self, targets_folder: Path) -> None:
        try:
            for folder in (self._data, targets_folder, self._data / "routes"):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for name in (_CONFIG, "prometheus", "alertmanager", *(["grafana"] if self._grafana else [])):
                _make_private(self._data / name)
            lock = files.open_file(self._data / "stack.lock", os.O_RDWR | os.O_CREAT)
        except OSError as error:
            raise VitalsError(f"Cannot write to {self._data}: {error.strerror}. Choose another --data-dir.") from None
        self._cleanup.callback(os.close, lock)
        if files.is_locked(lock) is not None and not files.try_lock(lock):
            raise VitalsError(f"Another stack is using {self._data}. Stop it, or choose another --data-dir.")

    def _wait_for(self, name: str, address: str) -> None:
        login = {"Authorization": authorization(self.services.access.password)}
        ready = Request(f"http://{address}/-/ready", headers=login)
        self.processes.wait_until(lambda: self.services.tick() and answers(ready), name)

    def _configure_alertmanager(self) -> Environment:
        get = self.environment.get
        defaults = {
            "ALERTMANAGER_PAGES": str(alertmanager.has_pages(self._alertmanager)),
            "ALERTMANAGER_URL": self.url("ALERTMANAGER_PORT"),
            "GRAFANA_URL": self.links().get("Grafana", ""),
            "VITALS_DOCS_URL": self.url("VITALS_DOCS_PORT"),
            "VITALS_INBOX_URL": self.url("VITALS_INBOX_PORT"),
        }
        settings = Environment({**self.environment.values, **{name: get(name, url) for name, url in defaults.items()}})
        routes = Path(get("VITALS_ROUTES_FOLDER", str(self._data / "routes")))
        alertmanager.configure(settings, asset("alerts"), routes, self._config / "alertmanager", self._places.site)
        return settings

    def _start_alertmanager(self) -> None:
        settings = self._configure_alertmanager()
        command = [
            self._alertmanager,
            f"--config.file={self._config / 'alertmanager' / 'alertmanager.yml'}",
            f"--storage.path={self._data / 'alertmanager'}",
            "--data.maintenance-interval=1s",  # It saves silences and what it has sent only then, and at a clean exit.
            f"--web.config.file={self._places.site / 'web.yml'}",
            f"--web.external-url={settings.url('ALERTMANAGER_URL')}",
            f"--web.listen-address={self._places.alertmanager}",
            "--web.route-prefix=/",
            "--cluster.listen-address=",
        ]
        self.processes.start("alertmanager", command, dict(os.environ))
        self._wait_for("Alertmanager", self._places.alertmanager)

    def _start_prometheus(self) -> None:
        time, size = self.environment.retention()
        command = [
            self._prometheus,
            f"--config.file={self._config / 'prometheus.yml'}",
            f"--storage.tsdb.path={self._data / 'prometheus'}",
            f"--storage.tsdb.retention.time={time}",
            f"--storage.tsdb.retention.size={size}",
            "--rules.alert.resend-delay=30s",
            f"--web.config.file={self._places.site / 'web.yml'}",
            "--web.cors.origin=none",
            f"--web.listen-address={self._bind}:{self.environment.port('PROMETHEUS_PORT')}",
        ]
        if relay.is_wanted(self.environment):
            command.append("--web.enable-remote-write-receiver")
        certificates = f"{os.environ.get('SSL_CERT_DIR', '/etc/ssl/certs')}:{self._places.site / 'certs'}"
        self.processes.start("prometheus", command, os.environ | {"SSL_CERT_DIR": certificates})
        self._wait_for("Prometheus", self._places.prometheus)

    def _start_grafana(self, command: list[str]) -> None:
        provisioning, dashboards = asset("dashboards/provisioning"), asset("dashboards/json")
        shared = {name: value or "" for name, value in dotenv_values(provisioning / "grafana.env").items()}
        env = (
            os.environ
            | shared
            | self.services.access.for_grafana(self.environment)
            | {
                "GF_PATHS_PROVISIONING": str(provisioning),
                **{
                    f"GF_PATHS_{name.upper()}": str(self._data / "grafana" / name)
                    for name in ("data", "logs", "plugins")
                },
                "GF_SERVER_HTTP_ADDR": self._bind,
                "GF_SERVER_HTTP_PORT": str(self.environment.port("GRAFANA_PORT")),
                "GF_SERVER_ROOT_URL": self.environment.url("GRAFANA_URL", self.url("GRAFANA_PORT")),
                "GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH": str(dashboards / "scheduler.json"),
                "VITALS_DASHBOARDS": str(dashboards),
                # Grafana would send its queries to the site's proxy.
                **dict.fromkeys(("NO_PROXY", "no_proxy"), f"{self._bind},{os.environ.get('NO_PROXY', '')}"),
                "VITALS_PROMETHEUS_URL": self.url("PROMETHEUS_PORT"),
            }
        )
        try:
            self.processes.start("grafana", command, env)
        except OSError as error:
            self._go_on_without_grafana(f"Cannot start {command[0]}: {error.strerror}.")

    def _go_on_without_grafana(self, problem: str) -> None:
        logger.warning("The stack goes on without Grafana. %s", problem)
        self._grafana = None
        if (manager := self.processes.running.get("alertmanager")) and hasattr(signal, "SIGHUP"):
            self._configure_alertmanager()  # Without links to dashboards.
            manager.send_signal(signal.SIGHUP)

    def tick(self) -> float:
        """Return how long to wait until the next call."""
        if failure := self.processes.failure_of("grafana"):
            self._go_on_without_grafana(failure)
        self.processes.check("prometheus", "alertmanager")
        return self.services.tick()

    def close(self) -> None:
        self._cleanup.close()
