"""Sums up an owner's findings of one period in one message. Every exporter of those recordings makes the same one."""

from __future__ import annotations

from dataclasses import dataclass, field
from heapq import nlargest

from dask_vitals.common.text import clock, code, count, given_name, printable, span, task_name, who
from dask_vitals.model import OF_ONE_RUN, Finding, Incident, Job, JobReport, Run, Severity, identity

KIND = "digest"
_SHOWN, _MOST_KEPT = 3, 500
_FILING_SECONDS = 60.0  # For a job that ended just in time to reach the recording.


@dataclass(frozen=True)
class Period:
    """Periods count from midnight UTC of 1 January 1970, so they need no state."""

    owner: tuple[tuple[str, str], ...]
    cluster: str  # Routes can go by it, so a digest never mixes clusters that have lasting names.
    seconds: float
    number: int

    @classmethod
    def of(cls, run: Run, when: float) -> Period:
        owner = sorted((name, printable(value, 80)) for name, value in run.owner.items() if name not in OF_ONE_RUN)
        person = run.owner.get("user") or run.owner.get("namespace")
        cluster = printable(f"{person}-*" if run.is_unnamed and person else run.cluster)
        return cls(tuple(owner), cluster, run.digest, int(when // run.digest))

    @property
    def end(self) -> float:
        return (self.number + 1) * self.seconds

    @property
    def due(self) -> float:
        return self.end + min(_FILING_SECONDS, self.seconds)

    @property
    def id(self) -> str:
        return identity(KIND, self.owner, self.cluster, self.seconds, self.number)


def _name(job: Job) -> str:
    return job.site or (task_name(job.operations[0].name) if job.operations else "a job")


@dataclass
class _Repeated:
    """One cause, in the jobs of one line."""

    report: JobReport
    finding: Finding  # The one that would save the most.
    saves: float = 0.0
    jobs: set[str] = field(default_factory=set)

    def words(self) -> str:
        job = self.report.job
        client = f" of {code(caller, 100)}" if (caller := who(job.client, job.caller)) else ""
        return (
            f"{code(_name(job), 100)}{client} could save about {span(self.saves)} in {count(len(self.jobs), 'job')}. "
            f"{self.finding.summary} {self.finding.advice}"
        )


class Digest:
    def __init__(self, period: Period) -> None:
        self.period = period
        self._found: dict[tuple[object, ...], _Repeated] = {}

    def add(self, report: JobReport, finding: Finding) -> None:
        job = report.job
        sort = finding.cause, given_name(job.client) or job.caller, _name(job)
        known = self._found.setdefault(sort, _Repeated(report, finding))
        if report.id not in known.jobs:
            known.jobs.add(report.id)
            known.saves += finding.saves
            if (finding.saves, report.id) > (known.finding.saves, known.report.id):
                known.report, known.finding = report, finding
        if len(self._found) > _MOST_KEPT:
            del self._found[min(self._found, key=lambda sort: self._found[sort].saves)]

    def message(self) -> Incident:
        best, period = nlargest(_SHOWN, self._found.values(), key=lambda one: (one.saves, one.report.id)), self.period
        until = clock(period.end, "%Y-%m-%d %H:%M UTC")
        return Incident(
            kind=KIND,
            cause="findings",
            cluster=period.cluster,
            started=period.end - period.seconds,
            duration_seconds=period.seconds,
            headline=f"{count(len(best), 'change')} would have saved about "
            f"{span(sum(one.saves for one in best))} of worker time",
            evidence="\n".join(f"{number}. {one.words()}" for number, one in enumerate(best, 1)),
            advice=f"These are from the {span(period.seconds)} until {until}. `dask-vitals jobs` has the rest.",
            severity=Severity.INFO,
            id=period.id,
            labels=dict(period.owner),
        )
