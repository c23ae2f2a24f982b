"""The stack from programs on PATH, with the configuration that Compose uses."""

from __future__ import annotations

import os
import secrets
import shutil
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from dotenv import dotenv_values

from dask_vitals.assets import asset
from dask_vitals.host import files
from dask_vitals.host.network import free_port, listen_problem
from dask_vitals.metrics.exporter import Exporter
from dask_vitals.model import VitalsError
from dask_vitals.observe.digests import Digests
from dask_vitals.observe.fleet import Fleet
from dask_vitals.settings import Settings
from dask_vitals.stack import alertmanager, pushes
from dask_vitals.stack.environment import DEFAULT_PORTS, Environment
from dask_vitals.stack.inbox import Inbox, ReceivedMessage
from dask_vitals.stack.processes import Processes, answers
from dask_vitals.stack.schedulers import Schedulers
from dask_vitals.stack.site import Site
from dask_vitals.stack.targets import Target

HOW_TO_INSTALL = (
    "On Debian or Ubuntu: sudo apt install prometheus prometheus-alertmanager. On macOS or without root: unpack "
    "both from https://prometheus.io/download/ and add their folders to PATH."
)
_OWN_PORTS = ("VITALS_DOCS_PORT", "VITALS_INBOX_PORT")


def find_programs() -> tuple[str | None, str | None]:
    return shutil.which("prometheus"), shutil.which("alertmanager") or shutil.which("prometheus-alertmanager")


def _grafana_command() -> list[str] | None:
    program = shutil.which("grafana") or shutil.which("grafana-server")
    if program is None:
        return None
    prefix = Path(program).resolve().parent.parent
    homes = (prefix, prefix / "share/grafana", Path("/usr/share/grafana"))
    home = next((home for home in homes if (home / "conf/defaults.ini").exists()), prefix)
    return [program, *(["server"] if Path(program).name == "grafana" else []), "--homepath", str(home)]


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
        self._settings, self._data, self._stop = settings, data.absolute(), stop
        self._bind = environment.get("VITALS_BIND", "127.0.0.1")
        self.environment = self._with_usable_ports(environment)
        self.webhook_is_set = bool(environment.url("SLACK_WEBHOOK_URL"))
        self.processes = Processes(self._data, stop)
        self._cleanup = ExitStack()
        self._schedulers: Schedulers | None = None

    def _with_usable_ports(self, environment: Environment) -> Environment:
        moved, taken = {}, dict[int, str]()
        for name in DEFAULT_PORTS:
            if name == "GRAFANA_PORT" and not self._grafana:
                continue
            port = environment.port(name)
            problem = listen_problem(self._bind, port, name, "VITALS_BIND", " Is the stack running already?")
            if port in taken:
                problem = f"{name} and {taken[port]} are both {port}. Give each its own port."
            taken[port] = name
            if problem and name in _OWN_PORTS and not environment.get(name):
                moved[name] = str(free_port())
            elif problem:
                raise VitalsError(problem)
        return Environment({**environment.values, **moved})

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
        environment, config = self.environment, self._data / "config"
        self._claim_data_folder()
        shutil.rmtree(config, ignore_errors=True)
        for own_folder in (config, targets_folder, self._data / "routes"):
            own_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("prometheus.yml", "rules.yml"):
            shutil.copyfile(asset("alerts") / name, config / name)
        own = Target(self._address("VITALS_DOCS_PORT"))
        address, token = self._address("ALERTMANAGER_PORT"), environment.get("VITALS_TOKEN")
        relay = own if pushes.are_accepted(environment) else None
        self._site = Site(config / "site", address, token, {own, *targets}, targets_folder, relay=relay)

        fleet = Fleet(lambda: [self._settings.directory])
        fleet.digests = Digests(self._data)
        plain = replace(self._settings, token_file=None, tls_cert=None, tls_key=None)
        self._exporter = Exporter(fleet, self._bind, environment.port("VITALS_DOCS_PORT"), plain)
        self._cleanup.callback(self._exporter.close)
        if relay:
            host, port = (
                environment.get("VITALS_PUSH_BIND", "127.0.0.1"),
                environment.port("VITALS_PUSH_PORT", pushes.PORT),
            )
            pushes.accept(environment, self._exporter, host, port, self._cleanup, self._address("PROMETHEUS_PORT"))
        self._cleanup.callback(Inbox(self._bind, environment.port("VITALS_INBOX_PORT"), on_message).close)
        self._cleanup.callback(self.processes.close)
        self.start_alertmanager()
        self.start_prometheus()
        if self._grafana:
            self._start_grafana(self._grafana)

    def watch(self, entries: list[str], tls: dict[str, str | None]) -> None:
        directory = self._settings.directory
        self._schedulers = Schedulers(entries, tls, directory, lambda: [directory])
        self._cleanup.callback(self._schedulers.close)

    def _claim_data_folder(self) -> None:
        try:
            self._data.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = files.open_file(self._data / "stack.lock", os.O_RDWR | os.O_CREAT)
        except OSError as error:
            raise VitalsError(f"Cannot write to {self._data}: {error.strerror}. Choose another --data-dir.") from None
        self._cleanup.callback(os.close, lock)
        if files.is_locked(lock) is not None and not files.try_lock(lock):
            raise VitalsError(f"Another stack is using {self._data}. Stop it, or choose another --data-dir.")

    def _wait_for(self, name: str, url: str) -> None:
        self.processes.wait_until(lambda: self._exporter.refresh() and answers(url), name)

    def start_alertmanager(self) -> None:
        get, folder = self.environment.get, self._data / "config" / "alertmanager"
        defaults = {
            "ALERTMANAGER_PAGES": str(alertmanager.has_pages(self._alertmanager)).lower(),
            "ALERTMANAGER_URL": self.url("ALERTMANAGER_PORT"),
            "GRAFANA_URL": self.links().get("Grafana", ""),
            "VITALS_DOCS_URL": self.url("VITALS_DOCS_PORT"),
            "VITALS_INBOX_URL": self.url("VITALS_INBOX_PORT"),
        }
        settings = Environment({**self.environment.values, **{name: get(name, url) for name, url in defaults.items()}})
        routes = Path(get("VITALS_ROUTES_FOLDER", str(self._data / "routes")))
        alertmanager.configure(settings, asset("alerts"), routes, folder)
        command = [
            self._alertmanager,
            f"--config.file={folder / 'alertmanager.yml'}",
            f"--storage.path={self._data / 'alertmanager'}",
            f"--web.external-url={settings.url('ALERTMANAGER_URL')}",
            f"--web.listen-address={self._bind}:{self.environment.port('ALERTMANAGER_PORT')}",
            "--web.route-prefix=/",
            "--cluster.listen-address=",
        ]
        self.processes.start("alertmanager", command, dict(os.environ))
        self._wait_for("Alertmanager", f"{self.url('ALERTMANAGER_PORT')}/-/ready")

    def start_prometheus(self) -> None:
        get, config = self.environment.get, self._data / "config"
        command = [
            self._prometheus,
            f"--config.file={config / 'prometheus.yml'}",
            f"--storage.tsdb.path={self._data / 'prometheus'}",
            f"--storage.tsdb.retention.time={get('PROMETHEUS_RETENTION_TIME', '15d')}",
            f"--storage.tsdb.retention.size={get('PROMETHEUS_RETENTION_SIZE', '2GB')}",
            "--rules.alert.resend-delay=30s",
            *["--web.enable-remote-write-receiver"] * pushes.are_accepted(self.environment),
            f"--web.listen-address={self._bind}:{self.environment.port('PROMETHEUS_PORT')}",
        ]
        certificates = f"{os.environ.get('SSL_CERT_DIR', '/etc/ssl/certs')}:{config / 'site' / 'certs'}"
        self.processes.start("prometheus", command, os.environ | {"SSL_CERT_DIR": certificates})
        self._wait_for("Prometheus", f"{self.url('PROMETHEUS_PORT')}/-/ready")

    def _start_grafana(self, command: list[str]) -> None:
        provisioning, dashboards = asset("dashboards/provisioning"), asset("dashboards/json")
        shared = {name: value or "" for name, value in dotenv_values(provisioning / "grafana.env").items()}
        env = (
            os.environ
            | shared
            | {
                "GF_PATHS_PROVISIONING": str(provisioning),
                **{
                    f"GF_PATHS_{name.upper()}": str(self._data / "grafana" / name)
                    for name in ("data", "logs", "plugins")
                },
                "GF_SERVER_HTTP_ADDR": self._bind,
                "GF_SERVER_HTTP_PORT": str(self.environment.port("GRAFANA_PORT")),
                "GF_SERVER_ROOT_URL": self.environment.url("GRAFANA_URL", self.url("GRAFANA_PORT")),
                "GF_SECURITY_ADMIN_PASSWORD": self.environment.get("GRAFANA_ADMIN_PASSWORD", secrets.token_urlsafe()),
                "GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH": str(dashboards / "scheduler.json"),
                "VITALS_DASHBOARDS": str(dashboards),
                # Grafana would send its queries to the site's proxy.
                **dict.fromkeys(("NO_PROXY", "no_proxy"), f"{self._bind},{os.environ.get('NO_PROXY', '')}"),
                "VITALS_PROMETHEUS_URL": self.url("PROMETHEUS_PORT"),
            }
        )
        self.processes.start("grafana", command, env)

    def tick(self) -> float:
        """Keep the exporter and the targets up to date. Return how long to wait until the next call."""
        self.processes.check()
        self._site.refresh(self._schedulers.exporters() if self._schedulers else ())
        return self._exporter.refresh()

    def close(self) -> None:
        self._cleanup.close()
