from collections import deque
from dataclasses import replace
from types import SimpleNamespace

import pytest

from dask_vitals.common.host import slurm
from dask_vitals.model import DeathRecord, Interruption, Liveness, LiveState, MiB, Recording, Status
from dask_vitals.reader.diagnosis import diagnose, workers
from dask_vitals.scheduler.symptoms.interruptions import ProgressSample, will_be_cut_short
from dask_vitals.scheduler.taps.retirements import Retirements
from tests.unit.facts import RUN
from tests.unit.test_workers import left

JOB = replace(RUN, labels={"slurm_job": "4711"})


def test_squeues_lines():
    listing = "1|RUNNING|None|900|10:00\n2|COMPLETING|TimeLimit|800|1:00\n3|RUNNING|None|999|UNLIMITED\nan error\n"
    found = {job: (state.ending, state.end_time) for job, state in slurm.parse(listing).items()}
    assert found == {"1": ("unknown", 900), "2": ("walltime", 800), "3": ("unknown", 0)}


@pytest.mark.parametrize(
    ("queue", "restarts", "accounting", "ending"),
    [
        ("PENDING|BeginTime|900|10:00|1", 0, "", "requeued"),
        ("COMPLETING|None|900|10:00|1", 0, "7|RUNNING", "requeued"),
        ("RUNNING|None|900|10:00|1", 0, "7|REQUEUED\n7|RUNNING", "requeued"),
        ("PENDING|BeginTime|900|10:00|1", 0, "7|PREEMPTED\n7|PENDING", "preempted"),
        ("PENDING|BeginTime|900|10:00|2", 1, "7|PREEMPTED\n7|NODE_FAIL\n7|PENDING", "node_failure"),
        ("PENDING|BeginTime|900|10:00|2", 1, "7|PREEMPTED\n7|RUNNING", "requeued"),
        ("RUNNING|None|900|10:00|1", 1, "7|PREEMPTED\n7|RUNNING", "unknown"),
        ("TIMEOUT|TimeLimit|900|10:00|1", 1, "7|PREEMPTED\n7|TIMEOUT", "walltime"),
    ],
)
def test_a_requeue_is_of_the_run_that_the_worker_was_in(monkeypatch, queue, restarts, accounting, ending):
    monkeypatch.setattr(slurm, "_run", lambda program, *_: f"7|{queue}|" if program == "squeue" else accounting)
    assert slurm.endings({"7": restarts}) == {"7": ending}


@pytest.mark.parametrize(
    ("left_seconds", "unfinished", "per_second", "watched", "warns"),
    [
        (300, 500, 1, 100, True),
        (300, 500, 0, 100, True),
        (300, 500, 5, 100, False),
        (300, 500, 0, 2, False),
        (1000, 5000, 1, 100, False),
        (-5, 500, 1, 100, False),
    ],
)
def test_a_warning_comes_only_for_work_that_will_not_finish(left_seconds, unfinished, per_second, watched, warns):
    now = 3600 - left_seconds
    looks = deque([ProgressSample(now - watched, 0, 0), ProgressSample(now, unfinished, per_second * watched)])
    assert will_be_cut_short(looks, 0, 3600) is warns


@pytest.mark.parametrize(
    ("stopped", "time", "walltime", "expected"),
    [
        (False, 950, 1000, "walltime warning"),
        (True, 1020, 1000, "walltime critical"),
        (True, 900, 1000, "unknown info"),
        (True, 5000, 1000, "unknown info"),
        (True, 100, 0, "unknown info"),
    ],
)
def test_a_stop_is_a_walltime_only_at_that_time(stopped, time, walltime, expected):
    end = Interruption(1, time, 0.0, False, 500, stopped, walltime)
    [found] = diagnose(Recording(JOB, Status(time, closed=True), episodes=(end,)), Liveness(False))
    assert f"{found.kind} {found.cause} {found.severity}" == f"interrupted {expected}"
    assert ("SLURM job 4711" in found.evidence) is (found.cause == "walltime")


@pytest.mark.parametrize(
    ("time", "tasks", "liveness", "expected"),
    [
        (1010, 500, Liveness(False), "interrupted critical"),
        (1010, 500, Liveness(True, unheard=130), "interrupted critical"),
        (1010, 0, Liveness(False), "interrupted info"),
        (900, 500, Liveness(False), "death critical"),
        (1010, 500, Liveness(False, death_record=DeathRecord(1011, oom_killed=True)), "oom_kill critical"),
    ],
)
def test_a_walltime_explains_a_death_unless_something_else_does(time, tasks, liveness, expected):
    status = Status(time, values={"walltime_timestamp_seconds": 1000}, tables={"tasks": {"queued": tasks}})
    [found] = diagnose(Recording(JOB, status, LiveState(time, 100 * MiB)), liveness)
    assert f"{found.kind} {found.severity}" == expected


@pytest.mark.parametrize(
    ("ending", "facts", "expected"),
    [
        ("walltime", {}, "walltime warning"),
        ("walltime", {"lost_work": False, "workers_after": 0}, "walltime warning"),
        ("walltime", {"lost_work": False, "workers_after": 7}, "walltime info"),
        ("preempted", {}, "many_at_once warning"),
        ("node_failure", {"lost_work": False}, "many_at_once warning"),
        ("requeued", {"lost_work": False}, "many_at_once warning"),
        ("memory", {}, "many_at_once warning"),
        ("unknown", {}, "many_at_once warning"),
        ("cancelled", {"lost_work": False, "workers_after": 0}, "many_at_once info"),
    ],
)
def test_workers_that_slurm_ended(ending, facts, expected):
    jobs = {"batch_jobs": {"4711": ending}, "batch_endings": {ending: 4}}
    [found] = workers.diagnose(RUN, left({"signal": 4}, at_once=4, **jobs, **facts))
    assert f"{found.cause} {found.severity}" == expected
    assert "SLURM job 4711" in found.summary


@pytest.mark.parametrize(("at_walltime", "cause"), [(1, "many_at_once"), (4, "many_at_once"), (7, "walltime")])
def test_one_jobs_walltime_does_not_explain_the_loss_of_others(at_walltime, cause):
    endings = {"walltime": at_walltime, "unknown": 8 - at_walltime}
    loss = left({"unknown": 8}, at_once=8, batch_jobs={"1": "walltime", "2": "unknown"}, batch_endings=endings)
    assert workers.diagnose(RUN, loss)[0].cause == cause


def test_scaling_down_a_job_covers_its_workers_and_no_others():
    names = {"a": "SLURMCluster-1", "b": "SLURMCluster-2-0", "c": "SLURMCluster-10", "d": "SLURMCluster-3-1"}
    connected = {address: SimpleNamespace(address=address, name=name) for address, name in names.items()}
    scheduler = SimpleNamespace(workers=connected, handlers={"retire_workers": lambda **_: "answer"})
    (retirements := Retirements(scheduler)).install()
    assert scheduler.handlers["retire_workers"](workers=["SLURMCluster-1", "SLURMCluster-2"]) == "answer"
    assert [address for address in names if retirements.was_planned(address)] == ["a", "b"]
