"""VictoriaMetrics with its ruler, and a certificate for servers on loopback."""

import subprocess

from tests.harness.cluster import ROOT, end
from tests.harness.metrics import PASSWORD, fetch
from tests.harness.ports import free_port
from tests.harness.stack import query
from tests.harness.waiting import need, wait_for


def make_certificate(home):
    cert, key = home / "cert.pem", home / "key.pem"
    make = [need("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    subprocess.run(
        [*make, "-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    return cert, key


class VictoriaMetrics:
    """With the flags that docs/stack.md gives."""

    def __init__(self, home, alertmanager_port):
        self.home, self.port, self._store = home, free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"
        self._ruler = self._start(
            "vmalert",
            *(f"-rule={ROOT}/alerts/rules.yml", f"-datasource.url={self.url}", f"-remoteWrite.url={self.url}"),
            *(f"-notifier.url=http://127.0.0.1:{alertmanager_port}", f"-httpListenAddr=127.0.0.1:{free_port()}"),
            *("-notifier.basicAuth.username=vitals", f"-notifier.basicAuth.password={PASSWORD}"),
            *("-rule.evalDelay=1s", "-rule.resendDelay=2m"),
        )

    def _start(self, program, *flags):
        with (self.home / f"{program}.log").open("ab") as log:
            return subprocess.Popen([need(program), *flags], env={}, stdout=log, stderr=log, start_new_session=True)

    def start(self):
        flags = f"-storageDataPath={self.home}/victoria", f"-httpListenAddr=127.0.0.1:{self.port}"
        self._store = self._start("victoria-metrics", *flags, "-search.latencyOffset=1s")
        wait_for(lambda: fetch(f"{self.url}/health"))
        return self

    def query(self, expression, **options):
        return query(self.port, expression, **options)

    def stop(self):
        self._store.terminate()
        self._store.wait(60)

    def close(self):
        for process in filter(None, (self._ruler, self._store)):
            end(process)
