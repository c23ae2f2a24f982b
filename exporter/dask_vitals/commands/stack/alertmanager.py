"""Writes Alertmanager's configuration. It reads no environment, so the webhooks and the links go into files."""

from __future__ import annotations

import copy
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any
from urllib import request
from urllib.parse import urlsplit

import yaml

from dask_vitals.commands.stack import own_routes
from dask_vitals.commands.stack.access import USER
from dask_vitals.commands.stack.environment import Environment
from dask_vitals.model import VitalsError

_TEAM = re.compile(r"([a-zA-Z]\w*) *= *((?:(?!://)[^\\])*?[^\\ =:])[ =:]+<?(https?://\S+)", re.ASCII)
_LOCAL = re.compile(r"localhost|127\..*|::1|exporter|")


def has_pages(program: str) -> bool:
    """Debian builds Alertmanager without its pages, and gives it a flag for a folder in which to find them."""
    usage = subprocess.run([program, "--help"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    folder = re.search(r'--web.ui-path="(.*)"', usage)
    return folder is None or Path(folder[1], "index.html").exists()


def configure(
    environment: Environment, source: Path, routes: Path, folder: Path, site: Path, host_name: str = ""
) -> None:
    """``source`` holds our alertmanager.yml, and ``routes`` the user's lists. A container's host is ``host_name``."""
    config = yaml.safe_load((source / "alertmanager.yml").read_text(encoding="utf-8"))
    ours, our_routes = config["receivers"].pop(), config["route"]["routes"]
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.glob("*.url"):
        old.unlink()

    def receiver(name: str, file: str, webhook: str) -> dict[str, Any]:
        inbox, http = environment.url("VITALS_INBOX_URL"), dict[str, Any]()
        (folder / file).write_text(webhook or inbox, encoding="utf-8")
        if f"{webhook or inbox}/".startswith(f"{inbox}/"):
            http["basic_auth"] = {"username": USER, "password_file": str(site / "password")}
        elif proxy := _proxy_for(webhook, environment, host_name):
            http["proxy_url"] = proxy
        slack = {"api_url_file": str(folder.absolute() / file), "http_config": http}
        return {"name": name, "slack_configs": [copy.deepcopy(each) | slack for each in ours["slack_configs"]]}

    first = own_routes.read(routes, "routes")
    # Without this, an alert that one of the user's routes matches and passes on would reach no default.
    last = [{"receiver": "slack"}] if first else []
    config["receivers"] += own_routes.read(routes, "receivers")
    for number, (matcher, webhook) in enumerate(_teams(environment.get("SLACK_ROUTES")), 1):
        first.append({"matchers": [matcher], "receiver": f"slack-{number}", "routes": copy.deepcopy(our_routes)})
        config["receivers"].append(receiver(f"slack-{number}", f"route-{number}.url", webhook))
    config["route"]["routes"] = [*first, *our_routes, *last]
    # The file's name shows in Alertmanager's status, which is how `dask-vitals doctor` knows.
    webhook = environment.url("SLACK_WEBHOOK_URL")
    config["receivers"].append(receiver("slack", "webhook.url" if webhook else "inbox.url", webhook))
    (folder / "alertmanager.yml").write_text(own_routes.dump(config), encoding="utf-8")
    (folder / "links.tmpl").write_text(_links(environment), encoding="utf-8")
    (folder / "external.url").write_text(environment.url("ALERTMANAGER_URL"), encoding="utf-8")
    shutil.copyfile(source / "slack.tmpl", folder / "slack.tmpl")


def _teams(setting: str) -> list[tuple[str, str]]:
    """Each entry's matcher and webhook."""
    entries = [entry.strip() for entry in re.split(r"[,;\n]", re.sub("[\"']", "", setting)) if entry.strip()]
    teams = []
    for number, entry in enumerate(entries, 1):
        if (match := _TEAM.fullmatch(entry)) is None:
            raise VitalsError(
                f"Entry {number} of SLACK_ROUTES is not understood. Write LABEL=VALUE URL, with commas between entries."
            )
        own_routes.check_label(match[1], f"Entry {number} of SLACK_ROUTES")
        teams.append((f'{match[1]}="{match[2]}"', match[3].rstrip(">/")))
    return teams


def _proxy_for(webhook: str, environment: Environment, host_name: str) -> str:
    parts = urlsplit(webhook)
    host, get = parts.hostname or "", environment.get
    port = parts.port or (443 if parts.scheme == "https" else 80)
    exempt = ",".join((get("no_proxy") or get("NO_PROXY")).replace("*.", ".").split())
    if _LOCAL.fullmatch(host) or request.proxy_bypass_environment(f"{host}:{port}", {"no": exempt}):  # type: ignore[attr-defined]
        return ""
    names = f"{parts.scheme}_proxy", f"{parts.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY"
    proxy = next(filter(None, map(get, names)), "").strip("\"'")
    proxy = f"http://{proxy}" if proxy and "://" not in proxy else proxy
    return re.sub(r"(?<=[/@])(localhost|127\.0\.0\.1)(?=[:/]|$)", host_name, proxy) if host_name else proxy


def _links(environment: Environment) -> str:
    parts, nothing = {"docs_url": environment.url("VITALS_DOCS_URL")}, '{{ "" }}'
    if not environment.switch("ALERTMANAGER_PAGES", True):
        parts["silence_item"] = nothing
    if grafana := environment.url("GRAFANA_URL"):
        parts["grafana_url"] = grafana
    else:
        parts |= {"dashboard_link": '{{ template "vitals.runbook_url" . }}', "dashboard_item": nothing}
    return "".join(f'{{{{ define "vitals.{name}" }}}}{text}{{{{ end }}}}\n' for name, text in parts.items())
