"""The one screen that ``dask-vitals run`` ends with."""

from __future__ import annotations

import signal
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from heapq import nlargest

from dask_vitals.common.text import count, printable, size, span
from dask_vitals.display import jobs
from dask_vitals.model import Finding, Incident, Job, JobReport, Kind

_MOST_LINES, _MOST_SAID = 5, 3


def _how(status: int) -> str:
    if status < 0:
        return f"was ended by {signal.Signals(-status).name}"
    return f"exited with {status}" if status else "finished"


def lines(
    script: str, status: int, seconds: float, accounts: Sequence[JobReport], sent: Sequence[Incident]
) -> list[str]:
    said = [
        f"dask-vitals: {printable(script)} {_how(status)} after {span(seconds)}, with {count(len(accounts), 'job')}."
    ]
    told = [incident for incident in sent if incident.kind != Kind.JOB_FAILURE][:_MOST_SAID]
    reasons = [account.reason for account in accounts if account.reason][-_MOST_SAID:]
    for incident in told:
        said += ["", incident.summary, f"Fix: {incident.advice}"]
    for reason in reasons:
        if all(reason.advice != incident.advice for incident in told):  # Or that incident has said it all.
            said += ["", reason.summary, f"Fix: {reason.advice}"]
    totals: dict[tuple[str, str], float] = {}
    latest = {(line.site, line.function): line for account in accounts for line in account.job.lines}
    for line in (line for account in accounts for line in account.job.lines):
        totals[line.site, line.function] = totals.get((line.site, line.function), 0.0) + line.seconds
    if totals:
        said += ["", "The costliest lines, over all threads:"]
    for key in sorted(totals, key=lambda key: -totals[key])[:_MOST_LINES]:
        said.append(f"  {jobs.task_line(replace(latest[key], seconds=totals[key]))}")
        if text := jobs.code_at(key[0]):
            said.append(f"      {text}")
    if accounts:
        used = sum(account.job.cost.core_hours for account in accounts)
        wasted = sum(account.job.cost.wasted_core_hours for account in accounts) / max(used, 1e-9)
        peak = max(account.job.worker_peak for account in accounts)
        is_whole = peak and not any(account.job.lost_workers for account in accounts)  # A dead worker's is not known.
        memory = f" Memory peaked at {size(peak)}." if is_whole else ""
        said += [
            "",
            f"It took {used:,.4f} core-hours, of which {wasted:.0%} were spent outside finished tasks.{memory}",
        ]
    for finding, job in _best_findings(accounts):
        said += ["", f"The job at {jobs.name(job)}: {finding.summary}", f"Fix: {finding.advice}"]
    if accounts and not (told or reasons or any(account.findings for account in accounts)):
        said.append("No change is known that would save much.")
    return said


def _best_findings(accounts: Sequence[JobReport]) -> list[tuple[Finding, Job]]:
    """By what a cause costs in all the jobs of a line, with the latest of those."""
    saves, latest = defaultdict[object, float](float), dict[object, tuple[Finding, Job]]()
    for account in accounts:
        for finding in account.findings:
            saves[sort := (finding.cause, account.job.site)] += finding.saves
            latest[sort] = finding, account.job
    return [latest[sort] for sort in nlargest(_MOST_SAID, saves, key=saves.__getitem__)]
