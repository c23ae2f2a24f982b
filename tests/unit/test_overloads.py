from dataclasses import replace

import pytest

from dask_vitals.model import SERIALISATION, Failures, Overload, Rejection
from dask_vitals.reader.diagnosis import failures, overloads
from tests.unit.facts import RUN


def load(busy=0.95, samples=None, **facts):
    return Overload(1, 100.0, 100.0, True, 100 * busy, samples or {"unknown": 70, "handler": 30}, **facts)


TINY = {"finished_tasks": 200_000, "finishing_seconds": 40.0, "prefix": "add"}
CASES = {
    "a health check": (
        load(0.7, {"dashboard": 60, "unknown": 40}, pages={"/status": 400}),
        "dashboard",
        "`/status` 4.0 times",
    ),
    "open tabs": (load(0.9, {"dashboard": 90}, pages={"/health": 10}), "dashboard", "open dashboard tabs"),
    "many small polls": (load(requests={"identity": 300_000}, request_seconds=5), "polling", "`identity` 3,000 times"),
    "a few costly polls": (load(requests={"who_has": 400}, request_seconds=60), "polling", "`who_has` 4 times"),
    "a costly coroutine": (
        load(samples={"get_story": 80, "unknown": 20}, requests={"get_story": 400, "identity": 900}),
        "polling",
        "`get_story` 4 times",
    ),
    "tiny tasks": (load(**TINY), "tiny_tasks", "2,000 tasks a second, mostly `add`"),
    "tiny tasks beside a progress bar": (load(requests={"identity": 6000}, **TINY), "tiny_tasks", "tasks a second"),
    "tiny tasks beside a health check": (load(pages={"/health": 9000}, **TINY), "tiny_tasks", "tasks a second"),
    "a slow plugin under tiny tasks": (
        load(0.95, {"foreign": 80, "handler": 20}, foreign_function="audit", **TINY),
        "unknown",
        "`audit`",
    ),
    "nothing accounts for it": (load(finished_tasks=50, requests={"identity": 100}), "unknown", "unknown reason"),
    "sending heavy tasks, for a while": (load(samples={SERIALISATION: 55, "unknown": 45}), None, ""),
    "sending heavy tasks, without end": (
        replace(load(0.95, {SERIALISATION: 55, "unknown": 45}), duration=6 * RUN.stuck_threshold, busy_seconds=1e6),
        "unknown",
        "packing",
    ),
    "easing off after it was sent": (load(0.7, busiest=0.95, **TINY), "tiny_tasks", "tasks a second"),
    "busy, with room to spare": (load(0.7, **TINY), None, ""),
}


@pytest.mark.parametrize(("record", "cause", "words"), CASES.values(), ids=CASES)
def test_what_keeps_the_loop_busy(record, cause, words):
    sent = [incident for incident in overloads.diagnose(RUN, record) if incident.is_serious]
    assert [(incident.cause, words in incident.headline) for incident in sent] == ([(cause, True)] if cause else [])


@pytest.mark.parametrize(
    ("failed", "finished", "verdict"),
    [(6, 0, ("all_tasks", "warning")), (6, 50, ("some_tasks", "info")), (500, 1, ("all_tasks", "warning"))],
)
def test_failed_tasks(failed, finished, verdict):
    (found,) = failures.diagnose(RUN, Failures(1, 100.0, 1.0, False, failed, 500, "parse", "A", finished, "KeyError"))
    assert (found.cause, found.severity) == verdict
    assert all(words in found.summary for words in (f"{failed} tasks", "a `parse` task raised `KeyError`"))


@pytest.mark.parametrize(
    ("step", "module", "severity", "advice"),
    [
        ("deserialize", "helpers", "warning", "install that module"),
        ("deserialize", None, "warning", "same packages"),
        ("order", None, "info", "wrong with the graph"),
    ],
)
def test_rejected_graphs(step, module, severity, advice):
    (found,) = failures.diagnose_rejection(RUN, Rejection(1, 100.0, 0.0, False, 1, step, "SomeError", module))
    assert (found.cause, found.severity, advice in found.advice) == ("graph_rejected", severity, True)
