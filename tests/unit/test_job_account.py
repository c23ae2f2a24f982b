"""A job's account adds up, and its advice holds at any size."""

import random
from dataclasses import replace

import pytest

from dask_vitals.model import Built, GiB, MiB, Operation, Recomputed, TaskLine, Waits
from dask_vitals.reader.diagnosis.jobs.findings import findings
from dask_vitals.reader.diagnosis.jobs.history import accounts
from dask_vitals.reader.observe.survey import survey
from dask_vitals.scheduler.core.bus import TasksSampled
from dask_vitals.scheduler.jobs.idleness import split
from dask_vitals.scheduler.jobs.outliers import Comparison
from dask_vitals.scheduler.jobs.totals import IdleTotals
from tests.corpus.add import CORPUS
from tests.harness.recordings import unpack
from tests.unit.test_corpus import FINDINGS
from tests.unit.test_findings import CHAIN, SPILL, job

MACHINE = 64 * GiB


def idle_for(part, cpu=10.0, **facts):
    return job(cpu=cpu, idle={part: 160 - cpu}, narrow_seconds=0, **facts)


def reading(times):
    read = Operation("open_dataset", 200, 150, 1, built=Built("etl.py:2", "open_zarr", reads=times))
    opened = job(lines=(TaskLine("etl.py:2", "open_zarr", 140, built=True),), library="xarray")
    return replace(opened, operations=(read,))


def applying(rows):
    lines = TaskLine("etl.py:2", "distance", 135), TaskLine("etl.py:6", "apply", 15, built=True, rows=rows)
    apply = Operation("apply", 200, 150, 1, built=Built("etl.py:6", "apply"))
    return replace(job(lines=lines, library="dask.dataframe"), operations=(apply,))


def keeping(at_first, peak):
    grown = job(worker_limit=GiB, worker_kept=600 * MiB, worker_kept_at_first=at_first)
    return replace(grown, operations=(Operation("screen", 200, 150, 1, peak),))


CASES = {
    "unpickling": (
        idle_for("worker_loop", loop_line=TaskLine("etl.py:4", "__setstate__", 140)),
        "worker_loop",
        "`etl.py:4`",
    ),
    "Dask's own work on the loop": (idle_for("worker_loop"), "worker_loop", "Dask's own code"),
    "heavy tasks": (idle_for("scheduler", handed_bytes=4 * GiB), "task_payload", "20 MiB with each"),
    "a resource": (idle_for("misplaced", held_by="slot"), "misplaced_tasks", "`slot`"),
    "a GPU that takes one task at a time": (idle_for("resource"), None, ""),
    "a busy scheduler": (idle_for("scheduler", scheduler_busy=0.9), "scheduler_bound", "something other"),
    "arenas that keep their pages": (
        idle_for("paused", worker_peak=GiB, worker_kept=900 * MiB, trims_at_once=True),
        "near_memory_limit",
        "threshold is 0 already",
    ),
    "arenas that have not paused a worker yet": (keeping(100 * MiB, 96 * MiB), "near_memory_limit", "grew by 500 MiB"),
    "a cache that was there before": (keeping(590 * MiB, 96 * MiB), None, ""),
    "a model that one task loads": (keeping(100 * MiB, 500 * MiB), None, ""),
    "an apply on each row": (
        job(lines=(TaskLine("etl.py:6", "apply", 120, built=True),), library="dask.dataframe"),
        "slow_call",
        "whole columns",
    ),
    "an apply inside the user's function, on threads that take turns": (
        job(
            cpu=40,
            waiting=110,
            waits=Waits(cpu=40, gil=110),
            lines=(TaskLine("etl.py:6", "clean", 120, "pandas.apply"),),
        ),
        "slow_call",
        "`pandas.apply` at `etl.py:6`",
    ),
    "an apply whose function is what is slow": (
        job(lines=(TaskLine("etl.py:2", "fit", 140), TaskLine("etl.py:6", "clean", 10, "pandas.apply"))),
        None,
        "",
    ),
    "an apply of a function that takes 70 µs for a row": (applying(rows=2_000_000), "slow_call", "whole columns"),
    "an apply of a function that takes 7 ms for a row": (applying(rows=20_000), None, ""),
    "an apply of a function on large groups": (applying(rows=2_000_000_000), None, ""),
    "workers that pause under their tasks' arguments": (
        idle_for("paused", worker_peak=GiB, worker_kept=900 * MiB, handed_bytes=3 * GiB),
        "near_memory_limit",
        "client.scatter",
    ),
    "chunks that cut across the store's": (reading(times=64), "slow_call", "`chunks={}`"),
    "chunks that are only not aligned": (reading(times=2), None, ""),
    "a loop of small computations": (
        job(tasks=8000, cpu=1, submissions=100, library="dask.dataframe"),
        "tiny_tasks",
        "out of its loop",
    ),
    "a loop of submits": (job(tasks=8000, cpu=1, submissions=8000, library="futures"), "tiny_tasks", "batch"),
    "one task that never ended": (
        job(cpu=0.1, uses={"cancelled": 20}, at_once={"1": 20.0}, state="cancelled", longest=0.1),
        None,
        "",
    ),
    "nothing that we know": (idle_for("unknown"), "unknown", "why is unknown"),
    "an older record of 2 M tasks": (
        job(1000, 2_000_000, 50_000, workers=250, threads=1000, narrow_seconds=0),
        "scheduler_bound",
        "2,000 tasks a second",
    ),
    "more spill than a machine holds": (
        job(**SPILL | {"worker_limit": 16 * GiB, "worker_held": 400 * GiB}),
        "spill",
        "more than its machines can hold",
    ),
    "spill that more machines would cure": (
        job(**SPILL | {"worker_limit": 16 * GiB, "worker_held": 30 * GiB}),
        "spill",
        "`n_workers=13`",
    ),
    "transfers between seven large workers": (
        job(cpu=400, uses={"transfer": 600}, workers=7, threads=56, hosts=1),
        "transfer",
        "`n_workers=4, threads_per_worker=14`",
    ),
    "a cell that persists again": (
        job(recomputed=Recomputed(150, "load", nbytes=MiB), persists=True),
        "recomputed",
        "Keep what it returns",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_part_that_leads_is_named(name):
    record, cause, words = CASES[name]
    found = findings(record)
    assert [finding.cause for finding in found] == ([cause] if cause else [])
    assert words in " ".join(f"{finding.summary} {finding.advice}" for finding in found)


def test_the_parts_of_idle_time_add_up():
    choose = random.Random(30)
    for _ in range(300):
        totals, idle = IdleTotals(), choose.uniform(0, 100)
        totals.seconds = choose.choice((0, 10))
        totals.scheduler_seconds = choose.random() * totals.seconds
        for part in choose.sample(("narrow", "misplaced", "paused", "scheduler"), choose.randint(0, 4)):
            totals.unassigned[part] = choose.uniform(0, 60)
        for part in choose.sample(("worker_loop", "fetching", "scheduler"), choose.randint(0, 3)):
            totals.sampled[part] = choose.uniform(0, 60)
        parts = split(idle, totals, choose.uniform(0, 30), choose.uniform(0, 20))
        assert min(parts.values()) >= 0 and sum(parts.values()) == pytest.approx(idle, abs=0.01)


def test_the_waits_add_up():
    waits = job(cpu=150, waiting=3, waits=Waits(150, core=0.5, lock=6.9)).wait_seconds
    assert sum(waits.values()) == pytest.approx(3, abs=0.01) and waits["lock"] > 2.5


def test_the_cost_says_what_was_wasted():
    cost = job(3600, cpu=7200, worker_limit=4 * GiB, worker_peak=GiB).cost
    assert vars(cost) == {"core_hours": 8, "wasted_core_hours": 6, "gib_hours": 16, "wasted_gib_hours": 12}


def test_a_regression_is_not_hidden_by_another_finding():
    runs = [("run", "etl", replace(one, started=n)) for n, one in enumerate([job(5, cpu=38), job(**CHAIN)])]
    assert [finding.cause for finding in accounts(runs)[-1].findings] == ["idle_workers", "slower_than_usual"]


def slow_worker_among(durations):
    comparison = Comparison()
    for number, own in enumerate(durations):
        comparison.add(TasksSampled("load", None, 0, 0, {"io": sum(own)}, (), (), (0, 1), {}, f"tcp://h:{number}", own))
    return comparison.slow_worker("load")


@pytest.mark.parametrize("workers", [2, 10, 300])
def test_a_slow_worker_is_told_from_uneven_inputs(workers):
    choose = random.Random(workers)
    for _ in range(20):
        durations = [[choose.lognormvariate(0, 0.3) for _ in range(30)] for _ in range(workers)]
        slow = slow_worker_among([[7 * seconds for seconds in durations[0][:8]], *durations[1:]])
        assert (slow.address, slow.differs_in) == ("tcp://h:0", "io")
        share = choose.choice((0.02, 0.1, 0.3))
        uneven = [[7.0 if choose.random() < share else 1.0 for _ in range(choose.randint(3, 30))] for _ in durations]
        assert slow_worker_among(uneven) is None


def scaled(record, times):
    """The same work for each worker, on that many times the machines."""

    def each(seconds):
        return {name: amount * times for name, amount in seconds.items()}

    def grown(part, *names):
        return part and replace(part, **{n: getattr(part, n) and getattr(part, n) * times for n in names})

    totals = "tasks", "finished_tasks", "workers", "threads", "others_seconds", "spilled_bytes", "narrow_seconds"
    waits = "cpu", "core", "gil", "lock", "io", "cores", "cluster_cpu", "library_cpu", "library_core"
    return replace(
        grown(record, *totals, "stored", "redone_seconds", "handed_bytes"),
        uses=each(record.uses),
        idle=each(record.idle),
        operations=tuple(grown(operation, "tasks", "seconds") for operation in record.operations),
        at_once={str(int(running) * times): seconds for running, seconds in record.at_once.items()},
        waits=grown(record.waits, *waits),
        recomputed=grown(record.recomputed, "seconds"),
        loop_line=grown(record.loop_line, "seconds"),
        cores=0,
        hosts=times,
        machine_bytes=MACHINE,
    )


@pytest.mark.parametrize("name", FINDINGS)
def test_advice_fits_the_machine_and_lasts_as_the_cluster_grows(name, tmp_path):
    choose = random.Random(name)
    for account in survey(unpack(CORPUS / f"{name}.vitals.gz", tmp_path), jobs=True).accounts:
        for times in (10, choose.randint(11, 999), 1000):
            large = findings(record := scaled(account.job, times))
            assert large or not findings(account.job), times
            for finding in large:
                assert finding.advice and "``" not in finding.advice and all(finding.changes)
                for change in finding.changes:
                    assert change.get("memory_limit", 0) <= MACHINE
                    assert change.get("threads_per_worker", 1) <= max(16, 8 * record.threads_each)


@pytest.mark.parametrize(
    ("library", "call", "rows", "advice"),
    [
        ("dask.bag", "groupby", None, "foldby"),
        ("dask.dataframe", "groupby", None, None),
        ("dask.dataframe", "to_datetime", 2_000_000, "format="),
        ("dask.dataframe", "to_datetime", 200_000_000, None),
        ("dask.dataframe", "to_datetime", None, None),
    ],
)
def test_a_call_is_slow_only_where_it_has_a_quicker_form(library, call, rows, advice):
    found = findings(job(library=library, lines=(TaskLine("etl.py:8", call, 140.0, built=True, rows=rows),)))
    assert [advice in finding.advice for finding in found] == ([True] if advice else [])
