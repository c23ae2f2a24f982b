"""One live case for each way of finding a trouble. `make troubles` runs them all, and the corpus replays them."""

import pytest

from tests.harness.troubles import is_right, run_case


@pytest.mark.parametrize(
    "name",
    [
        "too-little-of-a-resource",
        "frozen-broadcast",
        "one-block-never-converges",
        pytest.param("nested-deadlock", marks=pytest.mark.core),
        "a-lock-that-is-never-released",
        pytest.param("leak-pause", marks=pytest.mark.core),
        "a-model-in-every-task",
        "no-room-to-spill",
        "always-rescheduled",
        pytest.param("native-crash", marks=pytest.mark.core),
        "a-result-that-grows-when-it-is-pickled",
        pytest.param("large-upload", marks=pytest.mark.core),
        pytest.param("scheduler-lacks-module", marks=pytest.mark.core),
    ],
)
def test_it_sends_its_verdict_and_no_other(name, tmp_path):
    sent, _ = run_case(name, tmp_path, until_sent=True, stuck_threshold="6s", stall_threshold="2m")
    assert is_right(name, sent), "\n".join(f"{i.kind}/{i.cause}: {i.summary}" for i in sent)
