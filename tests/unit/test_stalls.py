import threading
from dataclasses import replace

import pytest

from dask_vitals.common.host import process
from dask_vitals.model import Activity, Collection, Liveness, LiveState, Recording, Share, Stall, Status
from dask_vitals.reader.diagnosis import diagnose, stalls
from dask_vitals.reader.policy import Candidate, Clock, decide
from tests.harness.waiting import wait_for
from tests.unit.facts import RUN

GRAPH = Activity("graph", 99.0, "task_states", "A", tasks=10**6)


def stall(seconds, *shares, **more):
    return Stall(1, 100.0, seconds, False, tuple(Share(*share) for share in shares), **{"cpu_seconds": seconds} | more)


CASES = {
    "mostly collecting": (stall(10, ("gc", 6), ("graph_build", 4)), "gc", "warning"),
    "collecting set off by a graph": (stall(10, ("gc", 4), ("graph_build", 6), graph=GRAPH), "graph_build", "warning"),
    "a handler": (stall(10, ("handler", 9, "cancel-keys", "A")), "handler", "warning"),
    "no one leads": (stall(9, ("handler", 3), ("dashboard", 3), ("graph_build", 3)), "unknown", "warning"),
    "a place from a newer probe": (stall(10, ("eclipse", 10)), "unknown", "warning"),
    "long": (stall(30, ("dashboard", 30)), "dashboard", "critical"),
    "imports": (stall(5, ("imports", 5)), "unknown", "info"),
    "imports on a busy machine": (stall(5, ("imports", 5), cpu_seconds=0.5, cpu_wait_seconds=4.4), "unknown", "info"),
    "very long imports": (stall(71, ("imports", 71), cpu_seconds=2, cpu_wait_seconds=65), "unknown", "critical"),
    "the user's thread held the GIL": (stall(40, ("other_thread", 40), shared_process=True), "user_code", "critical"),
    "a plugin's thread held it": (stall(10, ("other_thread", 10)), "unknown", "warning"),
    "little work and no CPU": (stall(10, ("handler", 10), cpu_seconds=1, cpu_wait_seconds=9), "not_running", "warning"),
    "much work and little CPU": (stall(25, ("gc", 25), cpu_seconds=5, cpu_wait_seconds=20), "gc", "warning"),
    "swapping": (stall(10, ("gc", 10), cpu_seconds=1, major_faults=5000), "not_running", "warning"),
    "perhaps the user's own objects": (stall(10, ("gc", 10), shared_process=True), "gc", "info"),
}


@pytest.mark.parametrize(("record", "cause", "severity"), CASES.values(), ids=CASES)
def test_what_the_probe_wrote(record, cause, severity):
    assert [(found.cause, found.severity) for found in stalls.diagnose(RUN, record)] == [(cause, severity)]


def test_a_busy_machine_is_not_blamed_before_the_work_is_known():
    def sent(seconds):
        so_far = replace(
            stall(seconds, ("gc", seconds), cpu_seconds=seconds / 6, cpu_wait_seconds=seconds * 5 / 6), ongoing=True
        )
        [incident] = stalls.diagnose(RUN, so_far)
        return [m.incident.cause for m in decide([Candidate(incident, 3.0)], clock=Clock(seconds)).messages]

    assert [sent(4), sent(15), sent(20)] == [[], [], ["gc"]]


SILENCES = {
    "too short": ({}, Liveness(True, 2.0), None),
    "in a collection": ({"collection": Collection(100.1, 2, True)}, Liveness(True, 8.0, cpu_seconds=9), "gc"),
    "after a collection": ({"collection": Collection(90.0, 2, False)}, Liveness(True, 8.0, cpu_seconds=9), "unknown"),
    "in a graph": (
        {"live_state": LiveState(100.0, 1, activities=(GRAPH,))},
        Liveness(True, 8.0, cpu_seconds=9),
        "graph_build",
    ),
    "stopped in a collection": (
        {"collection": Collection(100.1, 2, True)},
        Liveness(True, 8.0, True, 1),
        "not_running",
    ),
    "from a container": ({}, Liveness(True, 8.0), "unknown"),
}


@pytest.mark.parametrize(("written", "liveness", "cause"), SILENCES.values(), ids=SILENCES)
def test_what_silence_suggests(written, liveness, cause):
    found = diagnose(Recording(RUN, Status(100.0), **{"live_state": LiveState(100.0, 1)} | written), liveness)
    assert [(i.cause, i.ongoing, i.confirmed) for i in found] == ([(cause, True, False)] if cause else [])


@pytest.mark.parametrize(
    ("record", "chunks"),
    [
        (stall(10, ("gc", 10), tasks=0), False),
        (stall(10, ("gc", 10)), False),
        (stall(10, ("gc", 10), tasks=500_000), True),
        (stall(10, ("handler", 10, "cancel-keys")), True),
        (stall(10, ("handler", 10, "run_on_scheduler")), False),
        (stall(10, ("graph_build", 10, "deserialize"), graph=Activity("graph", 99.0, payload_bytes=10**9)), False),
        (stall(10, ("graph_build", 10, "order"), graph=Activity("graph", 99.0, tasks=9000)), False),
    ],
)
def test_larger_chunks_are_advised_only_where_there_are_many_tasks(record, chunks):
    assert ("Use larger chunks" in stalls.diagnose(RUN, record)[0].advice) is chunks


@pytest.mark.skipif(process.thread_clock(threading.get_ident()) is None, reason="this system has no such clock")
def test_the_clock_of_a_thread_that_has_ended_reads_as_unknown():
    done = threading.Event()
    (thread := threading.Thread(target=done.wait)).start()
    clock = process.thread_clock(thread.ident)
    assert process.thread_seconds(clock) >= 0
    done.set()
    wait_for(lambda: process.thread_seconds(clock) is None)
