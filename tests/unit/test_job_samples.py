"""What the probes make of their samples: waits, steps, repeats and errors."""

import os
import pickle
import random
import threading
import time
from collections import Counter
from types import SimpleNamespace

import pytest
from dask._task_spec import Task, TaskRef

from dask_vitals.scheduler.core.bus import DataSent, TasksSampled
from dask_vitals.scheduler.core.fingerprints import fingerprints
from dask_vitals.scheduler.jobs.groups import Groups
from dask_vitals.scheduler.jobs.repeats import RepeatedData, RepeatedSteps
from dask_vitals.scheduler.jobs.samples import TaskSamples
from dask_vitals.scheduler.jobs.summary import outcome_of
from dask_vitals.scheduler.jobs.totals import JobTotals, job_that_ran
from dask_vitals.scheduler.tables.load_errors import differing, suspects
from dask_vitals.scheduler.taps.submissions import Submission
from dask_vitals.worker import load_errors, positions, waits
from dask_vitals.worker.cores import ThreadTimes
from tests.harness.waiting import wait_for

TOKEN = "0123456789abcdef" * 2


@pytest.mark.parametrize(
    ("own", "others", "largest"),
    [
        ((0.025, 0, 18), 0.075, "gil"),
        ((0.005, 0.045, 11), 0.09, "gil"),
        ((0.001, 0, 1), 0.099, "io"),
        ((0.01, 0, 100), 0.005, "io"),
        ((0.04, 0.06, 12), 0.1, "core"),
    ],
    ids=["the GIL", "the GIL on a busy machine", "asleep beside a busy thread", "many short reads", "a busy machine"],
)
def test_why_a_thread_was_not_computing(own, others, largest):
    parts = waits.split(0.1, ThreadTimes(*own), others, 0.005)
    assert parts.pop("timed") == pytest.approx(sum(parts.values()))
    assert max(parts, key=parts.get) == largest


def with_block(lock):
    with lock:
        pass


def acquiring(lock):
    lock.acquire()
    lock.release()


def reading(descriptor):
    os.read(descriptor, 1)


@pytest.mark.parametrize("function", [with_block, acquiring, reading])
def test_a_fused_tasks_step_and_its_lock_are_found(function):
    lock, (source, sink) = threading.Lock(), os.pipe()
    inner = Task(f"clean-{TOKEN}", function, source if function is reading else lock)
    task = Task.fuse(inner, Task(f"sum-{TOKEN}", str, TaskRef(inner.key)), key=(f"clean-sum-{TOKEN}", 7))
    expected = function.__name__, (inner.key, 7), function is not reading

    def where():
        found = positions.of_threads({thread.ident})[thread.ident]
        return found.own and (found.own[0][2], found.step, found.at_a_lock)

    with lock:
        (thread := threading.Thread(target=task, daemon=True)).start()
        wait_for(lambda: where() == expected, 30, where)
        time.sleep(0.05)  # It may not have been blocked yet.
        assert where() == expected
    os.write(sink, b"!")
    thread.join()


def test_a_name_that_the_user_chose_is_no_identity():
    assert positions.step_of([("load", 3)]) is None


def job_at(built, client="c"):
    submission = Submission({"client": client, "keys": ()}, 0)
    submission.started = submission.built = built
    job = JobTotals(1, client, f"etl.py:{built}", submission, 0)
    job.add(submission)
    job.totals("clean")
    return job


@pytest.mark.parametrize(
    ("second", "loss", "expected"),
    [
        (job_at(10), None, (1, 0)),
        (job_at(10, "other"), None, (0, 0)),
        (job_at(0), None, (0, 0)),
        (job_at(10), 5, (0, 1)),
    ],
    ids=["asked again", "by another client", "twice in one graph", "lost with a worker"],
)
def test_a_step_that_runs_again(second, loss, expected):
    steps = RepeatedSteps()
    steps.note(job_at(0), "clean", (7, "clean", 1.0, 1.0, 2.0))
    if loss:
        steps.note_loss(loss)
    steps.note(second, "clean", (7, "clean", 1.0, 11.0, 12.0))
    totals = second.operations["clean"]
    assert (totals.repeated_steps["clean"], totals.sampled["redone"]) == expected


def test_more_steps_than_are_remembered_still_give_their_share():
    steps, ids, jobs = RepeatedSteps(), random.Random(1).sample(range(2**32), 40_000), [job_at(0), job_at(10)]
    for job, numbers in zip(jobs, (ids[:20_000], ids[10_000:30_000]), strict=True):
        for number in numbers:
            steps.note(job, "clean", (number, "clean", 1.0, job.started + 1, job.started + 2))
    totals = jobs[1].operations["clean"]
    assert totals.repeated_steps["clean"] / totals.sampled["compared"] == pytest.approx(0.5, abs=0.05)


NOISE, OTHER_NOISE = (random.Random(seed).randbytes(2**21) for seed in range(2))


@pytest.mark.parametrize(
    ("first", "second", "is_resent"),
    [
        (NOISE, NOISE, True),
        (pickle.dumps(["a", NOISE]), pickle.dumps(["another key" * 9, NOISE]), True),
        (NOISE.hex().encode(), b"shifted" + NOISE.hex().encode(), True),
        (NOISE, OTHER_NOISE, False),
        (NOISE[:999] + b"B" * 2**21, OTHER_NOISE[:999] + b"B" * 2**21, False),
    ],
    ids=["the same", "inside another pickle", "text", "other data", "other data with the same padding"],
)
def test_data_that_is_sent_again(first, second, is_resent):
    sent, job = RepeatedData(), job_at(0)
    for data in (first, second):
        sent.note(DataSent("c", len(data), fingerprints([data]), 1.0, True, None))
    sent.charge(job, Submission({"client": "c", "keys": ()}, 0))
    assert (job.resent is not None) == is_resent


def test_a_sample_goes_to_the_turn_that_ran_before_the_last_one_is_found_done():
    first, second = job_at(0), job_at(10)
    first.last_stop, second.open_groups = 9.0, 1
    assert [job_that_ran([first, second], "clean", None, when) for when in (5, 12)] == [first, second]


class Group:
    name = "group"
    prefix, start, stop, nbytes_total, dependencies = SimpleNamespace(name="clean"), 0.0, 0.0, 0, ()

    def __init__(self):
        self.states, self._all_durations_us, self._types = Counter(processing=12), Counter(), Counter()

    def __len__(self):
        return 12

    def finish(self):
        self._all_durations_us["compute"] += 12e6
        self._types["float"] += 12


def test_two_turns_that_reuse_a_group_each_get_their_own_tasks():
    group, turns = Group(), [job_at(0), job_at(10)]
    groups = Groups(SimpleNamespace(tasks={"key": SimpleNamespace(group=group)}))
    for turn, fresh in zip(turns, ([group], []), strict=True):
        groups.adopt(turn, SimpleNamespace(new_groups=fresh, new_tasks=len(fresh), sample=["key"]))
        group.finish()
    group.states.clear()
    list(groups.settle(0.0))
    assert [turn.finished_tasks for turn in turns] == [12, 12]


@pytest.mark.parametrize(("lost_workers", "seconds"), [(1, 24), (0, 12)])
def test_a_group_that_runs_again_after_a_workers_loss_counts_again(lost_workers, seconds):
    group, job, groups = Group(), job_at(0), Groups(None)
    groups.adopt(job, SimpleNamespace(new_groups=[group], new_tasks=1))
    group.states.clear()
    for _ in range(2):
        group.finish()
        list(groups.settle(0.0))
        job.lost_workers = lost_workers
    assert (job.busy_seconds, job.open_groups) == (seconds, 0)


@pytest.mark.parametrize(
    ("source", "module", "name"),
    [
        ("import tidal_tools", "tidal_tools", None),
        ("from json import secret", "json", "secret"),
        (r"import pickle; pickle.loads(b'cjson\nsecret\n.')", "json", "secret"),
        ("raise ValueError('private')", None, None),
    ],
)
def test_a_load_error_gives_only_names(source, module, name):
    with pytest.raises((ImportError, AttributeError, ValueError)) as raised:
        exec(source)
    assert load_errors.describe(raised.value) == {"exception": raised.typename, "module": module, "name": name}


def test_only_versions_that_could_be_the_cause_are_named():
    theirs = {"packages": {"python": "3.11.7.final.0", "numpy": "1.26.4", "pandas": "2.1.0", "dask": "2025.1.0"}}
    ours = {"packages": {"python": "3.11.9.final.0", "numpy": "2.2.0", "pandas": "2.2.0", "dask": "2026.1.0"}}
    assert differing(suspects("numpy._core"), theirs, ours) == {"numpy": ("1.26.4", "2.2.0")}
    assert differing(suspects("tidal_tools"), theirs, ours) == {}
    assert differing(suspects(None), theirs, ours) == {"dask": ("2025.1.0", "2026.1.0")}


def test_a_line_keeps_the_time_of_more_futures_than_there_are_places():
    job, samples, own = job_at(0), TaskSamples(None), (("etl.py", 7, "clean"),)
    for number in range(200):
        places = ((own, None, f"clean-{number:032x}", 0.5, 0.0),)
        samples.add(TasksSampled("clean", None, 1, 2, {"located": 0.5}, places, (), (0, 1), {}))
    list(samples.take([job]))
    assert sum(seconds for seconds, _ in job.operations["clean"].places.values()) == 100


@pytest.mark.parametrize(("was_fetched", "outcome"), [(True, "finished"), (False, "cancelled")])
def test_a_job_whose_results_were_fetched_has_finished_whatever_was_counted(was_fetched, outcome):
    job = job_at(0)
    job.tasks, job.finished_tasks, job.computed, job.was_fetched = 360, 92, 2.0, was_fetched
    assert outcome_of(job, "running") == outcome
