import pytest

from dask_vitals.model import Activity, DeathRecord, Liveness, LiveState, MiB, Recording, Share, Stall, Status
from dask_vitals.reader.diagnosis import diagnose
from tests.unit.facts import RUN


def under_way(source, size, before, **more):
    return Activity(source, 99.0, client="A", payload_bytes=size * MiB, rss_before=before * MiB, **more)


def death(rss, *activities, oom=False, held=None, tasks=0, episodes=(), shared=False):
    tables = {
        "memory_held_bytes": {name: size * MiB for name, size in (held or {}).items()},
        "tasks": {"waiting": tasks},
    }
    status, live_state = (
        Status(100.0, shared_process=shared, tables=tables),
        LiveState(100.0, rss * MiB, activities=activities),
    )
    found = diagnose(
        Recording(RUN, status, live_state, episodes=episodes), Liveness(False, death_record=DeathRecord(101.0, oom))
    )
    (last,) = [incident for incident in found if incident.kind != "stall"]
    return last.kind, last.cause, last.client, last.severity


FROZEN = Stall(1, 90.0, 10.0, True, (Share("gc", 10.0),), cpu_seconds=10.0)
CASES = {
    "idle": (lambda: death(100), "death unknown"),
    "busy with memory to spare": (lambda: death(700, under_way("scatter", 600, 100)), "death unknown"),
    "a transfer that cannot fit": (lambda: death(900, under_way("scatter", 6000, 100)), "death scatter A"),
    "killed by a result": (
        lambda: death(8000, under_way("result_gather", 7000, 1000), oom=True),
        "oom_kill result_gather A",
    ),
    "killed by tasks": (
        lambda: death(8000, under_way("graph", 20, 200, step="task_states", tasks=2_000_000), oom=True),
        "oom_kill graph_tasks A",
    ),
    "the last straw is not blamed": (
        lambda: death(8000, under_way("scatter", 200, 7800), oom=True, held={"published_data": 7000}),
        "oom_kill published_data",
    ),
    "full of earlier tasks": (lambda: death(8000, oom=True, tasks=1_800_000), "oom_kill graph_tasks"),
    "full of something else": (lambda: death(8000, under_way("scatter", 10, 7990), oom=True), "oom_kill unknown"),
    "a holder from a newer probe": (lambda: death(8000, oom=True, held={"eclipse": 7000}), "oom_kill unknown"),
    "frozen": (lambda: death(500, episodes=(FROZEN,)), "death gc"),
}


@pytest.mark.parametrize(("die", "verdict"), CASES.values(), ids=CASES)
def test_what_is_blamed(die, verdict):
    *words, severity = die()
    assert (" ".join(filter(None, words)), severity) == (verdict, "critical")


def test_a_script_with_a_local_cluster_is_sent_only_if_memory_was_short():
    assert (death(500, shared=True)[-1], death(8000, shared=True)[-1]) == ("info", "critical")


@pytest.mark.parametrize("status", [None, Status(100.0, closed=True)])
def test_no_death_without_a_status_that_was_left_open(status):
    assert diagnose(Recording(RUN, status), Liveness(False)) == []
