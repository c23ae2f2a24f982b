"""A scheduled program that gets worse is one message, and one that only varies is none."""

import time
from dataclasses import replace

import pytest

from dask_vitals.common.recording import layout
from dask_vitals.exporter.collector import FleetCollector
from dask_vitals.model import GiB, OpenJobs, Status
from dask_vitals.reader.diagnosis.regressions import Programs
from dask_vitals.reader.observe.fleet import Fleet
from dask_vitals.reader.observe.survey import survey
from tests.harness.recordings import WrittenRun, metrics_of, writer_in
from tests.unit.facts import RUN
from tests.unit.test_comparison import run


def nightly(number, times=1.0, share=0.3, queued=0.0, is_attended=False):
    job = run(number, clean=150 * times - 100, queued=queued)
    memory = {"near_peak": int(share * GiB), "near_fatal": GiB}
    program = replace(job.program, is_attended=is_attended)
    return replace(job, duration=20 * times + queued / 8, program=program, **memory)


def told(jobs):
    programs = Programs()
    for job in reversed(jobs):
        programs.add(RUN, job)
    return [(incident.cause, incident.started) for _, incident in programs.take()]


@pytest.mark.parametrize(
    ("times", "nights"),
    [((1, 1, 1, 2, 2, 2), [3]), ((1, 1, 2, 2, 2, 5), [2, 5]), ((1, 2), []), ((1, 2, 1, 1, 2), []), ((1, 1, 1.4), [])],
)
def test_a_slowdown_is_told_once(times, nights):
    assert told([nightly(*night) for night in enumerate(times)]) == [("slower_than_usual", night) for night in nights]


def test_a_busy_machine_and_a_program_at_a_terminal_are_not_told():
    assert told([nightly(0), nightly(1), nightly(2, queued=600)]) == []
    assert told([nightly(number, times, is_attended=True) for number, times in enumerate((1, 1, 3))]) == []


@pytest.mark.parametrize(
    ("shares", "nights"),
    [((0.4, 0.5, 0.6, 0.7, 0.8), [2]), ((0.85, 0.85, 0.86), []), ((0.1, 0.2, 0.3), []), ((0.5, 0.53, 0.56), [])],
)
def test_memory_that_is_on_course_for_its_limit_is_told_once(shares, nights):
    jobs = [nightly(number, share=share) for number, share in enumerate(shares)]
    assert told(jobs) == [("near_memory_limit", night) for night in nights]


def test_a_restarted_exporter_does_not_send_an_old_one_again(tmp_path):
    run = WrittenRun(tmp_path, "etl")
    for number, times in enumerate((1, 1, 3)):
        job = replace(nightly(number, times), id=number, started=time.time() - 86400 * (4 - number))
        run.writer.write(layout.JOBS, job)
    run.writer.write(layout.OPEN_JOBS, OpenJobs(filed=3))
    (collector := FleetCollector(Fleet(lambda: [tmp_path]))).refresh()
    assert metrics_of(collector).all("incident_message") == []
    assert [incident.kind for incident in survey(tmp_path, jobs=True).incidents if incident.job] == ["regression"]


def test_the_exporter_and_explain_give_the_same_one_message(tmp_path):
    for number, times in enumerate((1, 1, 3)):
        writer = writer_in(tmp_path, f"night{number}", cluster="etl")
        writer.write(layout.JOBS, replace(nightly(number, times), started=time.time() - 200 + 60 * number))
        writer.write(layout.OPEN_JOBS, OpenJobs(filed=1))
        writer.write(layout.STATUS, Status(time.time(), closed=True))
        writer.close()
    (collector := FleetCollector(Fleet(lambda: [tmp_path]))).refresh()
    (message,), (incident,) = metrics_of(collector).all("incident_message"), survey(tmp_path, jobs=True).incidents
    assert message.labels["headline"] == incident.headline and incident.outcome == "sent"
    assert incident.headline == "a job of `etl.py` took 60 s, and usually takes 20 s, at `etl.py:7`"
