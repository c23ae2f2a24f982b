"""What a killed task needed, where the trouble began, and advice that its library can follow."""

import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from dask_vitals.model import Built, Departures, Footprint, GiB, JobFacts, MemorySplit, MiB, TaskMemory, TaskPlace
from dask_vitals.reader.diagnosis import workers
from dask_vitals.reader.diagnosis.peak_growth import fitted
from dask_vitals.worker.sizes import of_arguments
from tests.unit.facts import RUN

READ, ASSIGN = Built("etl.py:3", "read_parquet"), Built("etl.py:9", "assign")


def killed(library="dask.dataframe", done=0, peaks=(), built=ASSIGN, cut=READ, **facts):
    task = replace(TaskMemory("step", "key", 700 * MiB, 200 * MiB, place=TaskPlace(built=built, cut=cut)), **facts)
    split = MemorySplit(850 * MiB, 855 * MiB, 1, {"tasks": 700 * MiB, "baseline": 150 * MiB}, (task,), 1)
    job = JobFacts(1, library=library, peaks=peaks, finished_peak=max((peak for _, peak in peaks), default=None))
    loss = Departures(
        *(1, 0.0, 9.0, False, {"memory": 4}, 2, 1, True),
        prefix="step",
        tasks_total=20,
        tasks_done=done,
        tasks_involved=1 if done else 4,
        worker_limit=900 * MiB,
        worker_threads=1,
        footprints=(Footprint(900 * MiB, 0, 850 * MiB, 0, split=split),),
        job=job,
    )
    (incident,) = workers.DIAGNOSER.episodes[Departures](RUN, loss)
    return incident


@pytest.mark.parametrize("seed", range(20))
def test_a_power_is_found_through_noise_and_none_in_noise_alone(seed):
    chance = random.Random(seed)
    power, inputs = chance.choice((1, 2, 3)), [int(10_000 * 1.25**step) for step in range(8)]
    points = [(one, int(20 * MiB * (one / 10_000) ** power * chance.uniform(0.85, 1))) for one in inputs]
    assert fitted(points).peak_for(100_000) == pytest.approx(20 * MiB * 10**power, rel=0.2)
    assert fitted([(one, chance.randrange(100, 130) * MiB) for one in inputs]) is None
    assert fitted(points[:2]) is None


SQUARES = tuple((rows, 3 * rows**2) for rows in (4000, 6000, 8000, 10_000))


def test_the_limit_for_a_square_is_enough_in_one_step():
    incident = killed(done=19, peaks=SQUARES, step_inputs=40_000)
    assert "square of their input, so it needs about 4.5 GiB" in incident.evidence
    assert 4.5 * GiB / 0.8 < incident.changes[0]["memory_limit"] < 8 * GiB
    assert incident.advice.startswith("Give each worker") and "may need more" not in incident.advice


def test_a_task_that_has_outgrown_the_curve_gets_only_a_lower_bound_and_the_code_comes_first():
    incident = killed(done=19, peaks=SQUARES, step_inputs=9000)
    assert "needs about" not in incident.evidence
    assert incident.advice.startswith("Split") and "may need more" in incident.advice


@pytest.mark.parametrize("is_shuffled", [True, False])
def test_skew_has_its_column_only_after_a_shuffle(is_shuffled):
    sizes = {"inputs": 420 * MiB, "peer_inputs": 20 * MiB, "is_shuffled": is_shuffled}
    incident = killed(done=19, built=Built("etl.py:9", "apply", "customer"), **sizes)
    assert ("The commonest value of `customer` has about 50% of the rows" in incident.evidence) is is_shuffled
    assert ("`customer`" in incident.advice) is is_shuffled


@pytest.mark.parametrize(("inputs", "line"), [(400 * MiB, "clim.py:4"), (10 * MiB, "clim.py:7")])
def test_the_chunk_call_is_blamed_unless_the_step_multiplies_its_input(inputs, line):
    lines = {"built": Built("clim.py:7", "quantile"), "cut": Built("clim.py:4", "chunk")}
    assert killed("xarray", step_inputs=inputs, **lines).built_at == line


@pytest.mark.parametrize(
    ("facts", "has", "lacks"),
    [
        ({}, "`.repartition(npartitions=df.npartitions * 5)` right after the `read_parquet`", "blocksize"),
        ({"built": READ}, "split_row_groups", "npartitions"),
        ({"cut": Built("etl.py:3", "read_csv")}, "blocksize", "npartitions"),
        ({"cut": None}, "repartition", "blocksize"),
        ({"library": "lsdb", "cut": None}, "columns=", "partition("),
    ],
)
def test_advice_names_only_what_the_reader_can_do(facts, has, lacks):
    advice = killed(step_inputs=300 * MiB, **facts).advice
    assert has in advice and lacks not in advice


def test_a_steps_arguments_are_measured_without_running_their_code():
    class Hostile:
        def __getattribute__(self, name):
            pytest.fail(name)

    table = pd.DataFrame({"a": np.arange(100), "b": 1.0})
    assert of_arguments((Hostile(), np.ones(10), table, table.a, "text")) == 80 + 1600 + 800
