"""Work that was done twice. A loop's turns may each be short, so the client's earlier jobs count too."""

from __future__ import annotations

from collections.abc import Sequence

from dask_vitals.common.text import code, count, size, span
from dask_vitals.model import Finding, FindingCause, Job, Library, MiB, Outcome
from dask_vitals.reader.diagnosis.jobs.prediction import SPILL_SHARE
from dask_vitals.reader.diagnosis.jobs.worth import LEAST_GAIN_SECONDS, LEAST_GAIN_SHARE, matters

_MUCH_DATA = 512 * MiB  # It burdens the scheduler's memory, however quickly it is sent.
_MUCH_REPEATED = 0.4  # Of its tasks' time. A cheap read before costly new work is not worth keeping.
_MUCH_SENDING = 0.1  # Of its time. Unlike a result that is kept, sending once costs nothing.
_PERSIST = "Call `.persist()` on the collection that they share, and use what it returns."
_JOINT = "build all the results first, and pass them to one `dask.compute(*results)`"


def _way_to_keep(job: Job, nbytes: int, may_use_memory: bool) -> str:
    if job.library in (Library.FUTURES, Library.JOBLIB):
        return "Keep the futures that you will need again, since Dask forgets a result when its last future goes."
    if job.persists:
        return "This call persists, but its result was dropped in between. Keep what it returns, and run it once."
    room = job.workers * (SPILL_SHARE * job.worker_limit - job.worker_held)
    if may_use_memory and nbytes and (nbytes < room or not job.worker_limit):
        return f"{_PERSIST} It takes up to about {size(nbytes)}. Or {_JOINT}."
    return f"To compute it once, {_JOINT}. `.persist()` would do so too, but its result may not fit in the workers."


def _is_its_line(one: Job, job: Job) -> bool:
    return job.site is not None and one.site == job.site


def recomputed(job: Job, earlier: Sequence[Job], may_use_memory: bool) -> Finding | None:
    if (again := job.recomputed) is None or again.seconds < _MUCH_REPEATED * job.busy_seconds:
        return None
    alike = (one for one in earlier if one.recomputed and (one.recomputed.step == again.step or _is_its_line(one, job)))
    before = [one.recomputed.seconds for one in alike if one.recomputed]
    total = again.seconds + sum(before)
    if total / job.threads < LEAST_GAIN_SECONDS or again.seconds < LEAST_GAIN_SHARE * job.duration:
        return None
    first = "this line" if again.first_site == job.site else code(again.first_site or "", 100)
    summary = (
        f"About {span(again.seconds)} of its {span(job.busy_seconds)} of worker time went into tasks that this client "
        f"had computed before{f', from {first}' if again.first_site else ''}. Most of that was {code(again.step)}."
    )
    if before:
        summary += f" With {count(len(before), 'earlier job')}, the repeats have cost {span(total)}."
    advice = _way_to_keep(job, again.nbytes, may_use_memory)
    if again.first_site == job.site and advice.startswith(_PERSIST):
        advice += " If the loop updates a collection, write `x = x.persist()` after that in each turn."
    return Finding(FindingCause.RECOMPUTED, summary, advice, saves=again.seconds)


def redone(job: Job) -> Finding | None:
    """A job that failed has its reason, which says more."""
    if job.state == Outcome.FAILED or not job.lost_workers or not matters(job, job.redone_seconds / job.threads):
        return None
    return Finding(
        FindingCause.RECOMPUTED,
        f"About {span(job.redone_seconds)} of work had to be done again, because "
        f"{count(job.lost_workers, 'worker')} left with it.",
        "`dask-vitals explain` says why workers left. If that cannot be helped, write costly steps to storage.",
        saves=job.redone_seconds,
    )


def resent(job: Job, earlier: Sequence[Job]) -> Finding | None:
    if (again := job.resent) is None or again.seconds < _MUCH_SENDING * job.duration:
        return None
    every = [again, *(one.resent for one in earlier if one.resent and one.resent.site == again.site)]
    times, nbytes = sum(one.times for one in every), sum(one.nbytes for one in every)
    if times < 2 or ((seconds := sum(one.seconds for one in every)) < LEAST_GAIN_SECONDS and nbytes < _MUCH_DATA):
        return None
    how, where = "scattered" if again.scattered else "sent, inside a graph,", again.site or job.site
    advice = (
        "Scatter it once, before the loop, and pass that future to every task. Add `broadcast=True` if all need it."
    )
    if not again.scattered:
        advice = (
            "Send it once, before the loop. `.persist()` does that for a collection, and `client.scatter(obj)` for "
            "an argument. Then use what the call returns."
        )
    return Finding(
        FindingCause.RESENT_DATA,
        f"The client {how} the same {size(nbytes / times)} {count(times, 'more time')}"
        f"{f', at {code(where, 100)}' if where else ''}. That took about {span(seconds)}.",
        advice,
        saves=again.seconds * job.threads,
    )
