from types import SimpleNamespace

import pytest

from dask_vitals.model import Departures, Download, Footprint, LoadError, MiB
from dask_vitals.reader.diagnosis import workers
from dask_vitals.scheduler.symptoms.losses import Exit, Group, Note
from tests.unit.facts import RUN


def left(reasons, before=10, at_once=1, lost_work=True, **more):
    return Departures(1, 100.0, 20.0, False, reasons, before, at_once, lost_work, **more)


def under(total, done, involved, most, killed=0):
    facts = {"tasks_total": total, "tasks_done": done, "tasks_involved": involved, "most_deaths_of_one_task": most}
    return facts | {"prefix": "load", "killed_tasks": killed}


def grown(steps=9, sent=0.1):
    return Footprint(1000 * MiB, 0, 900 * MiB, 0, 800 * MiB, steps, int(sent * MiB), 200)


def unloadable(*names, deaths=10, **more):
    return left({"unknown": 10}, at_once=10, load_error=LoadError(*names, workers=("w1",), deaths=deaths, **more))


CASES = {
    "a missing module": (unloadable("ModuleNotFoundError", "tools"), "missing_module warning"),
    "another Python": (unloadable("TypeError", versions={"python": ("3.10", "3.12")}), "missing_module warning"),
    "a task that does not unpickle": (unloadable("ValueError"), "unknown warning"),
    "a walltime, just after one could not load": (unloadable("ImportError", "tools", deaths=1), "many_at_once warning"),
    "one memory restart": (left({"memory": 1}, **under(50, 10, 1, 1)), "unknown info"),
    "no task fits": (left({"memory": 4}, **under(8, 0, 2, 2)), "memory_all_tasks warning"),
    "one fat task": (left({"memory": 4}, **under(60, 59, 1, 4, killed=1)), "memory_skewed_task critical"),
    "another task each time": (left({"memory": 3}, **under(200, 90, 3, 1)), "unknown warning"),
    "a leak": (left({"memory": 6}, footprints=(grown(),) * 4, **under(200, 90, 3, 3)), "worker_leak warning"),
    "a leak that has struck once": (
        left({"memory": 1}, footprints=(grown(),), **under(200, 90, 1, 1)),
        "worker_leak info",
    ),
    "a payload": (
        left({"memory": 3}, footprints=(grown(sent=100),) * 3, **under(200, 90, 3, 1)),
        "task_payload warning",
    ),
    "a fat task after an old leak": (
        left({"memory": 4}, footprints=(grown(), *[grown(steps=0)] * 3), **under(60, 59, 1, 4, killed=1)),
        "memory_skewed_task critical",
    ),
    "a fatal download": (left({"memory": 5}, download=Download("notes", MiB, 5, 5)), "result_gather warning"),
    "a download beside a fat task": (
        left({"memory": 4}, download=Download("notes", MiB, 2, 0), **under(60, 59, 1, 4)),
        "memory_skewed_task warning",
    ),
    "a crash on a small cluster": (
        left({"unknown": 4}, 2, 2, distinct=2, restarted=4, endings={"signal 11": 4}, **under(40, 17, 1, 4, killed=1)),
        "task_crash critical",
    ),
    "one crash": (left({"unknown": 1}, endings={"signal 6": 1}, **under(40, 17, 1, 1)), "task_crash info"),
    "a call that exits": (left({"unknown": 2}, endings={"status 1": 2}, **under(40, 17, 1, 2)), "task_crash warning"),
    "the kernel's kills are no crash": (
        left({"unknown": 4}, 2, 2, distinct=2, restarted=4, endings={"signal 9": 4}, **under(40, 17, 1, 4, killed=1)),
        "unknown critical",
    ),
    "no nanny to tell": (left({"unknown": 4}, 20, **under(40, 17, 1, 4, killed=1)), "unknown critical"),
    "a held GIL": (
        left({"timeout": 3}, 2, 2, distinct=2, restarted=3, **under(1, 0, 1, 3)),
        "heartbeat_timeout warning",
    ),
    "a cut network is no held GIL": (
        left({"timeout": 8}, at_once=8, distinct=8, **under(99, 9, 8, 1)),
        "many_at_once warning",
    ),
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


def test_restarts_are_counted_as_restarts_and_dmesg_is_advised_only_without_a_reason():
    (crash,) = workers.diagnose(RUN, CASES["a crash on a small cluster"][0])
    assert "workers crashed 4 times. Their nannies report signal 11 (SIGSEGV)" in crash.evidence
    (restarts,) = workers.diagnose(RUN, CASES["another task each time"][0])
    assert "dmesg" not in crash.advice + restarts.advice


@pytest.mark.parametrize(
    ("neighbours", "headline", "client"),
    [
        (["wait", "wait"], "a `decode` or `wait` task crashes its worker", None),
        (["wait", "plot"], "a `decode` task crashes its worker", "bob"),
    ],
)
def test_a_task_that_was_at_every_death_too_shares_the_blame(neighbours, headline, client):
    decode = type("TaskGroup", (), {"prefix": SimpleNamespace(name="decode")})()
    exits = [
        Exit(
            0,
            "w",
            1,
            True,
            0,
            "unknown",
            [("k", decode, 0, 1)],
            {("decode", "bob"), (name, "alice")},
            ending="signal 11",
        )
        for name in neighbours
    ]
    group = Group(exits[0], "unknown")
    for gone in exits:
        group.add(gone, Note("unknown"))
    (incident,) = workers.diagnose(RUN, group.record(1, False))
    assert (incident.headline, incident.client) == (headline, client)
