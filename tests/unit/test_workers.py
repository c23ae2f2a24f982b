import pytest

from dask_vitals.diagnosis import workers
from dask_vitals.model import Departures
from tests.unit.facts import RUN


def left(reasons, before=10, at_once=1, lost_work=True, **more):
    return Departures(1, 100.0, 20.0, False, reasons, before, at_once, lost_work, **more)


def under(total, done, involved, most, killed=0):
    facts = {"tasks_total": total, "tasks_done": done, "tasks_involved": involved, "most_deaths_of_one_task": most}
    return facts | {"prefix": "load", "killed_tasks": killed}


CASES = {
    "one memory restart": (left({"memory": 1}, **under(50, 10, 1, 1)), "unknown info"),
    "no task fits": (left({"memory": 4}, **under(8, 0, 2, 2)), "memory_all_tasks warning"),
    "one fat task": (left({"memory": 4}, **under(60, 59, 1, 4, killed=1)), "memory_skewed_task critical"),
    "another task each time": (left({"memory": 3}, **under(200, 90, 3, 1)), "unknown warning"),
    "many at once": (left({"unknown": 5}, at_once=5), "many_at_once warning"),
    "ten of a thousand": (left({"unknown": 10}, before=1000, at_once=10), "many_at_once warning"),
    "one vanished": (left({"unknown": 1}), "unknown info"),
    "two idle ones were stopped": (left({"signal": 2}, at_once=2, lost_work=False), None),
    "all idle ones were stopped": (left({"signal": 10}, at_once=10, lost_work=False), "many_at_once info"),
}


@pytest.mark.parametrize(("loss", "verdict"), CASES.values(), ids=CASES)
def test_why_workers_left(loss, verdict):
    assert [f"{found.cause} {found.severity}" for found in workers.diagnose(RUN, loss)] == (
        [verdict] if verdict else []
    )
