import html
import json
import os
import re
import signal
import subprocess

import pytest

from tests.harness.cluster import MiB, cli
from tests.harness.waiting import need, wait_for

HOSTILE = "</script><img src=x onerror=document.title='owned'>"

# Uses the chart as a reader would: hover over the peak, then drag across the middle.
DRIVER = """<script>
addEventListener("load", async () => {
  const chart = document.querySelector(".chart"), pause = () => new Promise(done => setTimeout(done, 300));
  await pause();
  const area = chart.querySelector(".nsewdrag[data-subplot=xy]"), box = area.getBoundingClientRect();
  const mouse = (type, share, target) => target.dispatchEvent(new MouseEvent(type,
    {bubbles: true, buttons: +(type != "mouseup"), clientX: box.left + box.width * share, clientY: box.top + 50}));
  const width = () => chart._fullLayout.xaxis.range.map(chart._fullLayout.xaxis.r2l).reduce((a, b) => b - a);
  const result = {traces: chart.data.map(trace => trace.name), title: document.title};
  const memory = chart.data.find(trace => trace.name == "memory"), axis = chart._fullLayout.xaxis;
  mouse("mousemove", axis.d2p(memory.x[memory.y.indexOf(Math.max(...memory.y))]) / box.width, area);
  await pause();
  result.hover = chart.querySelector(".hoverlayer").textContent;
  const bar = chart.querySelector(".barlayer .point path").getBoundingClientRect();
  const job = document.querySelector("details[id^=job]");
  const spot = {bubbles: true, clientX: bar.left + bar.width / 2, clientY: bar.top + bar.height / 2};
  job.open = false;
  for (const type of ["mousemove", "mousedown", "mouseup"]) {
    chart.querySelector(".nsewdrag[data-subplot=xy6]").dispatchEvent(new MouseEvent(type, spot));
    await pause();
  }
  result.opened = job.open;
  scrollTo(0, 0);
  await pause();
  const before = width();
  mouse("mousedown", 0.4, area); mouse("mousemove", 0.6, document); mouse("mouseup", 0.6, document);
  await pause();
  result.zoom = width() / before;
  result.requests = performance.getEntriesByType("resource").length;
  document.body.dataset.result = JSON.stringify(result);
});
</script>"""


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    cluster = make_module_cluster(cluster=HOSTILE, spike_threshold="64MiB", spawn_exporter="false").start(workers=1)
    cluster.client(HOSTILE).submit(os.urandom, 200 * MiB).result()
    cluster.wait_for_incidents("memory_spike")
    cluster.catch_up(2)
    return cluster


def test_the_report_works_in_a_browser_with_no_network(cluster, tmp_path):
    browser, page = need("chromium", "chromium-browser", "google-chrome"), tmp_path / "report.html"
    assert cli("explain", cluster.directory, "--html", page).returncode == 0
    page.write_text(page.read_text() + DRIVER)
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking", "--no-proxy-server"]
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        f"--user-data-dir={tmp_path}/profile",
        "--window-size=1200,900",
    ]
    command = [browser, *flags, *offline, "--virtual-time-budget=10000", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    result = json.loads(html.unescape(re.search(r'<body data-result="([^"]+)"', dom)[1]))
    assert {"fetching results", "jobs", "memory", "tasks"} <= set(result["traces"])
    assert re.search(r"memory: [\d.]+ MiB, fetching results", result["hover"])
    assert result["opened"], "a click on a job's bar opens its breakdown"
    assert result["zoom"] == pytest.approx(0.2, abs=0.05)
    assert (result["requests"], result["title"]) == (0, "dask-vitals report")
    assert "<img src" not in dom.partition("<body")[2]
    assert "Reduce before <code>.compute()</code>" in dom


def test_follow_prints_incidents_as_they_happen(cluster):
    follower = cluster.spawn("follow", "-m", "dask_vitals", "explain", "--follow")
    wait_for(lambda: "a result download" in cluster.log("follow"))
    cluster.client("later").scatter(os.urandom(100 * MiB), direct=False, hash=False)
    wait_for(lambda: "Client `later` scattered 100 MiB" in cluster.log("follow"))
    follower.send_signal(signal.SIGINT)
    assert follower.wait(30) == 0
    assert cluster.log("follow").count("a result download") == 1


def test_json_has_the_promised_fields_oldest_first(cluster):
    incidents = cluster.explain()
    promised = (
        "kind cause cluster started duration_seconds client payload_bytes tasks peak_bytes growth_bytes summary advice"
    )
    assert set(promised.split()) <= incidents[0].keys()
    assert (incidents[0]["cause"], incidents[0]["tasks"]) == ("result_gather", None)
    assert incidents == sorted(incidents, key=lambda incident: incident["started"])
