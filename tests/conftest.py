import itertools
import logging
import os
import random
import signal
import sys

import pytest

from tests.harness.cluster import Cluster
from tests.harness.stack import Stack

# Without bytecode, each program that a test starts spends seconds compiling Dask.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A run in the background ignores Ctrl-C, and so would the programs that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Linux shares the cores out by session. In a common one, all tests together would get as much as one exporter does.
if "PYTEST_XDIST_WORKER" in os.environ and sys.platform == "linux" and os.getsid(0) != os.getpid():
    os.setsid()
# Dask's own timers take much of the two cores when ten clusters stand waiting.
Cluster.config = {
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}

_SLOW_FILES = (
    "compose",
    "runbooks",
    "troubles",
    "inside",
    "bare",
    "connections",
    "up",
    "worker_safety",
    "worker_probe",
    "workloads",
    "relief",
    "delivery",
    "packaging",
    "stack",
    "push",
    "receivers",
    "workers",
    "stalls",
    "leaks",
    "containers",
    "objects",
    "client",
    "fixes",
    "stuck",
    "failing_jobs",
    "job_causes",
)


def pytest_collection_modifyitems(items):
    """Slow files first, or one process would still be at them long after the others have finished."""
    for item in items:
        if item.get_closest_marker("posix") and os.environ.get("VITALS_TEST_SYSTEM") == "windows":
            item.add_marker(pytest.mark.skip("Windows has no owners and modes of this kind"))
    if seed := os.environ.get("VITALS_TEST_SHUFFLE"):
        random.Random(seed).shuffle(items)
    ranks = {f"test_{name}": rank for rank, name in enumerate(_SLOW_FILES)}
    items.sort(key=lambda item: (ranks.get(item.path.stem, len(ranks)), item.path))


@pytest.fixture(autouse=True)
def log_levels_are_restored():
    """A command sets them for its process, which here goes on to other tests."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("distributed", "dask_vitals"))}
    yield
    for logger, level in levels.items():
        logger.setLevel(level)


def _cluster_factory(home):
    clusters, numbers = [], itertools.count()

    def make(**settings):
        clusters.append(Cluster(home / f"cluster-{next(numbers)}", **settings))
        return clusters[-1]

    yield make
    for cluster in clusters:
        cluster.close()


@pytest.fixture
def make_cluster(tmp_path):
    yield from _cluster_factory(tmp_path)


@pytest.fixture(scope="module")
def make_module_cluster(tmp_path_factory):
    yield from _cluster_factory(tmp_path_factory.mktemp("module"))


@pytest.fixture
def make_stack(tmp_path):
    stacks = []

    def make(**settings):
        stacks.append(Stack(tmp_path, **settings))
        return stacks[-1]

    yield make
    for stack in stacks:
        stack.close()
