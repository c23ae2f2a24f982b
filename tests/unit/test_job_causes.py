"""Findings that rest on what the workers measured, each beside its rivals, and the cluster that they lead to."""

from dataclasses import replace

import pytest

from dask_vitals.model import GiB, MiB, Operation, Recomputed, Resent, Sizing, TaskLine, Waits
from dask_vitals.reader.diagnosis.jobs.cluster_size import sizing
from dask_vitals.reader.diagnosis.jobs.history import accounts
from tests.unit.test_findings import CHAIN, SPILL, job

MEMORY = {"worker_limit": 2 * GiB, "worker_peak": 300 * MiB, "worker_held": 300 * MiB, "stored": 0}
MEMORY["worker_ceiling"] = 300 * MiB


def measured(cpu, cores=8, facts=None, **waits):
    """20 s on four workers of two threads."""
    waiting = sum(waits.get(name, 0) for name in ("core", "gil", "lock", "io"))
    return job(cpu=cpu, waiting=waiting, waits=Waits(cpu, cores=cores, **waits), **MEMORY | (facts or {}))


def account(*jobs):
    return accounts(("run", "etl", replace(one, id=n, started=30.0 * n)) for n, one in enumerate(jobs))[-1]


BLAS = {"library_cpu": 70, "library_core": 80, "library_threads": 7, "variables": ("OMP_NUM_THREADS",)}
AT_LINE = {"lines": (TaskLine("etl.py:9", "load", 150, "requests.get", 140),)}
NEAR = {"near_peak": 1900 * MiB, "near_fatal": 1945 * MiB}
TINY = job(tasks=20_000, cpu=2, library="dask.array", largest_result=10 * MiB, **MEMORY)
PROCESSES = {"n_workers": 8, "threads_per_worker": 1, "memory_limit": GiB}
CASES = {
    "sound": (measured(150, core=8), [], "", None),
    "the GIL": (measured(78, gil=80), ["not_on_cpu"], "for the GIL for 51%", PROCESSES),
    "the GIL, on a busy machine": (measured(40, gil=78, core=40), ["not_on_cpu", "busy_machine"], "GIL", PROCESSES),
    "the GIL, with no core to spare": (
        measured(78, 4, gil=80),
        ["oversubscribed"],
        "4 cores",
        {"threads_per_worker": 1},
    ),
    "a lock": (measured(78, lock=80), ["not_on_cpu"], "queued for a lock", None),
    "a service": (
        measured(4, io=154, facts=AT_LINE),
        ["not_on_cpu"],
        "mostly at `etl.py:9` in `requests.get`",
        {"threads_per_worker": 16},
    ),
    "a service, with no memory for more tasks": (measured(4, io=154, facts=NEAR), ["near_memory_limit"], "", ...),
    "a library that computes on its own threads": (
        measured(2, io=156, library_cpu=150, library_threads=1),
        [],
        "",
        None,
    ),
    "threads within threads": (measured(80, core=78, **BLAS), ["oversubscribed"], "7 more", {"OMP_NUM_THREADS": "1"}),
    "a library's threads that all have a core": (measured(158, 32, library_cpu=470, library_threads=3), [], "", None),
    "more threads than cores": (measured(79, 4, core=79), ["oversubscribed"], "8 threads", {"threads_per_worker": 1}),
    "other people's processes": (measured(79, core=79), ["busy_machine"], "other processes", None),
    "a quota": (measured(40, io=118, throttled=0.9), ["busy_machine"], "CPU quota in 90%", None),
    "not measured": (job(cpu=78, waiting=78), ["not_on_cpu"], "Why is unknown", None),
    "tiny tasks that spill": (job(tasks=20_000, **SPILL | {"cpu": 2}), ["spill"], "", {"memory_limit": 5 * GiB}),
    "tiny tasks with large results": (
        replace(TINY, operations=(Operation("add", 20_000, 2, result=10 * MiB),)),
        ["tiny_tasks"],
        "10 times",
        {"chunk_factor": 10},
    ),
    "tiny tasks that are cut from large chunks": (TINY, ["tiny_tasks"], "20,000 `load` tasks", None),
    "a chain whose results need the room": (
        job(**CHAIN, **MEMORY | {"stored": 4 * GiB, "worker_peak": 1100 * MiB}),
        ["idle_workers"],
        "",
        {"n_workers": 1, "memory_limit": 7 * GiB},
    ),
    "work that was lost": (job(lost_workers=1, redone_seconds=60), ["recomputed"], "1 worker left with it", None),
}


@pytest.mark.parametrize("name", CASES)
def test_a_job_gets_its_findings_and_their_changes(name):
    record, causes, words, change = CASES[name]
    found = account(record).findings
    assert [finding.cause for finding in found] == causes
    if found:
        assert words in found[0].summary + found[0].advice
        assert change is ... or next(iter(found[0].changes), None) == change


@pytest.mark.parametrize(
    ("record", "sizing"),
    [
        (measured(150), None),
        (measured(150, facts={"worker_limit": 16 * GiB}), Sizing(4, 2, GiB, 20)),
        (measured(150, facts={"worker_limit": 16 * GiB, "worker_peak": 6 * GiB}), None),
        (measured(80, gil=80), Sizing(8, 1, GiB, 10)),
        (measured(40, gil=78, core=40), None),
        (measured(80, core=78, facts={"worker_limit": 16 * GiB}, **BLAS), None),
        (job(**CHAIN, **MEMORY), Sizing(1, 2, 2 * GiB, 20)),
    ],
    ids=["fits", "too much memory", "needs that memory", "the GIL", "a busy machine", "BLAS first", "a chain"],
)
def test_the_right_cluster(record, sizing):
    assert account(record).sizing == sizing


def turn(nbytes=GiB, seconds=6.0):
    return job(1, 16, 7.5, recomputed=Recomputed(seconds, "clean", "etl.py:2", nbytes), **MEMORY)


def test_short_turns_of_a_loop_add_up():
    assert account(turn()).findings == ()
    (finding,) = account(turn(), turn(), turn()).findings
    assert (finding.cause, finding.saves) == ("recomputed", 6)
    assert "from `etl.py:2`" in finding.summary
    assert "have cost 18 s" in finding.summary
    assert account(*[turn(seconds=1.0)] * 30).findings == ()


def test_persist_is_advised_only_if_the_result_fits():
    assert account(turn(), turn()).findings[0].advice.startswith("Call `.persist()`")
    assert "may not fit" in account(turn(), turn(nbytes=9 * GiB)).findings[0].advice


def test_data_is_resent_only_from_its_third_time():
    sending = job(1, 16, 7.5, resent=Resent(1, 400 * MiB, 0.5, True, "etl.py:2"))
    assert account(sending).findings == ()
    assert "the same 400 MiB 2 more times, at `etl.py:2`" in account(sending, sending).findings[0].summary


def test_a_busy_machine_makes_no_job_slower_than_usual():
    slowed = replace(job(40, cpu=158, waiting=158), waits=Waits(158, core=158, cores=8))
    assert [finding.cause for finding in account(measured(158), measured(158), slowed).findings] == ["busy_machine"]


@pytest.mark.parametrize(("ceiling", "limit"), [(3 * GiB, 4 * GiB), (12 * GiB, None), (None, None)])
def test_no_limit_is_advised_below_what_the_samples_may_have_missed(ceiling, limit):
    found = sizing(measured(150, facts={"worker_limit": 16 * GiB, "worker_ceiling": ceiling}), ())
    assert (found and found.memory_limit) == limit
