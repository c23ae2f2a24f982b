from dataclasses import replace

import pytest

from dask_vitals.model import MiB
from dask_vitals.reader.diagnosis import spikes
from tests.unit.facts import RUN, moved, rose

CASES = {
    "data in a graph": (rose(600, moved("graph", "A", 300, 600, tasks=40)), [("graph_data", "A")]),
    "objects that pickle small": (rose(400, moved("graph", "A", 10, 400, tasks=1)), [("graph_data", "A")]),
    "many tasks": (rose(800, moved("graph", "A", 9, 800, tasks=200_000)), [("graph_tasks", "A")]),
    "tasks not counted yet": (rose(800, moved("graph", "A", 1, 800, step="materialize")), [("graph_tasks", "A")]),
    "data not unpacked yet": (rose(300, moved("graph", "A", 300, 300, step="receive")), [("graph_data", "A")]),
    "a graph that is dear to order": (
        rose(1100, moved("graph", "A", 2, 1100, tasks=14_000, order_bytes=1050 * MiB)),
        [("graph_shape", "A")],
    ),
    "many tasks, ordered as usual": (
        rose(900, moved("graph", "A", 9, 900, tasks=200_000, order_bytes=500 * MiB)),
        [("graph_tasks", "A")],
    ),
    "a small graph beside a rise that is not its own": (
        rose(1100, moved("graph", "A", 0.1, 20, tasks=100)),
        [("unknown", None)],
    ),
    "ordering beside the user's own code": (
        rose(1100, moved("graph", "A", 0.1, 1100, tasks=1000, order_bytes=1050 * MiB), shared_process=True),
        [],
    ),
    "a plugin": (rose(1100, moved("plugin", "A", 400, 1100)), [("plugin_upload", "A")]),
    "small graphs that only the log keeps": (
        rose(
            600,
            moved("graph", "A", 600, 600, tasks=1400, messages=1400, least_bytes=MiB),
            logged_bytes=580 * MiB,
            tasks_gained=2,
        ),
        [("message_log", None)],
    ),
    "small graphs whose tasks live on": (
        rose(
            600,
            moved("graph", "A", 600, 600, tasks=1400, messages=1400, least_bytes=MiB),
            logged_bytes=580 * MiB,
            tasks_gained=1400,
        ),
        [("graph_data", "A")],
    ),
    "a result": (rose(400, moved("result_gather", "A", 400, 400)), [("result_gather", "A")]),
    "a result in reused memory": (rose(0, moved("result_gather", "A", 400, 0)), [("result_gather", "A")]),
    "two culprits": (
        rose(700, moved("scatter", "A", 300, 300), moved("result_gather", "B", 400, 400)),
        [("scatter", "A"), ("result_gather", "B")],
    ),
    "a small result beside a large rise": (rose(900, moved("result_gather", "A", 10, 900)), [("unknown", None)]),
    "a culprit and a larger unknown": (
        rose(1500, moved("scatter", "A", 200, 200)),
        [("scatter", "A"), ("unknown", None)],
    ),
    "many small clients": (rose(300, *(moved("scatter", name, 75, 75) for name in "ABCD")), [("scatter", None)]),
    "one leads the small": (
        rose(150, moved("scatter", "A", 120, 120), moved("scatter", "B", 30, 30)),
        [("scatter", "A")],
    ),
    "a handler proves nothing": (rose(500, moved("handler", None, 0, 500)), [("unknown", None)]),
    "a source from a newer probe": (rose(500, moved("eclipse", "A", 500, 500)), [("unknown", None)]),
    "ordinary imports": (rose(200, import_bytes=200 * MiB), []),
    "the user's own memory": (rose(900, moved("result_gather", "A", 10, 900), shared_process=True), []),
}


@pytest.mark.parametrize(("rise", "verdicts"), CASES.values(), ids=CASES)
def test_who_is_blamed(rise, verdicts):
    assert [(spike.cause, spike.client) for spike in spikes.diagnose(RUN, rise)] == verdicts


@pytest.mark.parametrize(
    ("growth", "base", "severity"),
    [(511, 100, "info"), (512, 100, "warning"), (512, 6600, "critical"), (200, 7500, "info")],
)
def test_severity(growth, base, severity):
    (spike,) = spikes.diagnose(RUN, rose(growth, moved("scatter", "A", growth, growth), base=base))
    assert spike.severity == severity


@pytest.mark.parametrize(("threshold", "sent"), [(100, True), (201, False)])
def test_the_send_threshold_replaces_the_default(threshold, sent):
    (spike,) = spikes.diagnose(replace(RUN, send_threshold=threshold * MiB), rose(200, moved("scatter", "A", 200, 200)))
    assert spike.is_serious is sent


def test_a_rival_is_ruled_out_only_where_there_is_none():
    both = rose(900, moved("graph", "A", 400, 400, tasks=4), moved("result_gather", "B", 500, 500))
    assert ["not the cause" in spike.evidence for spike in spikes.diagnose(RUN, both)] == [False, False]
    (alone,) = spikes.diagnose(RUN, CASES["a result"][0])
    assert "The graph is not the cause" in alone.evidence
    assert "falls back to the scheduler" in alone.advice


def test_an_upload_on_its_way_to_the_workers_is_no_second_culprit():
    passed_on = replace(moved("plugin", None, 200, 0), least_bytes=200 * MiB)
    (spike,) = spikes.diagnose(RUN, rose(950, moved("plugin", "A", 400, 1300), passed_on))
    assert (spike.client, spike.growth_bytes) == ("A", 950 * MiB)
