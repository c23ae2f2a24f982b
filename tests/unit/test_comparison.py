"""What counts as a regression, and advice for a job without a cluster."""

from dataclasses import replace

import pytest

from dask_vitals.display.comparison import as_markdown
from dask_vitals.model import GiB, MemorySplit, MiB, Operation, Program, TaskLine, TaskMemory, Waits
from dask_vitals.reader.diagnosis.jobs.comparison import compare, launches
from dask_vitals.reader.diagnosis.jobs.findings import findings
from dask_vitals.reader.diagnosis.reasons import reason_of
from tests.unit.test_findings import job


def run(number, load=100.0, clean=50.0, peak=100 * MiB, moved=0, queued=0.0, name="etl.py#1", pandas="2.2"):
    stretch = 1 + queued / (load + clean)
    lines = (
        TaskLine(f"etl.py:{3 + moved}", "load", load * stretch, peak=10 * MiB),
        TaskLine(f"etl.py:{7 + moved}", "clean", clean * stretch, peak=peak),
    )
    one = job(cpu=load + clean, waiting=queued, started=number, lines=lines, waits=Waits(load + clean, core=queued))
    operations = (Operation("load", 200, load + clean, peak=peak),)
    return replace(one, name=name, operations=operations, program=Program("etl.py", str(number), {"pandas": pandas}))


def compared(latest):
    *earlier, last = launches([run(0), run(1), latest])
    return compare(last, earlier)


@pytest.mark.parametrize(
    ("latest", "worse", "line"),
    [
        (run(2, moved=5), (), None),
        (run(2, queued=400), (), None),
        (run(2, clean=200, moved=5), ("task_seconds",), "etl.py:12"),
        (run(2, load=250, name="etl.py#edited"), ("task_seconds",), "etl.py:3"),
        (run(2, peak=200 * MiB), ("peak_bytes",), "etl.py:7"),
    ],
)
def test_a_regression_has_its_line(latest, worse, line):
    (change,) = compared(latest).jobs
    assert (change.worse, change.line) == (worse, line) and change.usual


def test_changed_packages_are_named_as_plain_text():
    assert "pandas went from 2.2 to \\<b\\>3\\|." in as_markdown(compared(run(2, pandas="<b>3|")))


@pytest.mark.parametrize(
    ("waits", "words"),
    [
        (Waits(20, gil=138, cores=8), "make a `Client` with `n_workers=8"),
        (Waits(1, io=157, cores=8), "`num_workers=64`"),
    ],
)
def test_advice_without_a_cluster_is_in_its_own_terms(waits, words):
    (finding,) = findings(job(cpu=waits.cpu, waiting=158 - waits.cpu, waits=waits, workers=1, scheduler="threads"))
    assert words in finding.advice


@pytest.mark.parametrize(
    ("part", "prefix", "rss", "words"),
    [
        ("tasks", "finalize", GiB, "joining its final result"),
        ("results", None, GiB, "results that were held"),
        ("kept", None, GiB, "no task's or result"),
        ("tasks", "load", GiB // 2, "its process ended"),
    ],
)
def test_what_filled_a_killed_process_is_named(part, prefix, rss, words):
    tasks = (TaskMemory(prefix, "", rss),) if prefix else ()
    killed = job(state="interrupted", scheduler="threads", memory=MemorySplit(rss, GiB, 1, {part: rss}, tasks))
    assert words in reason_of(killed).headline
