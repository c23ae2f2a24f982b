"""Which jobs that did not finish are worth a message."""

from __future__ import annotations

from dask_vitals.common.text import count
from dask_vitals.model import LONG_JOB_SECONDS, GivenUp, Incident, Job, JobEnd, JobFailure, Kind, Library, Outcome, Run
from dask_vitals.reader.diagnosis import phrases, reasons
from dask_vitals.reader.diagnosis.diagnoser import Alert, Diagnoser, Verdict, unless


def _why_minor(job: Job, end: JobEnd) -> str:
    if end.lost_a_worker or (end.ended_program and not end.is_attended and end.given_up != GivenUp.INTERRUPT):
        return ""
    if job.duration < LONG_JOB_SECONDS:
        return "It ran for under a minute, and someone saw it end."
    if job.state == Outcome.CANCELLED:
        is_meant = end.given_up not in (GivenUp.VANISHED, GivenUp.LOST_DATA)
        return unless(not is_meant, "Its client gave it up on purpose.")
    # A watched client would have said if one of its waits had raised.
    was_handled = job.library == Library.FUTURES and end.is_attended is not None and end.exception is None
    return unless(not (was_handled and job.finished_tasks > end.failed_tasks), "Its program went on past those errors.")


def diagnose(run: Run, failure: JobFailure) -> list[Incident]:
    job = failure.record
    if job.end is None or (reason := reasons.reason_of(job)) is None:
        return []
    evidence = reason.evidence
    if job.end.ended_program:
        evidence += " That ended its program."
    if job.end.lost_a_worker:
        evidence += f" Before that, {count(job.lost_workers, 'worker')} had left with its work."
    evidence += phrases.came_from(job.client)
    verdict = Verdict(reason.headline, evidence, reason.advice, _why_minor(job, job.end), cause=reason.cause)
    # The loss of a worker takes longer to be told, and its message would say more.
    facts = {
        "settled": not job.end.lost_a_worker,
        "site": job.site,
        "task_site": reason.task_site,
        "built_at": reason.built_at,
        "subject": reason.exception,
    }
    return [DIAGNOSER.incident(run, failure, verdict, client=job.client, tasks=job.tasks, **facts)]


DIAGNOSER = Diagnoser(
    Kind.JOB_FAILURE,
    causes=reasons.CAUSES,
    episodes={JobFailure: diagnose},
    alerts=(Alert("DaskJobFailed", "A job did not finish, and nobody may have seen it.", "jobs"),),
    sent="It ended an unattended program, had run for a minute, or had lost a worker.",
    patience=lambda failure: 30.0,
)
