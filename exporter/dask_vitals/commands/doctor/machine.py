"""What on this machine can keep the stack from starting, or from reaching Slack."""

from __future__ import annotations

import re
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dask_vitals.commands.doctor.findings import CheckResult
from dask_vitals.commands.stack.environment import Environment
from dask_vitals.common.settings import Settings
from dask_vitals.common.text import printable

_SELINUX = Path("/sys/fs/selinux/enforce")


def _is_docker_desktop() -> bool:
    try:
        asked = subprocess.run(["docker", "info", "--format", "{{.OperatingSystem}}"], capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return b"Docker Desktop" in asked.stdout


def check_docker(environment: Environment, probes: list[dict[str, Any]]) -> Iterator[CheckResult]:
    if not _is_docker_desktop():
        return
    port = environment.port("VITALS_HOST_PORT", Settings.port)
    text = f"On Docker Desktop the stack may not see the recordings, so it also looks for an exporter on port {port}."
    if all(probe["served"] and probe["exporter_port"] == port and not probe["exporter_token"] for probe in probes):
        yield CheckResult("ok", f"{text} If Docker refuses the mount, set VITALS_RECORDINGS=./targets.")
    else:
        fix = "If a cluster is missing, add its address to VITALS_SCHEDULERS."
        yield CheckResult("advice", f"{text} There is none that it can read without a token.", fix)


def check_checkout(checkout: Path = Path()) -> Iterator[CheckResult]:
    rules = checkout / "alerts/rules.yml"
    if not (rules.is_file() and (checkout / "docker-compose.yml").is_file()):
        return
    if not rules.stat().st_mode & stat.S_IROTH:
        yield CheckResult(
            "ok", "This checkout was made under a strict umask. Compose gives its services a readable copy."
        )
    if _SELINUX.is_file() and _SELINUX.read_text().strip() == "1":
        yield CheckResult(
            "ok", "SELinux is enforcing. Compose turns labels off for the two services that read the host."
        )


def check_proxy(environment: Environment, alertmanager_has_one: bool) -> Iterator[CheckResult]:
    proxies = {name: url for name, url in environment.proxies().items() if name.lower() != "no_proxy"}
    if alertmanager_has_one:
        yield CheckResult("ok", "Alertmanager reaches the webhook through a proxy.")
    elif proxies:
        name, url = next(iter(proxies.items()))
        yield CheckResult(
            "advice",
            f"{name} is {printable(re.sub(r'[^/]*@', '', url), 100)} here, but Alertmanager uses no proxy.",
            "Unless NO_PROXY covers the webhook, put that setting in .env and restart the stack.",
        )
