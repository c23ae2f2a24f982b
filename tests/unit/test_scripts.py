"""What ``run`` says of a script outside its jobs."""

import dask.local
import distributed
import pytest

from dask_vitals.local import tasks
from dask_vitals.local.main_thread import place_of
from dask_vitals.model import GiB, Reason, Script, ScriptLine, ScriptPlace
from dask_vitals.reader.diagnosis.scripts import ending, outside_jobs
from dask_vitals.worker.frames import of_an_error

TOP = ("/home/etl.py", 9, "<module>")
OWN = ScriptPlace("etl.py:9", "<module>")


@pytest.mark.parametrize(
    ("below", "place"),
    [
        ([], OWN),
        ([("/env/site-packages/pandas/io.py", 1, "read_csv")], ScriptPlace("etl.py:9", "<module>", "pandas.read_csv")),
        ([(dask.base.__file__, 1, "compute")], ScriptPlace("etl.py:9", "<module>", "compute", is_in_dask=True)),
        (
            [(distributed.lock.__file__, 1, "acquire"), (distributed.utils.__file__, 1, "wait")],
            ScriptPlace("etl.py:9", "<module>", "lock", True, True),
        ),
        ([(distributed.client.__file__, 1, "gather")], None),
        ([(dask.local.__file__, 1, "get_async"), ("/home/etl.py", 3, "clean")], None),
        ([("<frozen importlib._bootstrap>", 1, "_load"), ("/home/tools.py", 3, "<module>")], None),
    ],
)
def test_only_what_is_no_job_and_no_import_has_a_place(below, place):
    assert place_of([TOP, *below]) == place


@pytest.mark.parametrize(("text", "eager_at"), [("delayed(io.load(day))", "etl.py:1"), ("delayed(sum)(load(1))", None)])
def test_a_call_inside_delayed_is_told_from_its_arguments(tmp_path, text, eager_at):
    (script := tmp_path / "etl.py").write_text(text)
    assert place_of([(str(script), 1, "<module>"), (str(script), 7, "load")]).eager_at == eager_at


@pytest.mark.parametrize(
    ("own", "waited", "ran", "is_said"), [(50, 5, 5, True), (10, 45, 45, False), (35, 0, 35, False)]
)
def test_time_counts_if_it_is_long_and_no_job_ran_meanwhile(own, waited, ran, is_said):
    said = outside_jobs(Script(lines=(ScriptLine(OWN, own),), in_jobs=waited), 60, ran)
    assert "50 s of its 60 s outside any job, above all at `etl.py:9`" in said[0] if is_said else said is None


@pytest.mark.parametrize(("held", "words"), [(7 * GiB, "held 7.0 GiB of 8.0 GiB"), (GiB, "It was stopped")])
def test_a_kill_is_put_down_to_memory_only_if_that_was_short(held, words):
    assert words in ending(Script(last=OWN, rss=held, memory_limit=8 * GiB), [], was_killed=True)[0]


def test_an_ending_that_a_job_has_explained_is_not_said_again():
    script, reason = Script(last=OWN, exception="KeyboardInterrupt"), Reason("cancelled", "", "", "", site="etl.py:9")
    assert ending(script, [], was_killed=False) and ending(script, [reason], was_killed=False) is None


def test_tasks_that_wait_in_a_batch_share_their_pools_time(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(tasks, "monotonic", lambda: now[0])
    timer = tasks.PoolTimer(2)
    for key in range(12):
        timer.start(key)
    now[0] = 6.0
    assert [timer.end(key).seconds for key in range(12)] == [1.0] * 12


@pytest.mark.parametrize("file", ["pyarrow/error.pxi", "pandas/_libs/index.pyx", "index.pyx"])
def test_a_librarys_compiled_code_is_no_line_of_the_users(file):
    assert of_an_error([(file, 89, "check_status"), TOP])["own"] == [TOP]
