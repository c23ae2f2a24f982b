"""`dask-vitals up` with real Prometheus and Alertmanager, and a stand-in for Slack."""

import json
import re
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

from dask_vitals.commands.stack.environment import DEFAULT_PORTS
from tests.harness.cluster import clean_env
from tests.harness.metrics import PASSWORD, fetch
from tests.harness.ports import free_port
from tests.harness.waiting import need, wait_for


class Server(ThreadingHTTPServer):
    request_queue_size = 128


class Slack:
    """It answers any path, so it also serves as an HTTP proxy with Slack behind it."""

    def __init__(self, host="127.0.0.1"):
        self.messages, self.answer = [], (200, b"ok")
        self.seconds_between = 0.0  # Slack takes about one message a second.
        self.refused, self.requested = 0, []
        slack, lock = self, threading.Lock()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status, text = slack.answer
                with lock:
                    slack.requested.append(self.path)
                    if slack.messages and time.time() - slack.messages[-1]["time"] < slack.seconds_between:
                        status, text = 429, b"rate_limited"
                    if status == 200:
                        slack.messages.append(body["attachments"][0] | {"time": time.time()})
                    slack.refused += status != 200
                self.send_response(status)
                self.end_headers()
                self.wfile.write(text)

            def log_message(self, *_):
                pass

        self._server = Server((host, 0), Handler)
        self.address = f"http://{host}:{self._server.server_port}"
        self.url = f"{self.address}/services/T0/B0/very-secret"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def about(self, cluster):
        return [message for message in self.messages if message["title"].startswith(f"{cluster}:")]

    def wait_for(self, cluster, words, seconds=120):
        found = wait_for(
            lambda: [m for m in self.about(cluster) if words in m["title"]], seconds, lambda: self.messages
        )
        return found[0]

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def without_proxies(env):
    return {name: value for name, value in env.items() if not name.lower().endswith("_proxy")}


def links(message):
    return {label: url for url, label in re.findall(r"<(http[^|>]+)\|([^>]+)>", message["fields"][0]["value"])}


def query(port, expression, path="query", **parameters):
    url = f"http://127.0.0.1:{port}/api/v1/{path}?{urlencode({'query': expression} | parameters)}"
    return json.loads(fetch(url))["data"]["result"]


class Stack:
    def __init__(self, home, **settings):
        need("prometheus")
        need("alertmanager", "prometheus-alertmanager")
        self.home, self.directory, self.slack = home, home / "recordings", Slack()
        self.ports = {name: free_port() for name in DEFAULT_PORTS}
        settings = {"SLACK_WEBHOOK_URL": self.slack.url, "DASK_VITALS__DIRECTORY": self.directory} | settings
        settings.setdefault("VITALS_PASSWORD", PASSWORD)
        self.env = without_proxies(clean_env(**self.ports, **settings))
        self.process = None

    def launch(self, *arguments):
        command = [sys.executable, "-m", "dask_vitals", "up", "--data-dir", self.home / "data", *arguments]
        with (self.home / "up.log").open("wb") as log:
            self.process = subprocess.Popen(command, env=self.env, cwd=self.home, stdout=log, stderr=log)
        wait_for(lambda: "Ctrl-C" in self.log() or self.process.poll() is not None, what=self.log)
        assert self.process.poll() is None, self.log()
        return self

    def start(self, *arguments):
        self.launch(*arguments)
        started = time.time()
        wait_for(lambda: self.query(f'timestamp(up{{job="dask-vitals"}} == 1) > {started}'), what=self.log)
        return self

    def log(self):
        return (self.home / "up.log").read_text()

    def query(self, expression, **options):
        return query(self.ports["PROMETHEUS_PORT"], expression, **options)

    def settle(self):
        """Wait until all that Prometheus knows of has had its turn at Slack, so that no message means none."""
        since = time.time()
        wait_for(lambda: self.query(f'timestamp(up{{job="dask-vitals"}}) > {since + 9}'))

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(60)

    def close(self):
        if self.process:
            self.stop()
        self.slack.close()
