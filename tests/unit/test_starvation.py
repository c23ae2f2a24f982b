import pytest

from dask_vitals.model import Run, Starvation
from dask_vitals.reader.diagnosis.starvation import diagnose

CASES = {
    "lasting": (40, 45, {"shuffling": True}, True),
    "lasting, behind pinned tasks": (40, 45, {"pinned": True}, True),
    "brief": (20, 20, {"shuffling": True}, False),
    "now and then in a long job": (50, 300, {"shuffling": True}, False),
    "a shuffle while workers spill": (3, 300, {"shuffling": True, "under_pressure": True}, True),
    "a moment of that": (1, 1, {"shuffling": True, "under_pressure": True}, False),
    "an ordinary graph that spills": (40, 45, {"under_pressure": True}, False),
    "an ordinary graph": (40, 45, {}, False),
    "lasting, from a probe that does not look for pins": (40, 45, {"pinned": None}, True),
    "the same while workers spill": (40, 45, {"pinned": None, "under_pressure": True}, False),
}


@pytest.mark.parametrize("name", CASES)
def test_only_starvation_that_does_harm_is_sent_or_calls_for_a_change(name):
    starved, duration, facts, is_sent = CASES[name]
    facts = {"under_pressure": False, "shuffling": False, "pinned": False} | facts
    period = Starvation(1, 0.0, duration, False, starved, "load", "var", **facts)
    (incident,) = diagnose(Run("run", "cluster", "host", 0.0, 0, 0, 0.0), period)
    assert incident.is_serious == is_sent
    assert incident.advice.startswith("Change nothing") != is_sent
