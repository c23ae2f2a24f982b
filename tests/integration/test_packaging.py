"""The installed product, away from the checkout."""

import re
import signal
import subprocess
import sys

import psutil
import pytest

from dask_vitals.commands.stack.environment import DEFAULT_PORTS
from tests.harness.cluster import ROOT, clean_env
from tests.harness.metrics import PASSWORD, fetch
from tests.harness.ports import free_port
from tests.harness.waiting import need, wait_for

UV = [sys.executable, "-m", "uv", "--quiet"]


@pytest.fixture(scope="module", params=["wheel", pytest.param("git", marks=pytest.mark.costly)])
def installed(request, tmp_path_factory):
    home = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        subprocess.run([*UV, "build", "--out-dir", home, ROOT], check=True)  # By way of the source archive.
        source = next(home.glob("*.whl"))
    elif (ROOT / ".git").exists() and need("git"):
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    subprocess.run([*UV, "venv", "--python", sys.executable, home / "venv"], check=True)
    subprocess.run([*UV, "pip", "install", "--python", home / "venv/bin/python", source], check=True)
    env = clean_env(PYTHONPATH="", PYTHONDONTWRITEBYTECODE="", DASK_VITALS__DIRECTORY=home / "recordings", TMPDIR=home)
    return home / "venv/bin", {"cwd": home, "env": env, "text": True}


def test_the_demo_shows_three_verdicts_and_leaves_nothing_running(installed, request):
    programs, options = installed
    assert "explain" in subprocess.check_output([programs / "dask", "vitals", "--help"], **options)
    # One of the two runs has no Prometheus.
    with_stack = request.node.callspec.params["installed"] == "wheel" and need("prometheus")
    env = options["env"] | ({} if with_stack else {"PATH": str(programs)})
    shown = subprocess.check_output([programs / "dask-vitals", "demo"], **options | {"env": env})
    verdicts, _, messages = shown.partition("What the Slack stand-in received")
    assert all(f"· {cause} ·" in verdicts for cause in ("graph_data", "result_gather", "gc"))
    # A busy machine may also freeze the scheduler in between, which is then rightly told.
    titles = re.findall(r"demo: (.*)", messages)
    planned = [title for title in titles if "froze" not in title or "garbage collection" in title]
    assert len(planned) == 3 if with_stack else "apt install prometheus" in shown, shown
    left = [p for p in psutil.process_iter(["cmdline"]) if str(options["cwd"]) in " ".join(p.info["cmdline"] or ())]
    assert left == []


@pytest.mark.parametrize("installed", ["wheel"], indirect=True)
def test_the_readmes_script_gives_a_warning_an_account_and_a_page(installed):
    programs, options = installed
    script = re.search(r"```python\n(import os.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    (options["cwd"] / "first.py").write_text(script.replace("n_workers=1", "n_workers=1, dashboard_address=None"))
    options = options | {"env": options["env"] | {"DASK_VITALS__SPAWN_EXPORTER": "false"}, "stderr": subprocess.STDOUT}
    shown = subprocess.check_output([programs / "python", "first.py"], **options)
    assert "first-try: a result download" in shown
    assert "Wall time" in shown
    assert "first.py:8" in subprocess.check_output([programs / "dask-vitals", "jobs"], **options)
    subprocess.run([programs / "dask-vitals", "explain", "--html", "page.html"], check=True, **options)
    assert "A result download" in (options["cwd"] / "page.html").read_text()


@pytest.mark.parametrize("installed", ["wheel"], indirect=True)
def test_up_serves_the_runbooks(installed):
    need("prometheus")
    programs, options = installed
    ports = {name: str(free_port()) for name in DEFAULT_PORTS} | {"VITALS_PASSWORD": PASSWORD}
    command = [programs / "dask-vitals", "up", "--data-dir", "data"]
    with subprocess.Popen(command, **options | {"env": options["env"] | ports}) as up:
        try:
            wait_for(lambda: "DaskSchedulerDied" in fetch(f"http://127.0.0.1:{ports['PROMETHEUS_PORT']}/api/v1/rules"))
            assert "Confirm" in fetch(f"http://127.0.0.1:{ports['VITALS_DOCS_PORT']}/docs/runbooks/DaskSchedulerDied")
        finally:
            up.send_signal(signal.SIGINT)
    assert up.returncode == 0
