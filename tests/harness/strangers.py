"""What another account on this machine can get from a stack."""

import json
import os
import subprocess

from tests.harness.metrics import status_of

NOBODY = 65534
SILENCE = {"matchers": [{"name": "alertname", "value": ".+", "isRegex": True}], "createdBy": "a", "comment": "kept"}
SILENCE |= {"startsAt": "2020-01-01T00:00:00Z", "endsAt": "2100-01-01T00:00:00Z"}
_READS = ("/", "/metrics", "/messages.json", "/api/v1/query?query=up", "/api/v2/alerts", "/api/v2/status", "/docs/")
_WRITES = ("/", "/api/v1/write", "/api/v2/silences", "/api/v1/silences", "/api/v2/alerts", "/-/reload")


def answers_without_a_password(addresses):
    """The statuses of all its tries, at each host and port."""
    post = {"data": json.dumps(SILENCE).encode(), "headers": {"Content-Type": "application/json"}}
    tries = [*((path, {}) for path in _READS), *((path, post) for path in _WRITES)]
    return {status_of(f"http://{address}{path}", **options) for address in addresses for path, options in tries}


def readable_files(folder):
    """As a real second account where this is root, and otherwise by the files' modes."""
    if os.geteuid() == 0:
        find = ["find", folder, "-type", "f", "-readable"]
        return subprocess.run(
            find, user=NOBODY, group=NOBODY, extra_groups=[], cwd="/", capture_output=True, text=True
        ).stdout.split()
    find = ["find", folder, "!", "-perm", "-004", "-prune", "-o", "-type", "f", "-print"]
    return subprocess.check_output(find, text=True).split()
