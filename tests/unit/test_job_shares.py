"""Two jobs in one task group, whose tasks take turns on two workers."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest

from dask_vitals.scheduler.core.bus import WorkerPeaked
from dask_vitals.scheduler.jobs.groups import Groups, GroupTotals
from dask_vitals.scheduler.jobs.peaks import TaskPeaks
from dask_vitals.scheduler.jobs.totals import JobTotals, OperationTotals
from dask_vitals.scheduler.taps.submissions import Submission

HEARTBEAT = 0.5


class Group:
    name = "group"
    prefix, start, stop = SimpleNamespace(name="burn"), 0.0, 0.0
    nbytes_total = 0

    def __init__(self):
        self._all_durations_us, self._types = Counter(), Counter()

    def __len__(self):
        return 0


@pytest.mark.parametrize("seed", range(3))
def test_the_job_with_the_shorter_tasks_gets_its_share(seed):
    chance, group, submission = random.Random(seed), Group(), Submission({"client": "c", "keys": ()}, 0)
    small, large = (JobTotals(number, "c", None, submission, 0) for number in range(2))
    claim, events, burnt = GroupTotals(group, small, True), [], Counter()
    claim.owners[large] = 0.0
    for _ in range(2):
        now, beat = 0.0, chance.random() * HEARTBEAT
        for book in chance.choices([small, large], k=2000):
            now += (seconds := chance.uniform(0.8, 1.2) * (0.2 if book is small else 0.6))
            while beat < now:
                events.append((beat + HEARTBEAT, book, 0.0))  # It is read after the tasks that end meanwhile.
                beat += HEARTBEAT
            events.append((now, book, seconds))
            burnt[book] += seconds
    for _, book, finished in sorted(events, key=lambda event: event[0]):
        if finished:
            group._all_durations_us["compute"] += finished * 1e6
            group._types["float"] += 1
            Groups(None)._share_out(claim, 0.0, 0.0)
        else:
            claim.owners[book] += HEARTBEAT
    assert [book.busy_seconds for book in burnt] == pytest.approx(list(burnt.values()), rel=0.05)


def test_a_job_waits_only_for_a_peak_that_will_come():
    peaks, job = TaskPeaks(), JobTotals(1, "c", None, Submission({"client": "c", "keys": ()}, 0), 0)
    job.operations |= {"tiny": OperationTotals(tasks=1000, seconds=1), "load": OperationTotals(tasks=1, seconds=1)}
    assert not peaks.is_due_for(job)
    peaks.note_report(WorkerPeaked(0, 0, {}))
    assert peaks.is_due_for(job)
    job.operations["load"].peak = 0
    assert not peaks.is_due_for(job)
