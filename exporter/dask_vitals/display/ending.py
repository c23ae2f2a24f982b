"""The one screen that ``dask-vitals run`` ends with."""

from __future__ import annotations

import signal
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from heapq import nlargest

from dask_vitals.common.text import count, printable, size, span
from dask_vitals.display import jobs
from dask_vitals.model import Finding, FindingCause, Incident, Job, JobReport, Kind, Script
from dask_vitals.reader.diagnosis import scripts

_MOST_LINES, _MOST_SAID = 5, 3
_LEAST_CORE_HOURS = 0.00005  # Less would read as none.
_SIGKILL = 9  # Windows has no name for it.


def _how(status: int) -> str:
    if status < 0:
        return f"was ended by {signal.Signals(-status).name}"
    return f"exited with {status}" if status else "finished"


def _paragraph(summary: str, advice: str) -> list[str]:
    return ["", summary, f"Fix: {advice}"] if advice else ["", summary]


def lines(
    name: str, script: Script, status: int, seconds: float, accounts: Sequence[JobReport], sent: Sequence[Incident]
) -> list[str]:
    endings, changes = _endings(script, status, accounts, sent), []
    for finding, job in _best_findings([account for account in accounts if not _is_explained(account, sent)]):
        changes += _paragraph(f"The job at {jobs.name(job)}: {finding.summary}", finding.advice)
    outside = scripts.outside_jobs(script, seconds, sum(account.job.duration for account in accounts))
    if outside and f"Fix: {outside[1]}" not in endings:
        changes += _paragraph(*outside)
    if accounts and not (endings or changes or status):
        changes = ["No change is known that would save much."]
    head = f"dask-vitals: {printable(name)} {_how(status)} after {span(seconds)}, with {count(len(accounts), 'job')}."
    return [head, *endings, *_costliest_lines(accounts), *_cost(accounts), *changes]


def _endings(script: Script, status: int, accounts: Sequence[JobReport], sent: Sequence[Incident]) -> list[str]:
    told = [incident for incident in sent if incident.kind != Kind.JOB_FAILURE][:_MOST_SAID]
    reasons = [account.reason for account in accounts if account.reason][-_MOST_SAID:]
    said = [(incident.summary, incident.advice) for incident in told]
    # An incident with the same advice has said it all.
    said += [(reason.summary, reason.advice) for reason in reasons if all(reason.advice != one.advice for one in told)]
    if status and (own := scripts.ending(script, reasons, was_killed=status == -_SIGKILL)):
        said.append(own)
    return [line for one in said for line in _paragraph(*one)]


def _is_explained(account: JobReport, sent: Sequence[Incident]) -> bool:
    """By an incident that it did not survive. Its findings would give other cures for the same cause."""
    struck = (one for one in sent if one.kind != Kind.JOB_FAILURE)
    return account.reason is not None and any(one.site == account.job.site for one in struck)


def _costliest_lines(accounts: Sequence[JobReport]) -> list[str]:
    totals: dict[tuple[str, str], float] = defaultdict(float)
    latest = {(line.site, line.function): line for account in accounts for line in account.job.lines}
    for line in (line for account in accounts for line in account.job.lines):
        totals[line.site, line.function] += line.seconds
    said = ["", "The costliest lines, over all threads:"] if totals else []
    for key in nlargest(_MOST_LINES, totals, key=totals.__getitem__):
        said.append(f"  {jobs.task_line(replace(latest[key], seconds=totals[key]))}")
        if text := jobs.code_at(key[0]):
            said.append(f"      {text}")
    return said


def _cost(accounts: Sequence[JobReport]) -> list[str]:
    if (used := sum(account.job.cost.core_hours for account in accounts)) < _LEAST_CORE_HOURS:
        return []
    wasted = sum(account.job.cost.wasted_core_hours for account in accounts) / used
    peak = max(account.job.worker_peak for account in accounts)
    is_whole = peak and not any(account.job.lost_workers for account in accounts)  # A dead worker's is not known.
    memory = f" Memory peaked at {size(peak)}." if is_whole else ""
    return ["", f"It took {used:,.4f} core-hours, of which {wasted:.0%} were spent outside finished tasks.{memory}"]


def _best_findings(accounts: Sequence[JobReport]) -> list[tuple[Finding, Job]]:
    """By what a cause costs in all the jobs of a line, with the costliest of those. One limit serves all jobs."""
    sorts = defaultdict[object, list[tuple[Finding, Job]]](list)
    for account in accounts:
        for finding in account.findings:
            line = None if finding.cause == FindingCause.SPILL else finding.built_at or account.job.site
            sorts[finding.cause, line].append((finding, account.job))
    best = nlargest(_MOST_SAID, sorts.values(), key=lambda sort: sum(finding.saves for finding, _ in sort))
    return [max(sort, key=_need) for sort in best]


def _need(found: tuple[Finding, Job]) -> tuple[float, float]:
    finding, job = found
    return job.worker_held if finding.cause == FindingCause.SPILL else 0, finding.saves
