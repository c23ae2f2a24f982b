"""Which reason a job gets, and whether its failure is sent."""

import pytest

from dask_vitals.model import Failure, GivenUp, Job, JobEnd, JobFailure, Raiser
from dask_vitals.reader.diagnosis.job_failures import diagnose
from dask_vitals.reader.diagnosis.reasons import reason_of
from tests.harness.recordings import run_named

OLD_PANDAS = {"pandas": ("1.5.0", "2.2.0")}


def ended(seconds=5.0, library="dask.dataframe", **end):
    state = "failed" if "failure" in end else "cancelled"
    return Job(1, 0.0, seconds, state, site="etl.py:9", library=library, tasks=7, finished_tasks=3, end=JobEnd(**end))


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        ({"failure": Failure(Raiser.TASK, "ValueError"), "versions": OLD_PANDAS}, "task_error"),
        (
            {"failure": Failure(Raiser.TASK, "AttributeError", known_to_client="numpy"), "versions": OLD_PANDAS},
            "task_error",
        ),
        (
            {"failure": Failure(Raiser.TASK, "AttributeError", known_to_client="pandas"), "versions": OLD_PANDAS},
            "version_mismatch",
        ),
        ({"failure": Failure(Raiser.SCHEDULER, "NoValidWorkerError")}, "unmet_requirement"),
        ({"failure": Failure("something new", "OddError")}, "unknown"),
        ({}, "unknown"),
    ],
)
def test_a_cause_needs_evidence_that_fits(end, cause):
    reason = reason_of(ended(**end))
    assert reason.cause == cause and "3 of its 7 tasks" in reason.summary and reason.advice


ERROR = Failure(Raiser.TASK, "ValueError")


@pytest.mark.parametrize(
    ("job", "is_sent"),
    [
        (ended(failure=ERROR, is_attended=True), False),
        (ended(failure=ERROR, is_attended=True, ended_program=True), False),
        (ended(failure=ERROR, is_attended=False, ended_program=True), True),
        (ended(90, failure=ERROR, is_attended=True), True),
        (ended(90, given_up=GivenUp.CANCEL), False),
        (ended(90, given_up=GivenUp.VANISHED), True),
        (ended(given_up=GivenUp.INTERRUPT, ended_program=True), False),
        (ended(given_up=GivenUp.INTERRUPT, lost_a_worker=True), True),
    ],
)
def test_only_what_nobody_saw_or_meant_is_sent(job, is_sent):
    (incident,) = diagnose(run_named(), JobFailure(1, 0.0, 0.0, False, job))
    assert (incident.severity != "info") == is_sent
