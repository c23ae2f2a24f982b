"""The jobs of one run, for the exporter: totals, and the latest few in full."""

from __future__ import annotations

from collections import Counter, defaultdict, deque

from dask_vitals.common.capped import CappedDict
from dask_vitals.model import JobReport, Outcome
from dask_vitals.reader.diagnosis.jobs.history import History
from dask_vitals.reader.observe.run import ObservedRun, cut_short

MOST_LISTED = 5
_LISTED_FROM_SECONDS = 1.0
_MOST_COUNTED = 2000  # More than a recording holds, should it be read again.


class JobLog:
    def __init__(self) -> None:
        self.states: Counter[str] = Counter()
        self.reasons: Counter[str] = Counter()
        self.parts: defaultdict[str, float] = defaultdict(float)
        self.uses: defaultdict[str, float] = defaultdict(float)
        self.latest: deque[JobReport] = deque(maxlen=MOST_LISTED)
        self.running = self.findings = 0
        self._counted: dict[int, None] = CappedDict(_MOST_COUNTED)
        self._status: object = None
        self._closed = False

    def update(self, observed: ObservedRun, cluster: str, history: History) -> list[JobReport]:
        """Return the jobs that have ended. They are written with the status, so there is nothing to read in between."""
        if self._closed or (observed.recording.status is self._status and not observed.over):
            return []
        self._status, self._closed = observed.recording.status, observed.over
        ended, still_open = observed.reader.read_jobs()
        self.running = 0 if observed.over else sum(job.state == Outcome.RUNNING for job in still_open)
        ended = sorted(ended, key=lambda job: job.started) + [cut_short(job) for job in still_open if observed.over]
        found = []
        for job in ended:
            if job.id not in self._counted:
                found.append(history.account(observed.run.id, cluster, job))
                self._count(found[-1])
        return found

    def reopen(self) -> None:
        self._status, self._closed = None, False

    def _count(self, account: JobReport) -> None:
        job = account.job
        self._counted[job.id] = None
        self.states[job.state] += 1
        if account.reason:
            self.reasons[account.reason.cause] += 1
        self.findings += len(account.findings)
        for totals, seconds in ((self.parts, job.parts), (self.uses, job.uses)):
            for name, amount in seconds.items():
                totals[name] += max(0.0, amount)
        if job.duration >= _LISTED_FROM_SECONDS or job.state == Outcome.FAILED:
            self.latest.append(account)
