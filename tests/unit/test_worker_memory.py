"""Causes of a worker's lack of memory, each against its rivals, and the sums behind them."""

import re
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from dask_vitals.model import (
    Departures,
    Footprint,
    GiB,
    JobFacts,
    Liveness,
    MemorySplit,
    MiB,
    Operation,
    Recording,
    TaskMemory,
    TaskPlace,
)
from dask_vitals.reader.diagnosis import diagnose
from dask_vitals.reader.diagnosis.jobs.findings import findings
from dask_vitals.scheduler.symptoms.last_words import DeadWorker
from dask_vitals.scheduler.symptoms.splits import AssignedTask, at_death, was_running_out
from dask_vitals.scheduler.taps.worker_probes import is_overtaken
from dask_vitals.worker import frames, growth
from dask_vitals.worker.uncollected import read_stacks
from tests.unit.facts import RUN
from tests.unit.test_findings import job

LIMIT = 1000 * MiB


def task(held, asked=0, growing=True, inputs=0, peers=0):
    place = TaskPlace("fit", 7, "job.py:7")
    return TaskMemory("fit", "('fit', 3)", held * MiB, asked * MiB, growing, inputs * MiB, peers * MiB, place=place)


def split(*tasks, threads=1, steps=0, shuffling=None, in_memory=False, **parts):
    parts = {"baseline": 100 * MiB, "tasks": sum(t.held for t in tasks)} | {k: v * MiB for k, v in parts.items()}
    facts = len(tasks), steps, shuffling, in_memory, 16 * GiB
    return MemorySplit(sum(parts.values()), 950 * MiB, threads, parts, tasks, *facts)


def loss(inside, done=0, involved=2, library="dask.array", peak=None, threads=1, **outside):
    facts = {"prefix": "fit", "tasks_total": 40, "tasks_done": done, "tasks_involved": involved, "client": "c"}
    facts |= {"most_deaths_of_one_task": 2, "worker_limit": LIMIT, "worker_threads": threads, "hosts": 1}
    memory = Footprint(LIMIT, 0, 900 * MiB, split=inside, **outside)
    about = JobFacts(1, "job.py:9", library, peak and peak * MiB)
    return Departures(1, 1.0, 9.0, False, {"memory": 4}, 2, 2, True, footprints=(memory,) * 4, job=about, **facts)


THREE, GREW = [task(200, 100)] * 4, {"carried": 700 * MiB, "steps": 9}
CASES = {
    "one large allocation": (loss(split(task(850, 2200))), "memory_all_tasks", {"chunk_factor": 0.1}),
    "the same in futures": (loss(split(task(850, 2200)), library="futures"), "memory_all_tasks", "memory_limit"),
    "one giant among idle threads": (loss(split(task(850, 900), threads=4)), "memory_all_tasks", "chunk_factor"),
    "giants on every thread": (loss(split(*[task(210, 2000)] * 4, threads=4)), "memory_all_tasks", "chunk_factor"),
    "each fits alone": (loss(split(*THREE, threads=4)), "memory_too_many_threads", {"threads_per_worker": 2}),
    "all still growing": (loss(split(*[task(210)] * 4, threads=4)), "unknown", "threads_per_worker"),
    "a large input": (loss(split(task(500, 300, inputs=350, peers=10)), 0, 1), "memory_skewed_task", "memory_limit"),
    "small peers": (loss(split(task(850)), 30, 1, peak=40), "memory_skewed_task", "memory_limit"),
    "peers that only just fit": (loss(split(task(850)), 30, 2, peak=800), "unknown", "chunk_factor"),
    "the only one tried": (loss(split(task(850)), 0, 1, "futures"), "unknown", "memory_limit"),
    "a small task on a full worker": (loss(split(task(200), results=650)), "unknown", None),
    "shards": (
        loss(split(task(30), shuffle=800, shuffling="rechunk", in_memory=True), **GREW),
        "shuffle_buffers",
        {"distributed.p2p.storage.disk": True, "array.chunk-size": "35 MiB"},
    ),
    "no leak in a shuffle": (loss(split(task(30), kept=800, steps=9, shuffling="shuffle"), 20), "unknown", None),
    "a leak": (loss(split(task(30), kept=800, steps=9), 20), "worker_leak", None),
    "freed memory is no leak": (loss(split(task(30), allocator=800), 20, **GREW), "unknown", None),
    "unexplained in one step": (loss(split(kept=850), 20), "unknown", None),
    "unmeasured, on one thread": (loss(None), "memory_all_tasks", None),
    "unmeasured, on several": (loss(None, threads=4), "unknown", None),
    "unmeasured, in a shuffle": (loss(None, shuffling=True, **GREW), "unknown", None),
    "measured only before it filled": (loss(split(task(30))), "memory_all_tasks", None),
}


def incident_of(record):
    (incident,) = diagnose(Recording(RUN, episodes=(record,)), Liveness(alive=True))
    return incident


@pytest.mark.parametrize("name", CASES)
def test_the_cause_and_its_first_change(name):
    record, cause, change = CASES[name]
    incident = incident_of(record)
    first = next(iter(incident.changes), None)
    assert (incident.cause, next(iter(first)) if first and isinstance(change, str) else first) == (cause, change)
    assert "columns" not in incident.advice


def test_the_message_has_both_lines_and_calls_its_figure_a_lower_bound():
    incident = incident_of(CASES["one large allocation"][0])
    assert (incident.task_site, incident.site, incident.needed_bytes) == ("job.py:7", "job.py:9", 3050 * MiB)
    assert all(words in incident.summary for words in ("needs at least 3.0 GiB", "`job.py:7`", "`job.py:9`", "chunk"))


def test_more_memory_fits_the_machine():
    changes = [incident_of(loss(split(task(850, asked)), library="futures")).changes for asked in (5000, 9000, 20_000)]
    assert changes == [
        ({"memory_limit": 11 * GiB, "n_workers": 1},),
        ({"memory_limit": 14 * GiB, "n_workers": 1},),
        (),
    ]


@pytest.mark.parametrize(("peak", "causes"), [(860, ["near_memory_limit"]), (840, [])])
def test_a_job_within_a_tenth_of_being_killed(peak, causes):
    near = job(near_peak=peak * MiB, near_fatal=950 * MiB, near_operation="load", worker_limit=LIMIT, workers=8)
    near = replace(near, operations=(Operation("load", 200, 150.0, 1.0, 750 * MiB),))
    assert [(found.cause, list(found.changes[0])) for found in findings(near)] == [
        (c, ["memory_limit"]) for c in causes
    ]


@pytest.mark.parametrize(
    ("inside", "is_memory"),
    [(split(task(700)), True), (split(task(700, growing=False)), False), (split(task(20), results=750), False)],
)
def test_a_full_worker_that_vanishes_was_not_always_killed(inside, is_memory):
    assert was_running_out(inside, LIMIT) == is_memory


@pytest.mark.parametrize(("asked", "blamed"), [(0, "'likeliest'"), (800, "'seen'")])
def test_without_a_stack_the_task_last_seen_is_blamed_only_if_it_had_asked_for_that_much(asked, blamed):
    seen = {"key": "'seen'", "thread": 1, "held": 5, "asked": asked, "growing": True, "place": None}
    report = {"rss": 100, "fatal": 950, "parts": {"tasks": 5}, "tasks": [seen], "large_tasks": 0}
    found = at_death(report, [{"thread": None, "place": None}], 950, ["'likeliest'", "'seen'"])["tasks"]
    assert [task["key"] for task in found if task["held"] > 800] == [blamed]


@pytest.mark.parametrize(("threads", "held"), [(1, [850]), (2, []), (0, [])])
def test_growth_under_a_held_gil_goes_only_to_a_task_that_ran_alone(threads, held):
    report = {"rss": 100, "fatal": 950, "parts": {"tasks": 0}, "tasks": [], "large_tasks": 0}
    stacks = [{"thread": number, "place": {}} for number in range(threads)]
    assert [found["held"] for found in at_death(report, stacks, 950, ["'a'", "'b'"])["tasks"]] == held


@pytest.mark.parametrize(
    ("readings", "asked"),
    [
        ([(3000, 10), (0, 600)], 2390),
        ([(3000, 0), (2, 2)], 0),
        ([(3000, 0), *[(2, 2)] * 300], 0),
        ([(3000, 0), (900, 10), (0, 500)], 390),
    ],
    ids=["being filled", "reserved", "reserved, beside small objects", "reserved, and then another"],
)
def test_an_allocation_counts_only_while_it_is_being_filled(readings, asked):
    untouched = growth.Untouched()
    for allocated, grown in readings:
        untouched.update(allocated * MiB, grown * MiB, several=False)
    assert untouched.nbytes == asked * MiB


@pytest.mark.parametrize(
    ("faults", "megabytes"),
    [
        ([19_200, 6400], [75, 25]),
        ([50, 0], [100, 0]),
        ([25, 25], [50, 50]),
        ([None, None], [50, 50]),
        ([0, 0], [50, 50]),
    ],
)
def test_growth_goes_to_the_threads_that_touched_pages(faults, megabytes):
    assert [round(share / MiB) for share in growth.shares(100 * MiB, faults)] == megabytes


@pytest.mark.parametrize(
    ("later", "line"),
    [
        ([(20, True, True)], "fills"),
        ([(200, False, False)], "fills"),
        ([(20, False, False)] * 17, "fills"),
        ([(20, True, False)], "next"),
        ([(200, False, True)], "next"),
    ],
    ids=["about to wake", "asleep after a long gap", "nearly always asleep", "filling", "filled under the GIL"],
)
def test_a_line_between_two_allocations_is_not_blamed(later, line):
    task = growth.RunningTask("key", 1, 0.0)
    for now, (place, (grown, touched, moved)) in enumerate(
        [("fills", (20, True, False))] + [("next", n) for n in later]
    ):
        task.held += grown
        task.found_at({"own": place}, touched, moved, step=18, now=now + 1)
    assert task.place() == {"own": line}


DUMP = """Fatal Python error: Segmentation fault

Stack (most recent call first):
  File "/env/site-packages/pandas/core/reshape/merge.py", line 5 in _inner
  File "/env/site-packages/pandas/core/frame.py", line 9 in merge
  File "/home/dask/caf\\xe9.py", line 8 in <listcomp>
  File "/home/dask/caf\\xe9.py", line 7 in join
  File "/env/site-packages/distributed/worker.py", line 1 in _run_task

Thread 0x00aa (most recent call first):
  File "/home/dask/other.py", line 1 in idle
"""


def test_a_dump_gives_the_users_line_and_the_call_below_it():
    place = {"own": [("/home/dask/café.py", 8, "join")], "call": "pandas.merge", "unpacks": False}
    assert frames.in_dump(DUMP) == [{"thread": None, "faulted": True, "place": place}]


def test_a_heartbeat_that_comes_late_does_not_replace_a_newer_one():
    assert is_overtaken({"serial": 3}, {"serial": 7})
    assert not is_overtaken({"serial": 8}, {"serial": 7})
    assert not is_overtaken({"serial": 1}, {"serial": 900})
    assert not is_overtaken({"error": "TypeError"}, {"serial": 7})


def test_reading_a_stack_costs_no_more_when_it_is_deep():
    def descend(depth):
        return descend(depth - 1) if depth else read_stacks(lambda frame: frame.f_code.co_name, {threading.get_ident()})

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(5000)
    try:
        (stack,) = descend(3000).values()
    finally:
        sys.setrecursionlimit(limit)
    assert (len(stack), stack[-3]) == (128, "descend")


def test_nothing_in_a_worker_walks_the_allocators_free_blocks():
    source = "".join(path.read_text() for path in Path(frames.__file__).parent.glob("*.py"))
    assert re.findall("mallinfo|malloc_(?:info|stats|trim)", source) == []


@pytest.mark.parametrize(("threads", "inputs", "blamed"), [(1, 0, 1), (2, 0, 0), (1, 400, 0)])
def test_without_stacks_unseen_growth_goes_only_to_a_lone_task_with_small_inputs(threads, inputs, blamed):
    report = {"rss": 100, "fatal": 950, "parts": {"tasks": 0, "results": 0}, "tasks": [], "large_tasks": 0}
    report |= {"shuffle": None, "steps": 0, "machine": 0}
    assigned = [AssignedTask("slurp", key, key, inputs, 0) for key in "ab"]
    dead = DeadWorker(1, "id", threads, [], assigned, lambda place: None, report)
    assert [task.held for task in dead.split(950).tasks] == [850] * blamed
