"""Runs a case of troubles.py or more_troubles.py on a cluster of its own, and sees what would be sent.

Usage: python -m tests.harness.troubles [--jobs N] [--keep FOLDER] [NAME...] runs them at full length.
"""

import argparse
import contextlib
import math
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dask_vitals.reader.observe.fleet import Fleet
from dask_vitals.scheduler import remote
from tests.harness.cluster import Cluster, catch_up
from tests.harness.forking import COLLECTIONS
from tests.more_troubles import CASES

_LONGEST_WAIT = 240
_AFTER_THE_VERDICT = 15  # Longer than the tests' stuck threshold, so that a second message has time to come.


def chosen(request):
    """The names of the cases that a module's tests are about to ask for."""
    items = (item for item in request.session.items if item.module is request.module)
    return [item.callspec.params["name"] for item in items if not item.get_closest_marker("skip")]


def verdict_of(incident):
    return f"{incident.kind}/{incident.cause}"


def messages_during(cluster, workload, awaited=None):
    """The incidents that are offered as messages, until the workload ends or well after the awaited verdict."""
    sent, end = {}, time.monotonic() + _LONGEST_WAIT if awaited else math.inf
    with contextlib.closing(Fleet(lambda: [cluster.directory], read_only=True)) as fleet:

        def look():
            fleet.poll()
            for member in fleet.members.values():
                sent.update({key: offer.message.incident for key, offer in member.board.outbox.offers.items()})

        while workload.poll() is None and time.monotonic() < end:
            look()
            if awaited in map(verdict_of, sent.values()):
                end = min(end, time.monotonic() + _AFTER_THE_VERDICT)
            time.sleep(0.4)
        assert not workload.poll(), cluster.log("workload")
        catch_up(cluster.directory, 7)  # A loss is held back for 5 s.
        cluster.client().run_on_scheduler(remote.detach)
        while not all(member.observed.over for member in fleet.members.values()):
            look()
            time.sleep(0.4)
        look()
    assert cluster.complaints() == [], cluster.log()
    return list(sent.values())


def run_case(name, home, await_verdict=False, **settings):
    """The incidents that were offered as messages, and the closed cluster."""
    case = CASES[name]
    awaited = case.verdict if await_verdict else None
    settings = {"stuck_threshold": "10s", "stall_threshold": "3s", "spawn_exporter": "false"} | settings
    with contextlib.closing(Cluster(home, env=case.environment, **settings)) as cluster:
        options = (
            ("--dashboard",) if "overload/dashboard" in str(case.verdict) or "health" in name else ("--no-dashboard",)
        )
        cluster.start(options=options, worker_options=("--memory-limit", case.worker_memory))
        cluster.env |= {"UNTIL_STOPPED": "1"} if awaited else {}
        workload = cluster.fork("workload", "-m", "tests.more_troubles", name, cluster.address, imports=COLLECTIONS)
        return messages_during(cluster, workload, awaited), cluster


def is_right(name, sent):
    case = CASES[name]
    if case.verdict is None:
        return not sent
    return set(map(verdict_of, sent)) == {case.verdict} and any(case.names in incident.summary for incident in sent)


def _main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--jobs", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder for the recordings")
    arguments = parser.parse_args()

    def run(name):
        with tempfile.TemporaryDirectory() as home:
            try:
                sent, cluster = run_case(name, Path(home))
            except Exception as error:
                print(f"BROKE {name}: {str(error)[-1500:]}", flush=True)
                return False
            if arguments.keep:
                shutil.copy(next(cluster.directory.glob("*.vitals")), arguments.keep / f"{name}.vitals")
        told = "".join(f"\n    {verdict_of(incident)} {incident.severity}: {incident.summary}" for incident in sent)
        print(
            f"{'right' if is_right(name, sent) else 'WRONG'} {name}, expecting {CASES[name].verdict}{told}", flush=True
        )
        return is_right(name, sent)

    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(run, arguments.names))
    print(f"{sum(results)} passed, {len(results) - sum(results)} failed")
    raise SystemExit(not all(results))


if __name__ == "__main__":
    _main()
