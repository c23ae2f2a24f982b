"""The series about jobs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dask_vitals.common.text import printable, span, task_name, who
from dask_vitals.exporter.readings import Numbers
from dask_vitals.model import Cause, Finding, Incident, Outcome, Part, Use
from dask_vitals.reader.diagnosis.jobs.history import with_incidents
from dask_vitals.reader.observe.joblog import MOST_LISTED, JobLog

_STATES = tuple(outcome for outcome in Outcome if outcome != Outcome.RUNNING)


def job_numbers(logs: Sequence[JobLog], incidents: Iterable[Incident] = ()) -> Numbers:
    """The newest run comes first. A short-lived cluster's last jobs must outlast it, to be scraped at all."""
    newest = logs[0]
    numbers: Numbers = {
        "jobs_running": {(): newest.running},
        "jobs_total": {(state,): newest.states[state] for state in _STATES},
        "job_reasons_total": {(str(cause),): total for cause, total in {Cause.UNKNOWN: 0, **newest.reasons}.items()},
        "job_findings_total": {(): newest.findings},
        "job_phase_seconds_total": {(part,): newest.parts[part] for part in Part},
        "job_worker_seconds_total": {(use,): newest.uses[use] for use in Use},
        "job_start_timestamp_seconds": {},
        "job_duration_seconds": {},
    }
    latest = sorted((account for log in logs for account in log.latest), key=lambda a: -a.job.started - a.job.duration)
    for account in with_incidents(latest[:MOST_LISTED], incidents):
        job = account.job
        found: list[Finding | Incident] = [*account.findings, *account.incidents[:1]]
        advice = [one.advice for one in (account.reason, *found) if one]
        labels = (
            *(account.id, who(job.client, job.caller), printable(job.site or "", 100)),
            *(printable(job.state), str(job.tasks), task_name(job.operations[0].name) if job.operations else ""),
            *(" ".join(finding.summary for finding in found), " ".join(dict.fromkeys(advice))),
            account.reason.summary if account.reason else "",
            ", ".join(printable(f"{one.site} {one.function} {span(one.seconds)}", 100) for one in job.lines[:3]),
        )
        numbers["job_start_timestamp_seconds"][labels] = job.started
        numbers["job_duration_seconds"][labels] = job.duration
    return numbers
