"""A job that had no cluster: what filled its process, and advice in the terms of Dask's local schedulers."""

from __future__ import annotations

from dataclasses import replace

from dask_vitals.common.text import code, size, task_name
from dask_vitals.model import Cause, Change, Finding, FindingCause, Job, MemoryPart, Outcome
from dask_vitals.reader.diagnosis import footprints, memory_advice, phrases
from dask_vitals.reader.diagnosis.diagnoser import Verdict, cause
from dask_vitals.reader.diagnosis.task_needs import MULTIPLIERS, place_of

_RUNNING_OUT = 0.7  # Of the limit, with what its tasks had asked for. The last sample is a little early.
_ONLY_ON_A_CLUSTER = (FindingCause.UNKNOWN, FindingCause.WORKER_LOOP, FindingCause.SLOW_WORKER)


def _in_local_terms(job: Job, finding: Finding) -> Finding:
    change = next(iter(finding.changes), {})
    if finding.cause == FindingCause.NEAR_MEMORY_LIMIT:
        summary = finding.summary.replace("A worker", "Its process").replace("its worker", "it")
        return replace(finding, summary=summary, advice=_less_at_once(job), changes=())
    if int(str(change.get("n_workers", 1))) > job.workers:
        advice = f"Use processes: make a `Client` with {memory_advice.settings(change)} before the call."
        return replace(finding, advice=advice)
    if change.keys() & {"threads_per_worker", "n_workers"}:
        threads = int(str(change.get("threads_per_worker", job.threads_each))) * int(
            str(change.get("n_workers", job.workers))
        )
        scheduler = ', scheduler="threads"' if job.scheduler == "synchronous" else ""
        local: Change = {"num_workers": threads}
        return replace(finding, advice=f"Pass `num_workers={threads}{scheduler}` to `compute`.", changes=(local,))
    return finding


def findings_for(job: Job, found: list[Finding]) -> list[Finding]:
    return [_in_local_terms(job, finding) for finding in found if finding.cause not in _ONLY_ON_A_CLUSTER]


def _less_at_once(job: Job) -> str:
    fewer = f", or pass `num_workers={job.threads // 2}` to `compute`" if job.threads > 1 else ""
    return f"Make each {memory_advice.piece_of(job.library) or 'task'} smaller{fewer}."


@cause(Cause.OUT_OF_MEMORY, "Keep less in memory at once.")
def out_of_memory(job: Job) -> Verdict | None:
    """It had no cluster, and its process died as its memory ran out."""
    split = job.memory
    if job.state != Outcome.INTERRUPTED or split is None:
        return None
    limit = job.worker_limit or split.fatal
    if split.rss + sum(task.asked for task in split.tasks) < _RUNNING_OUT * limit:
        return None
    evidence = f"When last measured it held {footprints.contents(split)}, and its limit is {size(limit)}."
    part = footprints.largest_part(split)
    if split.tasks and (part == MemoryPart.TASKS or split.tasks[0].needed > limit / 2):
        task = split.tasks[0]
        place, built = task.place, task.place.built if task.place else None
        if "finalize" in task.prefix and not (place and place.site):
            advice = "Reduce it before `.compute()`, or write it with `to_zarr` or `to_parquet`."
            return Verdict("joining its final result ran the process out of memory", evidence, advice)
        what = phrases.operation(built) if built else f"a {code(task_name(task.prefix))} task"
        what = f"a {code(place.function or '?')} task" if place and place.site else what
        evidence += f" That task needed at least {size(task.needed)}."
        evidence += f" It was {place_of(place)}." if place and place_of(place) else ""
        advice = f"{MULTIPLIERS.get(built.call, '') if built else ''} {_less_at_once(job)}".strip()
        facts = {"task_site": place and place.site, "built_at": built and built.site}
        return Verdict(f"{what} ran the process out of memory", evidence, advice, facts=facts)
    if part == MemoryPart.RESULTS:
        advice = "Reduce the results or write them before `.compute()`, or make a `Client`, which spills to disk."
        return Verdict("results that were held ran the process out of memory", evidence, advice)
    advice = (
        f"It is the program's own data, or the graph of {job.tasks:,} tasks. Load less first, or use larger chunks."
    )
    return Verdict("memory that is no task's or result ran the process out of memory", evidence, advice)
