import json
import time
from dataclasses import replace

import pytest
from click.testing import CliRunner

from dask_vitals.commands.cli import main
from dask_vitals.common.recording import layout
from dask_vitals.model import GiB, Job, MiB, OpenEpisodes, OpenJobs, Operation, Status
from dask_vitals.reader.diagnosis.jobs.findings import findings
from dask_vitals.reader.diagnosis.jobs.history import accounts
from dask_vitals.reader.observe.survey import survey
from tests.harness.recordings import SAMPLES, rise, unpack, writer_in


def job(seconds=20.0, tasks=200, cpu=150.0, waiting=0.0, longest=1.0, parts=None, uses=None, **facts):
    """By default a sound one, on four workers of two threads."""
    parts = {"compute": seconds} | (parts or {})
    facts = {"workers": 4, "threads": 8, "at_once": {"8": seconds}, "site": "etl.py:3", "state": "finished"} | facts
    uses = {"cpu": cpu, "waiting": waiting} | (uses or {})
    had = facts.pop("mean_threads", facts["threads"]) * seconds - facts.get("others_seconds", 0)
    return Job(
        id=1,
        started=facts.pop("started", 0.0),
        duration=sum(parts.values()),
        tasks=tasks,
        finished_tasks=tasks,
        parts=parts,
        uses=uses | {"idle": max(0, had - sum(uses.values()))},
        operations=(Operation(facts.pop("name", "load"), tasks, cpu + waiting, longest),),
        **facts,
    )


CHAIN = {"cpu": 19.5, "at_once": {"1": 20.0}}
SPILL = {"cpu": 60, "uses": {"spill": 70}, "spilled_bytes": 8 * GiB, "worker_limit": GiB, "worker_held": 3 * GiB}
CASES = {
    "sound": (job(), None, ""),
    "tiny tasks": (job(tasks=20_000, cpu=2, library="dask.array"), "tiny_tasks", "each chunk 600 times as large"),
    "tiny, but quick": (job(seconds=1.2, tasks=1000, cpu=0.1), None, ""),
    "tiny, and the time went to waiting for workers": (job(1, 1000, 0.1, parts={"waiting": 60}), None, ""),
    "tiny, behind another job": (job(tasks=2000, cpu=2, others_seconds=150), None, ""),
    "a chain": (job(**CHAIN), "idle_workers", "1 worker would have done as well as 4"),
    "a chain, as measured": (job(**CHAIN, narrow_seconds=140), "idle_workers", "1.0 of 8 threads"),
    "a cluster that grew at the end": (job(**CHAIN, mean_threads=1.2), None, ""),
    "idle threads while tasks were ready": (job(**CHAIN, narrow_seconds=2), None, ""),
    "workers paused or died": (job(**CHAIN, disturbed=True), None, ""),
    "a chain on one thread": (job(**CHAIN, workers=1, threads=1), None, ""),
    "a chain beside another job": (job(**CHAIN, others_seconds=130), None, ""),
    "wide, then narrow": (job(cpu=76, at_once={"8": 8, "1": 12}, longest=0.5), "idle_workers", "too narrow"),
    "one large partition": (job(cpu=50, longest=18, library="dask.dataframe"), "skew", "repartition"),
    "one long task that others hide": (job(longest=18), None, ""),
    "spill": (job(**SPILL), "spill", 'memory_limit="5.0 GiB"'),
    "a little spill": (job(uses={"spill": 1}, spilled_bytes=100 * MiB), None, ""),
    "transfer": (job(cpu=60, uses={"transfer": 80}), "transfer", "from other workers"),
    "a large result": (job(parts={"result_gather": 30}, bytes_out=4 * GiB), "transfer", "Fetching 4.0 GiB"),
    "a large graph": (job(parts={"graph_receive": 30}, bytes_in=4 * GiB), "transfer", "Sending its graph"),
    "sleeping": (job(cpu=1, waiting=155), "not_on_cpu", "threads_per_worker=16"),
    "sleeping, one task for each thread": (job(tasks=8, cpu=1, waiting=155, longest=20), None, ""),
    "sleeping, or another job's tasks were": (job(cpu=1, waiting=155, estimated=("worker_seconds",)), None, ""),
    "the GIL": (job(cpu=78, waiting=78), "not_on_cpu", "n_workers=8, threads_per_worker=1"),
    "more threads than cores": (job(cpu=78, waiting=78, cores=4), None, ""),
    "a busy machine": (job(cpu=60, waiting=96, workers=8), None, ""),
    "failed": (job(**CHAIN, state="failed"), "idle_workers", "1 worker would have done as well as 4"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_job_gets_its_finding_and_no_other(name):
    record, cause, words = CASES[name]
    found = list(findings(record))
    assert [finding.cause for finding in found] == ([cause] if cause else [])
    assert words in " ".join(f"{finding.summary} {finding.advice}" for finding in found)


@pytest.mark.parametrize(
    ("last", "words"),
    [
        (job(40, cpu=310), "CPU went from 150 s to 5 min"),
        (job(parts={"waiting": 25}), "What grew is waiting for workers"),
        (job(40, 400, 300), "400 tasks, and usually 200"),
        (job(40, workers=2, threads=4), "4 threads, and usually 8"),
        (job(24, cpu=180), None),
        (job(40, cpu=310, site="other.py:1"), None),
        (job(40, cpu=310, name="train"), None),
        (job(40, 400, 300, submissions=2), None),
    ],
)
def test_a_job_is_compared_with_earlier_runs_of_its_line(last, words):
    runs = [(f"run-{n}", "etl", replace(one, started=n)) for n, one in enumerate([job(), job(21), job(19), last])]
    found = [finding for account in accounts(reversed(runs)) for finding in account.findings]
    assert [finding.cause for finding in found] == ["slower_than_usual"] * bool(words)
    assert not words or words in found[0].summary


def test_jobs_push_out_neither_incidents_nor_longer_jobs(tmp_path):
    writer = writer_in(tmp_path)
    writer.write(layout.EPISODES, rise(1))
    writer.write(layout.OPEN, OpenEpisodes(ended=1))
    writer.write(layout.JOBS, job())
    for number in range(2, 1000):
        writer.write(layout.BRIEF_JOBS, replace(job(0.1), id=number))
    writer.write(layout.OPEN_JOBS, OpenJobs(filed=999))
    writer.write(layout.STATUS, Status(time.time(), closed=True))
    writer.close()
    found = survey(tmp_path, jobs=True)
    assert (len(found.incidents), len(found.accounts), found.problems) == (1, 1 + layout.BRIEF_JOBS.cell_count, [])
    assert writer.path.stat().st_size <= layout.JOBS.end <= 18 * MiB


def test_a_recording_from_before_jobs_has_none(tmp_path):
    result = CliRunner().invoke(main, ["jobs", str(unpack(SAMPLES / "format-1.vitals.gz", tmp_path)), "--json"])
    assert (result.exit_code, json.loads(result.stdout), result.stderr) == (0, {"jobs": []}, "")


def test_names_in_the_table_of_jobs_stay_text(tmp_path):
    writer = writer_in(tmp_path)
    writer.write(layout.JOBS, job(**CHAIN, client="[red]\x1b[2J", site="\x1b]0;x\x07.py:1"))
    writer.write(layout.STATUS, Status(time.time(), closed=True))
    writer.close()
    output = CliRunner().invoke(main, ["jobs", str(tmp_path)]).output
    assert "[red]?[2J" in output
    assert "\x1b" not in output
    assert "1 job in 1 recording, 1 with a reason or findings." in output
