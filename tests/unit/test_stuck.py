"""Each cause beside the rivals that give the same symptom."""

from dataclasses import replace

import pytest

from dask_vitals.model import Footprint, MiB, Peers, PendingWork, Requirement, Shape, StuckEpisode, TaskStacks
from dask_vitals.reader.diagnosis import pending, stuck
from dask_vitals.reader.observe.board import Board
from tests.unit.facts import RUN


def held(shape, seconds=130, **facts):
    facts = {"tasks": 5, "prefix": "load", "workers": ("w1",), "workers_involved": 1, "workers_total": 4} | facts
    return PendingWork(shape, seconds, **facts)


def paused(managed=0, unmanaged=820, carried=700, steps=12, sent=0.1, running=0):
    memory = Footprint(1000 * MiB, managed * MiB, unmanaged * MiB, 0, carried * MiB, steps, int(sent * MiB), 200)
    return held(Shape.PAUSED_WORKERS, footprint=memory, running=running)


def long(done=99, mean=1.0, longest=0.0, seconds=130, **facts):
    return held(
        Shape.LONG_TASK, seconds, tasks=1, peers=Peers(done, 100, mean, longest), **{"running": 1, "cpu": 0.0} | facts
    )


GPU = Requirement("resource", "GPU", 1, 0)
CASES = {
    "a resource that no one has": (held(Shape.NO_WORKER_FITS, requirement=GPU), "unmet_requirement", "`GPU`"),
    "too little of it": (
        held(Shape.NO_WORKER_FITS, requirement=Requirement("resource", "GPU", 4, 2)),
        "unmet_requirement",
        "the best has 2",
    ),
    "a worker that is gone": (
        held(Shape.NO_WORKER_FITS, requirement=Requirement("worker", "w9")),
        "unmet_requirement",
        "`w9`",
    ),
    "a cluster that is scaling up": (held(Shape.NO_WORKER_FITS, requirement=GPU, scaling_up=True), None, ""),
    "a peer that cannot be reached": (
        held(Shape.NOT_STARTED, transfers=1, unreachable=("w2",)),
        "peers_unreachable",
        "`w1` cannot connect to `w2`",
    ),
    "no workers yet": (held(Shape.NO_WORKER_FITS), None, ""),
    "a silent worker with tasks": (held(Shape.SILENT_WORKER, worker_ttl=300), "silent_worker", "`w1` went silent"),
    "a silent worker in a broadcast": (
        held(Shape.SILENT_WORKER, tasks=0, requests=("gather",)),
        "silent_worker",
        "a broadcast",
    ),
    "a silent worker that no one needs": (held(Shape.SILENT_WORKER, tasks=0), None, ""),
    "a silent worker that Dask is about to drop": (held(Shape.SILENT_WORKER, worker_ttl=100), None, ""),
    "a leak": (paused(), "worker_leak", "grew by 700 MiB"),
    "a payload in every task": (paused(sent=70), "task_payload", "sent it 70 MiB"),
    "a leak under tasks with a small payload": (paused(sent=5), "worker_leak", "leak"),
    "results that stay in memory": (paused(managed=750, unmanaged=70, carried=0), "spill_failed", "750 MiB of results"),
    "one jump is no leak": (paused(steps=1), "unknown", "paused for good"),
    "full from the start": (paused(carried=0, steps=0), "unknown", "paused for good"),
    "paused under a task that may free it": (paused(running=1), None, ""),
    "a blocked straggler": (long(stacks=TaskStacks(1, function="write")), "straggler", "in `write`, and uses no CPU"),
    "a spinning straggler": (long(cpu=0.98), "straggler", "uses 98% of a core"),
    "CPU that may be another task's": (long(cpu=0.98, running=4), "straggler", "for 4 tasks"),
    "a lone long task": (long(done=0), None, ""),
    "peers that are slow too": (long(mean=60), None, ""),
    "another peer took as long": (long(longest=100), None, ""),
    "the quick ones came first": (long(done=10), None, ""),
    "but not for this long": (long(done=10, seconds=400), "straggler", "10 of 100"),
    "a task that waits for others": (long(stacks=TaskStacks(1, in_futures=1)), None, ""),
    "parents on every thread": (
        held(Shape.CHILDREN_WAIT, running=4, stacks=TaskStacks(4, 4)),
        "deadlock",
        "their own children",
    ),
    "a parent that is still at work": (held(Shape.CHILDREN_WAIT, running=4, stacks=TaskStacks(4, 3)), None, ""),
    "parents whose stacks are unknown": (held(Shape.CHILDREN_WAIT, running=4), None, ""),
    "a lock that no one will release": (
        held(Shape.LOCK_WAIT, lock="db", running=2, stacks=TaskStacks(2, 0, 2)),
        "deadlock",
        "`db`",
    ),
    "a lock whose holder is at work": (
        held(Shape.LOCK_WAIT, lock="db", running=2, stacks=TaskStacks(2, 0, 1)),
        None,
        "",
    ),
    "a holder beyond the sample": (
        held(Shape.LOCK_WAIT, lock="db", running=40, stacks=TaskStacks(16, 0, 16)),
        None,
        "",
    ),
    "tasks that outlive workers": (
        held(Shape.RESTARTS, restarts=2, workers_left=2, life_share=0.9),
        "restart_loop",
        "--lifetime",
    ),
    "bad luck twice": (held(Shape.RESTARTS, restarts=2, workers_left=2, life_share=0.1), None, ""),
    "rescheduled for ever": (held(Shape.RESTARTS, restarts=9), "restart_loop", "workers stayed"),
    "a few retries": (held(Shape.RESTARTS, restarts=3), None, ""),
    "nothing starts": (held(Shape.NOT_STARTED), "unknown", "did not start"),
    "a cancelled task keeps the thread": (held(Shape.NOT_STARTED, cancelled=1), "unknown", "runs 1 cancelled task"),
    "a slow transfer": (held(Shape.NOT_STARTED, transfers=1), None, ""),
    "a gather without a reply": (held(Shape.GATHER_WAIT, 370), "unknown", "no reply"),
    "a result that is slow to pickle": (held(Shape.GATHER_WAIT), None, ""),
    "a shape from a newer probe": (held("eclipse"), None, ""),
}


def judge(pending_work, ongoing=True, moved=False):
    return stuck.diagnose(RUN, StuckEpisode(1, 100.0, pending_work.seconds, ongoing, pending_work, moved))


@pytest.mark.parametrize(("pending_work", "cause", "words"), CASES.values(), ids=CASES)
def test_what_is_sent(pending_work, cause, words):
    sent = [incident for incident in judge(pending_work) if incident.is_serious]
    assert [(incident.cause, words in incident.summary) for incident in sent] == ([(cause, True)] if cause else [])
    assert pending.describe(pending_work).startswith("For ")


@pytest.mark.parametrize(("moved", "later"), [(True, ["work moves again after 3 min"]), (False, [])])
def test_work_that_moves_again_says_so_and_work_that_was_cancelled_does_not(moved, later):
    board, pending_work = Board(), held(Shape.NO_WORKER_FITS, requirement=GPU)
    board.update(judge(pending_work), 230, None, [])
    board.update(judge(replace(pending_work, seconds=200), ongoing=False, moved=moved), 300, None, [])
    assert [offer.message.incident.headline for offer in board.outbox.offers.values()][1:] == later
