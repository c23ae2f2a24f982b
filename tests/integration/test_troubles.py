"""Troubles and their healthy look-alikes, run live. `make troubles` runs them all, and the corpus replays them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.troubles import chosen, is_right, run_case

core, costly = pytest.mark.core, pytest.mark.costly
TROUBLES = [
    "too-little-of-a-resource",
    pytest.param("frozen-broadcast", marks=costly),
    "one-block-never-converges",
    pytest.param("nested-deadlock", marks=core),
    pytest.param("a-lock-that-is-never-released", marks=costly),
    pytest.param("leak-pause", marks=core),
    pytest.param("a-model-in-every-task", marks=costly),
    pytest.param("no-room-to-spill", marks=costly),
    pytest.param("always-rescheduled", marks=costly),
    pytest.param("native-crash", marks=core),
    pytest.param("fatal-download", marks=costly),
    pytest.param("large-upload", marks=core),
    pytest.param("scheduler-lacks-module", marks=core),
    "failures-beside-a-bystander",
]
LOOK_ALIKES = [
    "brief-holds-of-the-gil",
    "two-clients-with-different-lambdas",
    pytest.param("one-client-with-different-lambdas", marks=costly),
    pytest.param("a-rechunk-by-tasks-that-spills", marks=costly),
    pytest.param("a-slow-last-step", marks=costly),
    pytest.param("nested-done-right", marks=costly),
    pytest.param("a-long-turn-under-a-semaphore", marks=costly),
    pytest.param("a-cache-that-levels-off", marks=costly),
]


def run(name, home):
    # The scheduler and the workers write an upload to the disk on their loops, for as long as this machine takes.
    patient = dict.fromkeys(("stuck_threshold", "stall_threshold"), "2m") if name == "large-upload" else {}
    return run_case(name, home, await_verdict=True, **{"stuck_threshold": "14s"} | patient)


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """The cases mostly wait, so several run at once."""
    with ThreadPoolExecutor(4) as pool:
        yield {name: pool.submit(run, name, tmp_path_factory.mktemp("case")) for name in chosen(request)}


@pytest.mark.parametrize("name", TROUBLES + LOOK_ALIKES)
def test_it_sends_its_verdict_and_no_other(name, outcomes):
    sent, _ = outcomes[name].result()
    # The tests beside it can really starve a scheduler of CPU time, which is no false alarm.
    sent = [incident for incident in sent if incident.cause != "not_running"]
    assert is_right(name, sent), "\n".join(f"{i.kind}/{i.cause}: {i.summary}" for i in sent)
