import pytest

from dask_vitals.diagnosis.starvation import diagnose
from dask_vitals.model import Run, Starvation


@pytest.mark.parametrize(
    ("starved", "duration", "under_pressure", "is_sent"),
    [(40, 45, False, True), (20, 20, False, False), (50, 300, False, False), (3, 300, True, True), (1, 1, True, False)],
    ids=["lasting", "brief", "now and then in a long job", "while workers spill", "a moment of that"],
)
def test_only_starvation_that_does_harm_is_sent_or_calls_for_a_change(starved, duration, under_pressure, is_sent):
    spell = Starvation(
        id=1,
        started=0.0,
        duration=duration,
        ongoing=False,
        starved_seconds=starved,
        queued_prefix="load",
        running_prefix="var",
        under_pressure=under_pressure,
        shuffling=False,
    )
    (incident,) = diagnose(Run("run", "cluster", "host", 0.0, 0, 0, 0.0), spell)
    assert incident.is_sent == is_sent
    assert incident.advice.startswith("Change nothing") != is_sent
