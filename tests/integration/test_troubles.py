"""Troubles and their healthy look-alikes, live and to their ends. `make troubles` runs them all at full length."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.troubles import is_right, run_case

core = pytest.mark.core
TROUBLES = [
    "too-little-of-a-resource",
    "frozen-broadcast",
    "one-block-never-converges",
    pytest.param("nested-deadlock", marks=core),
    "a-lock-that-is-never-released",
    pytest.param("leak-pause", marks=core),
    "a-model-in-every-task",
    "no-room-to-spill",
    "always-rescheduled",
    pytest.param("native-crash", marks=core),
    "fatal-download",
    pytest.param("large-upload", marks=core),
    pytest.param("scheduler-lacks-module", marks=core),
    "failures-beside-a-bystander",
]
LOOK_ALIKES = [
    "brief-holds-of-the-gil",
    "two-clients-with-different-lambdas",
    "one-client-with-different-lambdas",
    "a-rechunk-by-tasks-that-spills",
    "a-slow-last-step",
    "nested-done-right",
    "a-long-turn-under-a-semaphore",
    "a-cache-that-levels-off",
]


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """The cases mostly wait, so several run at once."""
    names = [item.callspec.params["name"] for item in request.session.items if item.module is request.module]
    settings = {"seconds": 20, "stuck_threshold": "8s", "stall_threshold": "2m"}
    with ThreadPoolExecutor(5) as pool:
        yield {name: pool.submit(run_case, name, tmp_path_factory.mktemp("case"), **settings) for name in names}


@pytest.mark.parametrize("name", TROUBLES + LOOK_ALIKES)
def test_it_sends_its_verdict_and_no_other(name, outcomes):
    sent, _ = outcomes[name].result()
    assert is_right(name, sent), "\n".join(f"{i.kind}/{i.cause}: {i.summary}" for i in sent)
